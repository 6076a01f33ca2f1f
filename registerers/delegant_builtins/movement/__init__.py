"""Operators that rearrange, pick or make up values."""

from delegant_builtins.movement import (
    blocks,
    gathering,
    generating,
    joining,
    padding,
    reduce_window,
    reshaping,
    segments,
    selecting,
    slicing,
    stablehlo,
)

FAMILIES = [
    blocks.family,
    gathering.family,
    generating.family,
    joining.family,
    padding.family,
    reduce_window.family,
    reshaping.family,
    segments.family,
    selecting.family,
    slicing.family,
    stablehlo.family,
]
