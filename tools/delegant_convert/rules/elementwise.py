"""Arithmetic, comparisons, activations and reductions."""

import math
from functools import reduce
from typing import Any

import numpy as np

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode

_DIRECT = {
    "Add": "ADD", "AddV2": "ADD", "BitwiseXor": "BITWISE_XOR", "Ceil": "CEIL",
    "Cos": "COS", "Div": "DIV", "Elu": "ELU", "Exp": "EXP", "Floor": "FLOOR", "FloorDiv": "FLOOR_DIV",
    "FloorMod": "FLOOR_MOD", "Greater": "GREATER", "GreaterEqual": "GREATER_EQUAL", "Less": "LESS",
    "LessEqual": "LESS_EQUAL", "Log": "LOG", "LogSoftmax": "LOG_SOFTMAX", "LogicalAnd": "LOGICAL_AND",
    "LogicalNot": "LOGICAL_NOT", "LogicalOr": "LOGICAL_OR", "Maximum": "MAXIMUM", "Minimum": "MINIMUM",
    "Mul": "MUL", "Neg": "NEG", "RealDiv": "DIV", "RightShift": "RIGHT_SHIFT", "Rint": "ROUND",
    "Round": "ROUND", "Rsqrt": "RSQRT", "SelectV2": "SELECT_V2", "Sigmoid": "LOGISTIC", "Sign": "SIGN",
    "Sin": "SIN", "Softmax": "SOFTMAX", "Sqrt": "SQRT", "SquaredDifference": "SQUARED_DIFFERENCE",
    "Sub": "SUB", "Tanh": "TANH", "Relu6": "RELU6", "Equal": "EQUAL", "NotEqual": "NOT_EQUAL",
    "Erf": "ERF",  # No builtin: the passes make it part of a GELU, or spell it out.
}  # fmt: skip
# TensorFlow divides integers, such as sizes, in float64, which the format's arithmetic does not take.
_ON_SIZES: dict[str, np.ufunc] = {
    "RealDiv": np.divide, "Mul": np.multiply, "AddV2": np.add, "Sub": np.subtract, "Floor": np.floor,
    "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt, "Maximum": np.maximum, "Minimum": np.minimum,
}  # fmt: skip
_REDUCTIONS = {
    "All": "REDUCE_ALL", "Any": "REDUCE_ANY", "Max": "REDUCE_MAX", "Mean": "MEAN", "Min": "REDUCE_MIN",
    "Prod": "REDUCE_PROD", "Sum": "SUM",
}  # fmt: skip
_COMPLEX_PARTS = {"Real": "REAL", "Imag": "IMAG", "ComplexAbs": "COMPLEX_ABS"}
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@rules.op(*_DIRECT)
def direct(graph: Emitter, node: SourceNode, *inputs: Value) -> Value:
    if inputs[0].type == "FLOAT64" and node.op in _ON_SIZES and all(x.data is not None for x in inputs):
        return graph.constant(_ON_SIZES[node.op](*(x.value for x in inputs)))
    return graph.op(_DIRECT[node.op], *inputs)


@rules.op(*_COMPLEX_PARTS)
def complex_part(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op(_COMPLEX_PARTS[node.op], x, type=node["Tout"])


@rules.op("Relu")
def relu(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("RELU", x) if x.type == "FLOAT32" else graph.op("MAXIMUM", x, graph.like(x, 0))


@rules.op("Abs")
def absolute(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("MAXIMUM", x, graph.op("NEG", x)) if x.type == "INT64" else graph.op("ABS", x)


@rules.op("Square")
def square(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("MUL", x, x)  # Unlike SQUARE, it takes integers and can be quantized.


@rules.op("Pow")
def power(graph: Emitter, node: SourceNode, x: Value, exponent: Value) -> Value:
    if exponent.shape == () and exponent.data in (1, 2, 3):
        return reduce(lambda product, _: graph.op("MUL", product, x), range(1, int(exponent.value)), x)
    return graph.op("POW", x, exponent)


@rules.op("AddN")
def add_n(graph: Emitter, node: SourceNode, *terms: Value) -> Value:
    return reduce(lambda total, term: graph.op("ADD", total, term), terms)


@rules.op("BiasAdd")
def bias_add(graph: Emitter, node: SourceNode, x: Value, bias: Value) -> Value:
    if node["data_format"] == "NCHW":
        bias = graph.reshape(bias, [-1] + [1] * (x.rank - 2))
    return graph.op("ADD", x, bias)


@rules.op("Cast")
def cast(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.cast(x, node["DstT"])


@rules.op("Bitcast")
def bitcast(graph: Emitter, node: SourceNode, x: Value) -> Value:
    bits = graph.op("BITCAST", graph.cast(x, node.declared_type("T")), type=node.declared_type("type"))
    return graph.cast(bits, node["type"])


@rules.op("Select")
def select(graph: Emitter, node: SourceNode, condition: Value, a: Value, b: Value) -> Value:
    if condition.rank == 1 and a.rank > 1:  # It then chooses whole rows.
        condition = graph.reshape(condition, [-1] + [1] * (a.rank - 1))
    return graph.op("SELECT_V2", condition, a, b)


@rules.op("ClipByValue")
def clip(graph: Emitter, node: SourceNode, x: Value, low: Value, high: Value) -> Value:
    return graph.op("MAXIMUM", graph.op("MINIMUM", x, high), low)


@rules.op("Reciprocal", "Inv")
def reciprocal(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("DIV", graph.like(x, 1), x)


@rules.op("DivNoNan", "MulNoNan")
def zero_where_second_is(graph: Emitter, node: SourceNode, x: Value, y: Value) -> Value:
    zero = graph.like(x, 0)
    return graph.op("SELECT_V2", graph.op("EQUAL", y, zero), zero, graph.op(node.op[:3].upper(), x, y))


@rules.op("Xlogy", "Xdivy")
def zero_where_first_is(graph: Emitter, node: SourceNode, x: Value, y: Value) -> Value:
    result = graph.op("DIV", x, y) if node.op == "Xdivy" else graph.op("MUL", x, graph.op("LOG", y))
    return graph.op("SELECT_V2", graph.op("EQUAL", x, 0.0), 0.0, result)


@rules.op("IsNan")
def is_nan(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("NOT_EQUAL", x, x)


@rules.op("IsInf", "IsFinite")
def is_infinite(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("EQUAL" if node.op == "IsInf" else "LESS", graph.op("ABS", x), math.inf)


@rules.op("LeakyRelu")
def leaky_relu(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("LEAKY_RELU", x, alpha=node["alpha"])


@rules.op("Selu")
def selu(graph: Emitter, node: SourceNode, x: Value) -> Value:
    negative = graph.op("MUL", graph.op("ELU", graph.op("MINIMUM", x, 0.0)), _SELU_SCALE * _SELU_ALPHA)
    return graph.op("ADD", negative, graph.op("MUL", graph.op("RELU", x), _SELU_SCALE))


@rules.op("Log1p")
def log1p(graph: Emitter, node: SourceNode, x: Value) -> Value:
    # Adding 1 rounds small values away; there, two terms of the series are exact enough.
    series = graph.op("MUL", x, graph.op("ADD", graph.op("MUL", x, -0.5), 1.0))
    return _near_zero(graph, x, series, graph.op("LOG", graph.op("ADD", x, 1.0)))


@rules.op("Expm1")
def expm1(graph: Emitter, node: SourceNode, x: Value) -> Value:
    series = graph.op("MUL", x, graph.op("ADD", graph.op("MUL", x, 0.5), 1.0))
    return _near_zero(graph, x, series, graph.op("ADD", graph.op("EXP", x), -1.0))


def _near_zero(graph: Emitter, x: Value, near: Value, far: Value) -> Value:
    return graph.op("SELECT_V2", graph.op("LESS", graph.op("ABS", x), 0.005), near, far)


@rules.op("Softplus")
def softplus(graph: Emitter, node: SourceNode, x: Value) -> Value:
    # max(x, 0) - log(sigmoid(|x|)), which unlike log(1 + exp(x)) cannot overflow.
    return graph.op("SUB", graph.op("RELU", x), graph.op("LOG", graph.op("LOGISTIC", graph.op("ABS", x))))


@rules.op("Softsign")
def softsign(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("DIV", x, graph.op("ADD", graph.op("ABS", x), 1.0))


@rules.op("Erfc")
def erfc(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("SUB", 1.0, graph.op("ERF", x))


@rules.op("Tan")
def tan(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("DIV", graph.op("SIN", x), graph.op("COS", x))


@rules.op("Atan2")
def atan2(graph: Emitter, node: SourceNode, y: Value, x: Value) -> Value:
    if y.shape is None or y.shape != x.shape:  # LiteRT's kernel does not broadcast.
        shape = graph.shape(graph.op("ADD", y, x))
        y, x = (graph.op("BROADCAST_TO", side, shape) for side in (y, x))
    return graph.op("ATAN2", y, x)


@rules.op("Asin", "Acos")
def inverse_trigonometric(graph: Emitter, node: SourceNode, x: Value) -> Value:
    other = graph.op("SQRT", graph.op("MUL", graph.op("SUB", 1.0, x), graph.op("ADD", x, 1.0)))
    return graph.op("ATAN2", x, other) if node.op == "Asin" else graph.op("ATAN2", other, x)


@rules.op("Cosh", "Sinh")
def hyperbolic(graph: Emitter, node: SourceNode, x: Value) -> Value:
    cosh = graph.op("MUL", graph.op("ADD", graph.op("EXP", x), graph.op("EXP", graph.op("NEG", x))), 0.5)
    return cosh if node.op == "Cosh" else graph.op("MUL", cosh, graph.op("TANH", x))


@rules.op(*_REDUCTIONS)
def reduction(graph: Emitter, node: SourceNode, x: Value, axes: Value) -> Value:
    if axes.size == 0:
        return x
    return graph.op(_REDUCTIONS[node.op], x, _axes(graph, x, axes), keep_dims=node["keep_dims"])


def _axes(graph: Emitter, x: Value, axes: Value) -> Value:
    if axes.data is None or not x.shape:
        return graph.int32(axes)
    return graph.constant(np.unique(axes.data % x.rank), "INT32")


@rules.op("ArgMax", "ArgMin")
def arg_extreme(graph: Emitter, node: SourceNode, x: Value, axis: Value) -> Value:
    name, type = "ARG_MAX" if node.op == "ArgMax" else "ARG_MIN", node["output_type"]
    if x.type == "INT64":  # The kernels lack this type, so they search a mask of the extremes.
        extreme = graph.op(name.replace("ARG", "REDUCE"), x, graph.int32(axis), keep_dims=True)
        name, x = "ARG_MAX", graph.cast(graph.op("EQUAL", x, extreme), "INT32")
    return graph.op(name, x, graph.int32(axis), type=type, output_type=type)


@rules.op("Cumsum")
def cumsum(graph: Emitter, node: SourceNode, x: Value, axis: Value) -> Value:
    return graph.op("CUMSUM", x, graph.int32(axis), exclusive=node["exclusive"], reverse=node["reverse"])


@rules.op("L2Loss")
def l2_loss(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op(
        "MUL", graph.op("SUM", graph.op("MUL", x, x), graph.constant(range(x.rank), "INT32")), 0.5
    )


@rules.op("Bucketize")
def bucketize(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("BUCKETIZE", x, type="INT32", boundaries=tuple(node["boundaries"]))


@rules.op("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(graph: Emitter, node: SourceNode, x: Value, *limits: Value) -> Value:
    low, high = (limit.value for limit in limits) if limits else (node["min"], node["max"])
    bits, is_narrow = node["num_bits"], node["narrow_range"]
    if np.size(low) == 1 and x.data is None and not is_narrow and np.all(low < high):
        return graph.op("FAKE_QUANT", x, min=np.ravel(low).item(), max=np.ravel(high).item(), num_bits=bits)
    return _rounded_to_grid(graph, x, low, high, int(is_narrow), 2**bits - 1)


def _rounded_to_grid(graph: Emitter, x: Value, low: Any, high: Any, first: int, last: int) -> Value:
    """What FAKE_QUANT cannot do in LiteRT: a narrow range, or one for each channel."""
    step = np.float32(high - low) / np.float32(last - first)
    inverse = np.divide(np.float32(1), step, out=np.zeros_like(step), where=step > 0)
    zero = np.floor(np.clip(-np.float32(low) * inverse, 0, last - first) + np.float32(0.5))
    start, end = -zero * step, (last - first - zero) * step
    shifted = graph.op("SUB", graph.op("MAXIMUM", graph.op("MINIMUM", x, end), start), start)
    level = graph.op("FLOOR", graph.op("ADD", graph.op("MUL", shifted, inverse), 0.5))
    return graph.op("ADD", graph.op("MUL", level, step), start)


@rules.op("RandomUniform", "RandomStandardNormal")
def random(graph: Emitter, node: SourceNode, shape: Value) -> Value:
    name = "RANDOM_UNIFORM" if node.op == "RandomUniform" else "RANDOM_STANDARD_NORMAL"
    return graph.op(name, graph.int32(shape), type=node["dtype"], seed=node["seed"], seed2=node["seed2"])


@rules.op("Multinomial")
def multinomial(graph: Emitter, node: SourceNode, logits: Value, count: Value) -> Value:
    return graph.op(
        "MULTINOMIAL", logits, count, type=node["output_dtype"], seed=node["seed"], seed2=node["seed2"]
    )


@rules.op("RFFT2D")
def rfft2d(graph: Emitter, node: SourceNode, x: Value, lengths: Value) -> Value:
    return graph.op("RFFT2D", x, lengths, type="COMPLEX64")


@rules.op("RFFT")
def rfft(graph: Emitter, node: SourceNode, x: Value, length: Value) -> Value:
    spectrum = rfft2d(graph, node, graph.op("EXPAND_DIMS", x, -2), graph.op("CONCATENATION", [1], length))
    return graph.op("SQUEEZE", spectrum, squeeze_dims=(-2,))
