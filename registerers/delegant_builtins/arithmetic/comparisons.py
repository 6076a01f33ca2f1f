"""Ops of two tensors that give booleans."""

import numpy as np

from delegant import Node, Shape, Tensor
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    broadcast_shape,
    is_quantized,
    require_scales_or_none,
)
from delegant_builtins.arithmetic.values import Array, centered, scale_of, times
from delegant_builtins.checks import require_same_type

family = FloatFamily()

_ORDERED = f"FLOAT32 INT64 INT32 {QUANTIZED}"


def _comparison_shape(node: Node) -> list[Shape]:
    a, b = node.inputs
    require_same_type(a, b)
    require_scales_or_none(a, b)
    return [broadcast_shape(a.shape, b.shape)]


def _comparable(node: Node, values: Array, tensor: Tensor) -> Array:
    """LiteRT compares quantized values in whole 256ths, except that it orders int16 values as stored."""
    if not is_quantized(tensor) or (tensor.type == "INT16" and node.op not in ("EQUAL", "NOT_EQUAL")):
        return values
    return times(centered(values, tensor) << 8, scale_of(tensor))


def _declare(name: str, relation: np.ufunc, types: str, versions: int = 1) -> None:
    @family.op(
        name,
        shapes=_comparison_shape,
        versions=versions,
        inputs=2,
        types=types,
        output_types=lambda _: ["BOOL"],
    )
    def compare(node: Node, a: Array, b: Array) -> Array:
        return relation(_comparable(node, a, node.inputs[0]), _comparable(node, b, node.inputs[1]))


_declare("EQUAL", np.equal, f"{_ORDERED} BOOL STRING", versions=5)
_declare("NOT_EQUAL", np.not_equal, f"{_ORDERED} BOOL STRING", versions=4)
_declare("LESS", np.less, _ORDERED, versions=3)
_declare("LESS_EQUAL", np.less_equal, _ORDERED, versions=2)
_declare("GREATER", np.greater, _ORDERED, versions=3)
_declare("GREATER_EQUAL", np.greater_equal, _ORDERED, versions=3)
_declare("LOGICAL_AND", np.logical_and, "BOOL")
_declare("LOGICAL_OR", np.logical_or, "BOOL")
