"""Operators that rearrange, pick or make up values."""

from delegant_builtins.family import Family

FAMILIES: list[Family] = []
