"""Ops of two tensors that give booleans."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions.quantization import comparison_scales
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    broadcast_shape,
    is_quantized,
    require_scales_or_none,
)
from delegant_builtins.arithmetic.values import Array, centered, times
from delegant_builtins.checks import require_same_type

family = FloatFamily()

_ORDERED = f"FLOAT32 INT64 INT32 {QUANTIZED}"


def _comparison_shape(node: Node) -> list[Shape]:
    a, b = node.inputs
    require_same_type(a, b)
    require_scales_or_none(a, b)
    return [broadcast_shape(a.shape, b.shape)]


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
        if is_quantized(node.inputs[0]):
            shift, factors = comparison_scales(node)
            steps = centered(a, node.inputs[0]) << shift, centered(b, node.inputs[1]) << shift
            a, b = map(times, steps, factors)
        return relation(a, b)


_declare("EQUAL", np.equal, f"{_ORDERED} BOOL STRING", versions=5)
_declare("NOT_EQUAL", np.not_equal, f"{_ORDERED} BOOL STRING", versions=4)
_declare("LESS", np.less, _ORDERED, versions=3)
_declare("LESS_EQUAL", np.less_equal, _ORDERED, versions=2)
_declare("GREATER", np.greater, _ORDERED, versions=3)
_declare("GREATER_EQUAL", np.greater_equal, _ORDERED, versions=3)
_declare("LOGICAL_AND", np.logical_and, "BOOL")
_declare("LOGICAL_OR", np.logical_or, "BOOL")
