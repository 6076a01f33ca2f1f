"""Operators that compute: elementwise, convolutions, pools, reductions and quantization."""

from delegant_builtins.family import Family

FAMILIES: list[Family] = []
