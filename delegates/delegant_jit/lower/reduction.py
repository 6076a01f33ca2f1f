"""Reductions, running sums, and normalizing by a norm."""

import math

import numpy as np

from delegant import Host, Node
from delegant.conventions.indexing import normalized_axis
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant
from delegant_jit.ir.views import View
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import factor, from_steps, is_quantized, scale_of, steps, zero_of

_COMBINES = {
    "SUM": "+", "MEAN": "+", "REDUCE_PROD": "*", "REDUCE_MAX": "max", "REDUCE_MIN": "min",
    "REDUCE_ANY": "max", "REDUCE_ALL": "min",
}  # fmt: skip
_LARGEST = float(np.finfo(np.float32).max)


def reduced_axes(node: Node) -> list[int]:
    rank, listed = node.inputs[0].rank, node.inputs[1]
    if not rank or not listed.size:
        return []
    return sorted({normalized_axis(axis, rank) for axis in listed.value.ravel().tolist()})


def _refuse(node: Node, host: Host) -> str | None:
    source = node.inputs[0]
    if node.op == "REDUCE_PROD" and is_quantized(source):
        return "a quantized product has no compiled form"
    is_whole = source.dtype.kind in "iu" and not is_quantized(source)
    return "an integer mean has no compiled form" if node.op == "MEAN" and is_whole else None


@rule(" ".join(_COMBINES), _refuse, known=[1])
def _reduce(context: Context, node: Node) -> Value:
    program, source, output = context.program, node.inputs[0], node.outputs[0]
    value, combine, axes = context[source], _COMBINES[node.op], reduced_axes(node)
    count = source.size // output.size if node.op == "MEAN" else 1
    if source.type == "BOOL":
        whole = program.reduce(program.map(lambda x: x.cast("i32"), value), axes, combine.replace("+", "max"))
        return program.map(lambda x: x.cast("bool"), whole)
    if combine == "+" and is_quantized(source):
        total = program.reduce(
            program.map(lambda x: x.shift("i32", -zero_of(source)), program.settle(value)), axes, "+"
        )
        ratio = factor(scale_of(source) / scale_of(output) / count)
        return program.map(lambda x: from_steps(x.cast("f32") * ratio, output), total)
    total = program.reduce(value, axes, combine)
    if source.type == "FLOAT32" and combine in ("max", "min"):  # The reference starts from a finite value.
        return program.map(lambda x: x.apply(combine, -_LARGEST if combine == "max" else _LARGEST), total)
    return program.map(lambda x: x / count if count > 1 else x, total)


@rule("CUMSUM", known=[1])
def _cumsum(context: Context, node: Node) -> Value:
    program, value = context.program, context[node.inputs[0]]
    axis = normalized_axis(node.inputs[1].value.item(), len(value.shape))
    length, others = value.shape[axis], [other for other in range(len(value.shape)) if other != axis]
    shape, sums = (
        tuple(value.shape[other] for other in others),
        program.buffer("scratch", value.dtype, value.shape),
    )
    steps = [-1 if node.options["reverse"] and other == axis else 1 for other in range(len(value.shape))]
    starts = [(length - 1) * (step < 0) for step in steps]
    terms, totals = (view.sliced(starts, steps) for view in (program.stored(value), sums))
    first = (
        Value.filled(shape, 0, value.dtype)
        if node.options["exclusive"]
        else Value.at(shape, terms.permuted(others))
    )
    program.store(first, totals.permuted(others))
    with program.repeat(length - 1) as turn:

        def along(view: View, ahead: bool) -> View:
            return view.sliced([0] * axis + [ahead]).moved(turn, axis).permuted(others)

        parts = along(totals, False), along(terms, not node.options["exclusive"])
        program.store(
            program.map(Expr.__add__, *(Value.at(shape, part) for part in parts)), along(totals, True)
        )
    return Value.at(value.shape, sums)


@rule("L2_NORMALIZATION")
def _l2_normalization(context: Context, node: Node) -> Value:
    program, source, output = context.program, node.inputs[0], node.outputs[0]
    value, dtype = program.settle(context[source]), "f32" if source.type == "FLOAT32" else "i32"
    squares = program.map(lambda x: (whole := x.shift(dtype, -zero_of(source))) * whole, value)
    total, unit = program.reduce(squares, [source.rank - 1], "+"), constant(1 / scale_of(output), "f32")
    gain = program.map(lambda x: unit / x.cast("f32").apply("sqrt").clamp(1e-6, math.inf), total)
    return program.map(lambda x, g: from_steps(steps(x, source) * g, output), value, gain)
