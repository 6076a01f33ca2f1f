"""Binary arithmetic, comparisons and conversions."""

import functools
import math
from collections.abc import Callable

from delegant import Host, Node
from delegant.conventions.fixed_point import quantize_multiplier
from delegant.conventions.quantization import (
    activation_bounds,
    comparison_scales,
    scale_and_zero,
    stored_range,
)
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant, select
from delegant_jit.ir.views import NAMES
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import (
    activated,
    factor,
    from_steps,
    is_quantized,
    real,
    rescaled,
    scale_of,
    steps,
    zero_of,
)

_PLAIN: dict[str, Callable[[Expr, Expr], Expr]] = {
    "ADD": Expr.__add__,
    "SUB": Expr.__sub__,
    "MUL": Expr.__mul__,
    "DIV": Expr.__truediv__,
    "SQUARED_DIFFERENCE": lambda a, b: (difference := a - b) * difference,
}
_COMPARISONS = {
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
}
_SYMBOLS = {"LOGICAL_AND": "&", "LOGICAL_OR": "|", "BITWISE_XOR": "^", "MAXIMUM": "max", "MINIMUM": "min"}


def _refuse_arithmetic(node: Node, host: Host) -> str | None:
    first, output = node.inputs[0], node.outputs[0]
    if first.type != output.type or (output.type == "UINT8" and not is_quantized(output)):
        return "this mix of integer types has no compiled form"
    return "quantized division has no compiled form" if node.op == "DIV" and is_quantized(output) else None


@rule(" ".join(_PLAIN), _refuse_arithmetic, elementwise=True)
def _arithmetic(context: Context, node: Node) -> Value:
    (first, second), output, combine = node.inputs, node.outputs[0], _PLAIN[node.op]
    if node.op == "DIV" and output.type != "FLOAT32":
        return context.program.map(lambda x: x.clamp(*activation_bounds(node)), _quotient(context, node))
    if not is_quantized(output):
        return context.map(lambda a, b: combine(a, b).clamp(*activation_bounds(node)), first, second)
    scales, scale = (scale_of(first), scale_of(second)), scale_of(output)

    def quantized(a: Expr, b: Expr) -> Expr:
        a, b = steps(a, first), steps(b, second)
        if node.op == "MUL":
            return activated(a * b * factor(math.prod(scales) / scale), node)
        if node.op == "SQUARED_DIFFERENCE":
            return activated(combine(a * scales[0], b * scales[1]) * (1 / scale), node)
        total = combine(a * factor(scales[0] / scale), b * factor(scales[1] / scale))
        return activated(total, node, bounded=max(scales) / scale < 2**13)

    return context.map(quantized, first, second)


@rule(" ".join(_SYMBOLS), elementwise=True)
def _symbol(context: Context, node: Node) -> Value:
    return context.map(lambda a, b: a.apply(_SYMBOLS[node.op], b), *node.inputs)


@rule(" ".join(_COMPARISONS), elementwise=True)
def _comparison(context: Context, node: Node) -> Value:
    def comparable(x: Expr, side: int) -> Expr:
        if not is_quantized(node.inputs[0]):
            return x
        places, factors = comparison_scales(node)
        whole = x.shift("i32", -zero_of(node.inputs[side])).apply("<<", places)
        return rescaled(whole, quantize_multiplier(factors[side]))

    return context.map(
        lambda a, b: comparable(a, 0).apply(_COMPARISONS[node.op], comparable(b, 1)), *node.inputs
    )


def _quotient(context: Context, node: Node) -> Value:
    """Of whole numbers, toward zero. Dividing by 0, or the lowest value by -1, would trap."""
    program, (dividend, divisor) = context.program, (context[tensor] for tensor in node.inputs)
    if (known := node.inputs[1].data) is None or not known.all():
        holds = program.map(lambda b: b.apply("!=", 0), program.settle(divisor))
        context.require(holds, node, "it divides an integer by zero")

    def divided(a: Expr, b: Expr) -> Expr:
        if b.op == "constant" and b.detail > 0:
            return a / b
        is_safe = b.apply(">", 0).apply("|", b.apply("<", -1))
        return select(is_safe, a / select(is_safe, b, 1), -a)

    return program.map(divided, program.settle(dividend), divisor)


def _refuse_floored(node: Node, host: Host) -> str | None:
    is_float_quotient = node.op == "FLOOR_DIV" and node.inputs[0].type == "FLOAT32"
    return "the reference divides floats at double precision" if is_float_quotient else None


@rule("FLOOR_DIV FLOOR_MOD", _refuse_floored)
def _floored(context: Context, node: Node) -> Value:
    def floored(a: Expr, b: Expr, quotient: Expr | None = None) -> Expr:
        rest = a - quotient * b if quotient else a.apply("%", b)
        is_past = rest.apply("!=", 0).apply("&", rest.apply("<", 0).apply("^", b.apply("<", 0)))
        if quotient and node.op == "FLOOR_DIV":
            return select(is_past, quotient - 1, quotient)
        return select(is_past, rest + b, rest)

    quotients = [] if node.inputs[0].type == "FLOAT32" else [_quotient(context, node)]
    return context.program.map(floored, *(context[tensor] for tensor in node.inputs), *quotients)


def _refuse_integers(node: Node, host: Host) -> str | None:
    return None if node.inputs[0].type == "FLOAT32" else f"an integer {node.op} has no compiled form"


@rule("POW", _refuse_integers, elementwise=True)
def _power(context: Context, node: Node) -> Value:
    def raised(x: Expr, exponent: Expr) -> Expr:
        if exponent.op != "constant" or exponent.detail not in (0.5, 1, 2, 3, 4):
            return x.apply("pow", exponent)
        if exponent.detail == 0.5:
            return select(x.apply("==", -math.inf), -x, x.apply("sqrt"))
        return functools.reduce(Expr.__mul__, [x] * int(exponent.detail))

    return context.map(raised, *node.inputs)


@rule("ATAN2", elementwise=True)
def _atan2(context: Context, node: Node) -> Value:
    return context.map(lambda y, x: y.apply("atan2", x), *node.inputs)


@rule("ADD_N", elementwise=True)
def _add_n(context: Context, node: Node) -> Value:
    values = [context[tensor] for tensor in node.inputs]
    return functools.reduce(lambda total, term: context.program.map(Expr.__add__, total, term), values)


@rule("SELECT SELECT_V2", elementwise=True)
def _select(context: Context, node: Node) -> Value:
    condition, chosen, otherwise = (context[tensor] for tensor in node.inputs)
    if node.op == "SELECT" and len(condition.shape) == 1 < len(chosen.shape):
        condition = context.program.reshape(condition, condition.shape + (1,) * (len(chosen.shape) - 1))
    return context.program.map(select, condition, chosen, otherwise)


@rule("CAST", elementwise=True)
def _cast(context: Context, node: Node) -> Value:
    output = node.outputs[0]

    def converted(x: Expr) -> Expr:
        cast = x.cast(NAMES[output.dtype])
        if x.dtype == "f32" and output.dtype.kind in "iu":
            return select(x.apply("==", x), cast, stored_range(output)[1])
        return cast

    return context.map(converted, node.inputs[0])


def _refuse_scales(node: Node, host: Host) -> str | None:
    try:
        for tensor in (*node.inputs, *node.outputs):
            if tensor.type != "FLOAT32":
                scale_and_zero(tensor)
    except ValueError as error:
        return f"to be compiled, {error}"
    return None


@rule("DEQUANTIZE", _refuse_scales, elementwise=True)
def _dequantize(context: Context, node: Node) -> Value:
    return context.map(lambda x: real(x, node.inputs[0]), node.inputs[0])


@rule("QUANTIZE", _refuse_scales, elementwise=True)
def _quantize(context: Context, node: Node) -> Value:
    """Equal to the reference bit for bit, ties included."""
    source, output = node.inputs[0], node.outputs[0]
    (scale, zero), dtype = scale_and_zero(output), NAMES[output.dtype]

    def from_float(x: Expr) -> Expr:
        amount = x / scale
        under_half = constant(0.49999997, "f32").apply("copysign", amount)
        return from_steps((amount + under_half).apply("trunc"), output)

    def from_integer(x: Expr) -> Expr:
        (old_scale, old_zero), (low, high) = scale_and_zero(source), stored_range(output)
        ends = [end - old_zero + zero for end in stored_range(source)]
        if old_scale == scale and low <= ends[0] and ends[1] <= high:
            return x.shift(dtype, zero - old_zero)
        whole = rescaled(x.shift("i32", -old_zero), quantize_multiplier(old_scale / scale))
        return whole.clamp(max(low - zero, -(2**31)), min(high - zero, 2**31 - 1)).shift(dtype, zero)

    return context.map(from_float if source.type == "FLOAT32" else from_integer, source)


@rule("PRELU", _refuse_scales, elementwise=True)
def _prelu(context: Context, node: Node) -> Value:
    (source, alpha), output = node.inputs, node.outputs[0]

    def leaked(x: Expr, slope: Expr) -> Expr:
        x = steps(x, source) * (scale_of(source) / scale_of(output))
        return from_steps(select(x.apply(">=", 0), x, x * real(slope, alpha)), output)

    return context.map(leaked, source, alpha)
