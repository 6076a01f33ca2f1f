"""Loads object code, and runs it on an interpreter's arrays."""
