"""Functions of one tensor."""

from collections.abc import Callable

import numpy as np

from delegant import Node
from delegant.conventions.quantization import ACTIVATION_BOUNDS, stored_range
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant, fma, load, select
from delegant_jit.ir.views import NAMES, View
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import factor, from_steps, is_quantized, real, scale_of, steps, zero_of

_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "ABS": lambda x: x.apply("abs"),
    "NEG": Expr.__neg__,
    "SQUARE": lambda x: x * x,
    "FLOOR": lambda x: x.apply("floor"),
    "CEIL": lambda x: x.apply("ceil"),
    "ROUND": lambda x: x.apply("rint"),
    "SQRT": lambda x: x.apply("sqrt"),
    "RSQRT": lambda x: constant(1, "f32") / x.apply("sqrt"),
    "LOGICAL_NOT": lambda x: x.apply("^", 1),
    "SIGN": lambda x: select(
        x.apply("==", x), x.apply(">", 0).cast(x.dtype) - x.apply("<", 0).cast(x.dtype), x
    ),
    "SIN": lambda x: x.apply("sin"),
    "COS": lambda x: x.apply("cos"),
    "EXP": lambda x: x.apply("exp"),
    "LOG": lambda x: x.apply("log"),
    # tanh keeps its precision near 0, where exp(x) - 1 would not.
    "ELU": lambda x: select(x.apply("<", 0), (t := (x * 0.5).apply("tanh")) * 2 / (-t + 1), x),
}


def through_table(program: Program, table: View, value: Value, lowest: int) -> Value:
    """`table` holds a result for each value from `lowest` up."""
    origin = Value.at((), table.with_strides((), -lowest))
    return program.map(lambda x, entry: load(entry.detail, x.shift("i32")), value, origin)


def _tabulated(context: Context, node: Node) -> Value:
    """Runs the reference kernel on every value that the input's type has."""
    program, source, host = context.program, node.inputs[0], context.host
    lowest, highest = stored_range(source)
    first = lowest
    if node.op in ("SQRT", "RSQRT"):
        first = zero_of(source)
        holds = program.map(lambda x: x.apply(">=", first), program.settle(context[source]))
        context.require(holds, node, "it takes the root of a negative value, and integers have no NaN")

    def fill(table: np.ndarray) -> None:
        table[first - lowest :] = host.evaluate(node, np.arange(first, highest + 1).astype(source.dtype))[0]

    table = program.packed(NAMES[node.outputs[0].dtype], (highest - lowest + 1,), fill)
    return through_table(program, table, context[source], lowest)


@rule(" ".join(_FUNCTIONS), elementwise=True)
def _function(context: Context, node: Node) -> Value:
    if is_quantized(node.inputs[0]):
        return _tabulated(context, node)
    return context.map(_FUNCTIONS[node.op], node.inputs[0])


@rule("LOGISTIC TANH GELU HARD_SWISH", elementwise=True)
def _curve(context: Context, node: Node) -> Value:
    """For bytes too, since a vector of arithmetic is quicker than looking up its lanes one by one."""
    source, output = node.inputs[0], node.outputs[0]
    name = "tanh_gelu" if node.options.get("approximate") else node.op.lower()
    # With a far finer output, the reference's own rounding in fixed point would show.
    if source.type == "INT16" or (name == "hard_swish" and scale_of(source) > 8 * scale_of(output)):
        return _tabulated(context, node)

    def curve(stored: Expr) -> Expr:
        x, gain = real(stored, source), 1 / scale_of(output)
        if name == "hard_swish":
            gate = x * (gain / 6) + gain / 2 if is_quantized(source) else fma(x, 1 / 6, 0.5)
            return from_steps(x * gate.clamp(0, gain), output)
        return from_steps(x.apply(name, detail="portable" if is_quantized(source) else None) * gain, output)

    return context.map(curve, source)


@rule(" ".join(ACTIVATION_BOUNDS), elementwise=True)
def _clamp(context: Context, node: Node) -> Value:
    source, output = node.inputs[0], node.outputs[0]
    ratio, bounds = factor(scale_of(source) / scale_of(output)), ACTIVATION_BOUNDS[node.op]
    return context.map(lambda x: from_steps(steps(x, source) * ratio, output, bounds), source)


@rule("LEAKY_RELU", elementwise=True)
def _leaky_relu(context: Context, node: Node) -> Value:
    source, output = node.inputs[0], node.outputs[0]
    ratio = scale_of(source) / scale_of(output)

    def leaked(x: Expr) -> Expr:
        x = steps(x, source)
        return from_steps(select(x.apply(">", 0), x * ratio, x * (ratio * node.options["alpha"])), output)

    return context.map(leaked, source)
