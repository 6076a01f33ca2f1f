"""Pools."""

import numpy as np

from delegant import Host, Node
from delegant.conventions.quantization import activation_bounds, quantized_bounds, stored_range
from delegant.conventions.windows import Axis, window
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import TIE_BREAK, activated, is_quantized, zero_of
from delegant_jit.lower.windows import output_shape, refuse_border, trimmed, windowed


def _axes(node: Node) -> list[Axis]:
    taps = node.options["filter_height"], node.options["filter_width"]
    return [trimmed(axis)[0] for axis in window(node, node.inputs[0].shape[1:3], taps)]


def _refuse(node: Node, host: Host) -> str | None:
    if node.inputs[0].type != "FLOAT32" and not is_quantized(node.inputs[0]):
        return "pooling integers that have no scale has no compiled form"
    return refuse_border(_axes(node))


@rule("MAX_POOL_2D", _refuse)
def _max_pool(context: Context, node: Node) -> Value:
    program, source, axes = context.program, node.inputs[0], _axes(node)
    value, bounds, lowest = context[source], activation_bounds(node), float(np.finfo(np.float32).min)
    if is_quantized(source):
        bounds, lowest = quantized_bounds(bounds, node.outputs[0]), stored_range(source)[0]
    stored, by = windowed(program, value, axes, lowest, program.storage(value)).unshifted
    shape, taps = output_shape(value.shape, axes), tuple(axis.taps for axis in axes)
    pooled = program.reduction(shape, taps, [stored], "max", constant(lowest - by, stored.dtype))
    return program.map(lambda x: x.clamp(bounds[0] - by, bounds[1] - by).shift(value.dtype, by), pooled)


@rule("AVERAGE_POOL_2D L2_POOL_2D", _refuse)
def _average_pool(context: Context, node: Node) -> Value:
    program, source, axes = context.program, node.inputs[0], _axes(node)
    value, zero = context[source], zero_of(source)
    terms = windowed(program, value, axes, zero, program.storage(value))
    terms = terms.shift("i64" if source.type == "INT16" else "i32", -zero) if is_quantized(source) else terms
    operands = [terms] * (2 if node.op == "L2_POOL_2D" else 1)
    sums = program.reduction(output_shape(value.shape, axes), tuple(axis.taps for axis in axes), operands)
    counts = np.outer(*(axis.counts() for axis in axes))[..., None].astype(np.float32)
    counts = counts[:1, :1] if (counts == counts[0, 0]).all() else counts

    def average(total: Expr, count: Expr) -> Expr:
        mean = total.cast("f32") / count
        if is_quantized(source):  # The reference averages stored values, whatever the output's scale.
            mean = (mean + zero) * TIE_BREAK - zero_of(node.outputs[0])
        return activated(mean.apply("sqrt") if node.op == "L2_POOL_2D" else mean, node)

    return program.map(average, sums, program.constant(counts))
