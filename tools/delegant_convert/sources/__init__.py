"""Loads TensorFlow's formats. Each becomes entries: graphs, with their variables' values at hand."""
