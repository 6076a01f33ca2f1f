"""Turns TensorFlow's graphs into drafts, one node at a time, by the rules in `delegant_convert.rules`."""
