"""Recurrent, signal, text and detection operators."""

from delegant_builtins.family import Family

FAMILIES: list[Family] = []
