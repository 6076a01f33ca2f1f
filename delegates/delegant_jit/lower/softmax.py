"""SOFTMAX and LOG_SOFTMAX."""

import numpy as np

from delegant import Host, Node
from delegant.conventions.quantization import stored_range
from delegant.conventions.softmax import int16_inverses, int16_powers
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant
from delegant_jit.ir.views import NAMES
from delegant_jit.lower.activations import through_table
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import saturated, scale_of

_UNIT = 2**19  # Of the sum of 8-bit inputs' exponentials, as in the reference.


def _along_rows(program: Program, value: Value, combine: str) -> Value:
    return program.reduce(value, [len(value.shape) - 1], combine)


def _gaps(program: Program, value: Value, dtype: str) -> Value:
    """How far each value lies below the largest of its row."""
    wide = program.map(lambda x: x.shift(dtype), program.settle(value))
    return program.map(Expr.__sub__, wide, program.settle(_along_rows(program, wide, "max")))


def _refuse(node: Node, host: Host) -> str | None:
    source = node.inputs[0]
    is_simple = node.op == "SOFTMAX" and source.shape[-1] <= 2**13
    return None if source.type == "FLOAT32" or is_simple else f"this integer {node.op} has no compiled form"


@rule("SOFTMAX LOG_SOFTMAX", _refuse)
def _softmax(context: Context, node: Node) -> Value:
    program, source, output = context.program, node.inputs[0], node.outputs[0]
    if source.type == "INT16":
        return _of_words(program, node, _gaps(program, context[source], "i32"))
    gaps = _gaps(program, context[source], "f32")
    if node.op == "LOG_SOFTMAX":
        total = _along_rows(program, program.map(lambda x: x.apply("exp"), gaps), "+")
        return program.map(Expr.__sub__, gaps, program.map(lambda x: x.apply("log"), total))
    gain, detail = node.options["beta"] * scale_of(source), None if source.type == "FLOAT32" else "portable"
    powers = program.settle(program.map(lambda x: (x * gain).apply("exp", detail=detail), gaps))
    if source.type == "FLOAT32":
        share = program.map(lambda total: constant(1, "f32") / total, _along_rows(program, powers, "+"))
        return program.map(Expr.__mul__, powers, share)
    # Whole numbers add up to the same in any order, so every processor gives the same result.
    one, (lowest, highest) = min(_UNIT, 2**30 // source.shape[-1]), stored_range(output)
    wholes = program.map(lambda x: (x * one).round_into(0, one).shift("i32"), powers)
    levels, dtype = highest - lowest + 1, NAMES[output.dtype]
    share = program.map(
        lambda x: constant(levels * one, "f32") / x.cast("f32"), _along_rows(program, wholes, "+")
    )
    return program.map(
        lambda x, s: (x * s).round_into(0, levels - 1, True).shift(dtype, lowest), powers, share
    )


def _of_words(program: Program, node: Node, gaps: Value) -> Value:
    """By the reference's own tables, which are many steps from the true curve."""
    exponentials = program.packed(
        "i16", (2**16,), lambda m: np.copyto(m, int16_powers(node, np.arange(1 - 2**16, 1)), "unsafe")
    )
    inverses = program.packed(
        "i16", (2**16,), lambda m: np.copyto(m, int16_inverses(np.arange(-(2**15), 2**15)), "unsafe")
    )
    powers = program.settle(through_table(program, exponentials, gaps, 1 - 2**16))
    sums = program.settle(_along_rows(program, program.map(lambda x: x.cast("i32"), powers), "+"))

    def bit_length(whole: Expr) -> Expr:
        """With the bits under the leading one thinned out, the conversion cannot round up."""
        return (
            whole.apply("&", whole.apply(">>", 1).apply("^", -1)).cast("f32").bits("i32").apply(">>", 23)
            - 126
        )

    def half_up(whole: Expr, places: Expr) -> Expr:
        return (whole.apply(">>", places - 1) + 1).apply(">>", 1)

    def fraction(total: Expr, length: Expr) -> Expr:
        return saturated(
            half_up(total.cast("i64").apply("<<", 17), length.cast("i64")).cast("i32") - (3 << 15), "i16"
        )

    lengths = program.settle(program.map(bit_length, sums))
    scales = through_table(program, inverses, program.map(fraction, sums, lengths), -(2**15))
    return program.map(
        lambda x, s, n: saturated(half_up(x.cast("i32") * s.cast("i32"), n - 1), "i16").cast("i16"),
        powers,
        scales,
        lengths,
    )
