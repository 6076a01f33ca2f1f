"""The immutable graph form, and how it is read, written and built."""
