"""Operators that call subgraphs or hold resources."""

from delegant_builtins.control import calls, resources

FAMILIES = [calls.family, resources.family]
