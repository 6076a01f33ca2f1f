"""Image resizing, one axis at a time."""

import numpy as np

from delegant import Node
from delegant.conventions.quantization import stored_range
from delegant.conventions.resize import bilinear_samples, nearest_samples
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, fma
from delegant_jit.ir.views import NAMES
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.indexing import picked
from delegant_jit.lower.quantized import TIE_BREAK


@rule("RESIZE_NEAREST_NEIGHBOR", known=[1])
def _nearest(context: Context, node: Node) -> Value:
    return picked(
        context.program, context[node.inputs[0]], {axis: nearest_samples(node, axis) for axis in (1, 2)}
    )


@rule("RESIZE_BILINEAR", known=[1])
def _bilinear(context: Context, node: Node) -> Value:
    """Along the rows first, into a small buffer; the pass down the columns then fuses with what follows."""
    program, output, value = context.program, node.outputs[0], context[node.inputs[0]]

    def blend(low: Expr, high: Expr, weight: Expr) -> Expr:
        low, high = low.shift("f32"), high.shift("f32")
        return fma(high - low, weight, low) if output.type == "FLOAT32" else (high - low) * weight + low

    for axis in (2, 1):
        lower, upper, weights = bilinear_samples(node, axis)
        low = picked(program, value, {axis: lower})
        if not np.array_equal(lower, upper):
            along = program.constant(weights.reshape(-1, *[1] * (3 - axis)))
            low = program.map(blend, low, picked(program, value, {axis: upper}), along)
        value = low
    if value.dtype == (dtype := NAMES[output.dtype]):
        return value
    return program.map(lambda x: (x * TIE_BREAK).round_into(*stored_range(output), True).shift(dtype), value)
