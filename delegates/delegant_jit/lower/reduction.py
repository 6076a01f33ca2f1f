"""Reductions, and the operators that normalize by one."""

import numpy as np

from delegant import Host, Node
from delegant.conventions.indexing import normalized_axis
from delegant.conventions.quantization import stored_range
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant, maximum
from delegant_jit.ir.views import NAMES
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
        whole = program.reduce(program.map(lambda x: x.cast("i32"), value), axes, combine)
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
    return program.map(lambda x: x * (1 / count), total)


def _gaps(program: Program, value: Value) -> Value:
    """How far each value lies below the largest of its row."""
    floats = program.map(lambda x: x.shift("f32"), program.settle(value))
    return program.map(
        Expr.__sub__, floats, program.settle(program.reduce(floats, [len(value.shape) - 1], "max"))
    )


def _refuse_softmax(node: Node, host: Host) -> str | None:
    source, output = node.inputs[0], node.outputs[0]
    is_simple = node.op == "SOFTMAX" and output.type != "INT16" and source.shape[-1] <= 2**13
    return None if source.type == "FLOAT32" or is_simple else f"this integer {node.op} has no compiled form"


@rule("SOFTMAX LOG_SOFTMAX", _refuse_softmax)
def _softmax(context: Context, node: Node) -> Value:
    program, source, output = context.program, node.inputs[0], node.outputs[0]
    gaps, last = _gaps(program, context[source]), [source.rank - 1]
    if node.op == "LOG_SOFTMAX":
        total = program.reduce(program.map(lambda x: x.apply("exp"), gaps), last, "+")
        return program.map(Expr.__sub__, gaps, program.map(lambda x: x.apply("log"), total))
    gain = node.options["beta"] * scale_of(source)
    if source.type == "FLOAT32":
        powers = program.settle(program.map(lambda x: (x * gain).apply("exp"), gaps))
        share = program.map(lambda total: constant(1, "f32") / total, program.reduce(powers, last, "+"))
        return program.map(Expr.__mul__, powers, share)
    # Whole numbers add up to the same in any order, so every processor gives the same result.
    one, dtype, lowest = 2**30 // source.shape[-1], NAMES[output.dtype], stored_range(output)[0]
    exponentials = program.map(lambda x: (x * gain).apply("exp", detail="portable"), gaps)
    powers = program.settle(program.map(lambda x: (x * one).round_into(0, one).shift("i32"), exponentials))
    share = program.map(lambda x: constant(256, "f32") / x.cast("f32"), program.reduce(powers, last, "+"))
    return program.map(
        lambda x, s: (x.cast("f32") * s).round_into(0, 255, True).shift(dtype, lowest), powers, share
    )


@rule("L2_NORMALIZATION")
def _l2_normalization(context: Context, node: Node) -> Value:
    program, source, output = context.program, node.inputs[0], node.outputs[0]
    value, dtype = program.settle(context[source]), "f32" if source.type == "FLOAT32" else "i32"
    squares = program.map(lambda x: (whole := x.shift(dtype, -zero_of(source))) * whole, value)
    total, unit = program.reduce(squares, [source.rank - 1], "+"), constant(1 / scale_of(output), "f32")
    gain = program.map(lambda x: unit / maximum(x.cast("f32").apply("sqrt"), 1e-6), total)
    return program.map(lambda x, g: from_steps(steps(x, source) * g, output), value, gain)
