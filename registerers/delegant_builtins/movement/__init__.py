"""Operators that rearrange, pick or make up values."""

from delegant_builtins.movement import (
    blocks,
    gathering,
    generating,
    joining,
    padding,
    reshaping,
    selecting,
    slicing,
)

FAMILIES = [
    module.family
    for module in (blocks, gathering, generating, joining, padding, reshaping, selecting, slicing)
]
