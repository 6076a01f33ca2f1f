"""Operators that call subgraphs or hold resources."""

from delegant_builtins.family import Family

FAMILIES: list[Family] = []
