"""Elementwise ops, conversions and reductions."""

from typing import Any

import numpy as np

from delegant import Shape, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import POSITIVE, SPAN, Sketch
from delegant_conformance.values import Span

WIDE = (-8.0, 8.0)
# The spans of the input and of the output.
UNARY: dict[str, tuple[Span, Span]] = {
    "ABS": (SPAN, (0, 4)), "RELU": (SPAN, (0, 4)), "RELU6": (WIDE, (0, 6)), "RELU_N1_TO_1": (SPAN, (-1, 1)),
    "RELU_0_TO_1": (SPAN, (0, 1)), "LEAKY_RELU": (SPAN, SPAN), "HARD_SWISH": (WIDE, (-1, 8)),
    "ELU": (SPAN, (-1, 4)), "GELU": (SPAN, (-1, 4)), "TANH": (WIDE, (-1, 1)), "LOGISTIC": (WIDE, (0, 1)),
    "EXP": ((-4, 2), (0, 8)), "LOG": (POSITIVE, (-2, 2)), "SQRT": (POSITIVE, (0, 2)),
    "RSQRT": (POSITIVE, (0, 2)), "SQUARE": (SPAN, (0, 16)), "SIN": (WIDE, (-1, 1)), "COS": (WIDE, (-1, 1)),
    "NEG": (SPAN, SPAN), "SIGN": (SPAN, (-1, 1)), "FLOOR": (SPAN, SPAN), "CEIL": (SPAN, SPAN),
    "ROUND": (SPAN, SPAN), "LOGICAL_NOT": (SPAN, SPAN), "SOFTMAX": (WIDE, (0, 1)),
    "LOG_SOFTMAX": (SPAN, (-16, 0)), "L2_NORMALIZATION": (SPAN, (-1, 1)),
}  # fmt: skip
# The format fixes these outputs' scale and int8 zero point.
_FIXED_OUTPUTS = {
    "LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127),
}  # fmt: skip
_BINARY_SPANS: dict[str, Span] = {"ADD": WIDE, "SUB": WIDE, "MUL": (-12, 12), "DIV": (-12, 12)}


def unary(s: Sketch, op: str, x: Tensor) -> Tensor:
    options: dict[str, Any] = {
        "LEAKY_RELU": {"alpha": s.pick(0.1, 0.25, 1.5)},
        "GELU": {"approximate": s.chance()},
        "SOFTMAX": {"beta": s.pick(1.0, 1.0, 0.5)},
    }.get(op, {})  # type: ignore[assignment]
    if op in _FIXED_OUTPUTS and x.quantization:
        scale, zero = _FIXED_OUTPUTS[op]
        options["quantization"] = {"INT8": (scale, zero), "UINT8": (scale, zero + 128)}.get(
            x.type, (2**-15, 0)
        )
    return s.apply(x, op=op, span=UNARY[op][1], **options)


@recipe(" ".join(UNARY))
def _unary(s: Sketch) -> Tensor:
    return unary(s, s.op, s.input(s.bulk(), UNARY[s.op][0]))


def broadcastable(s: Sketch) -> tuple[Shape, Shape]:
    shape = s.bulk(0 if s.twist(0.1) else 1, 5 if s.twist(0.2) else 4)
    if s.is_plain:
        return shape, shape

    def thinned() -> Shape:
        return tuple(1 if s.chance() else size for size in shape)

    first, second = s.pick(
        (shape, shape), (shape, shape), (shape, ()), (shape, shape[-1:]), (shape, thinned()),
        (thinned(), thinned()[s.size(0, 1) :]),
    )  # fmt: skip
    return (second, first) if s.chance(0.25) else (first, second)


def pair(s: Sketch, first: Span = SPAN, second: Span = SPAN, alike: bool = False) -> tuple[Tensor, Tensor]:
    """Two operands that broadcast, of which either may be a constant."""
    shapes, flipped = broadcastable(s), s.twist(0.15)
    a = (s.constant if flipped else s.input)(shapes[0], first)
    return a, (s.input if flipped else s.operand)(shapes[1], second, like=a if alike else None)


@recipe("ADD SUB MUL DIV", weight=3)
def _with_activation(s: Sketch) -> Tensor:
    options = {} if s.type.startswith("COMPLEX") else s.activation()
    if s.op in ("ADD", "SUB") and s.type == "INT16":
        options["pot_scale_int16"] = False
    return s.apply(*pair(s, SPAN, POSITIVE if s.op == "DIV" else SPAN), span=_BINARY_SPANS[s.op], **options)


@recipe("MAXIMUM MINIMUM", weight=2)
def _extremum(s: Sketch) -> Tensor:
    return s.apply(*pair(s, alike=True))


@recipe("SQUARED_DIFFERENCE")
def _squared_difference(s: Sketch) -> Tensor:
    return s.apply(*pair(s), span=(0, 50))


@recipe("FLOOR_DIV FLOOR_MOD POW RIGHT_SHIFT BITWISE_XOR LOGICAL_AND LOGICAL_OR")
def _bare_binary(s: Sketch) -> Tensor:
    s.is_quantized = False
    divisor, power = s.pick(POSITIVE, (-4, -0.25)), (0, 0.4) if "INT" in s.type else (-2, 2)
    second = {"FLOOR_DIV": divisor, "FLOOR_MOD": divisor, "POW": power, "RIGHT_SHIFT": (0, 0.7)}
    return s.apply(*pair(s, POSITIVE if s.op == "POW" else SPAN, second.get(s.op, SPAN)))


@recipe("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
def _comparison(s: Sketch) -> Tensor:
    # Quantized values are compared in whole 256ths, so at a finer scale neighbouring steps may tie.
    span = s.pick(SPAN, (-0.25, 0.25)) if s.is_quantized else SPAN
    return s.apply(*pair(s, span, span, alike=True), type="BOOL")


@recipe("""ATAN2 ADD_N STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_AND
    STABLEHLO_SHIFT_LEFT""")
def _same_shapes(s: Sketch) -> Tensor:
    s.is_quantized, shape = False, s.shape()
    span = (0, 0.3) if "SHIFT" in s.op else POSITIVE if s.op == "ATAN2" else SPAN
    others = [s.operand(shape, span) for _ in range(s.size(1, 3) if s.op == "ADD_N" else 1)]
    return s.apply(s.input(shape), *others)


@recipe("PRELU")
def _prelu(s: Sketch) -> Tensor:
    x = s.input(s.image())
    slopes = s.constant(s.pick(x.shape[-1:], (1, 1, x.shape[-1]), x.shape[1:]), (-1, 1), s.weight_type)
    return s.apply(x, slopes, span=SPAN)


@recipe("SELECT SELECT_V2")
def _select(s: Sketch) -> Tensor:
    first, second = broadcastable(s) if s.op == "SELECT_V2" else (s.shape(),) * 2
    x = s.input(first)
    condition = s.input(s.pick(first, second if s.op == "SELECT_V2" else first[:1]), type="BOOL")
    return s.apply(condition, x, s.operand(second, like=x), like=x)


@recipe("CAST", weight=2)
def _cast(s: Sketch) -> Tensor:
    s.is_quantized = False
    target = s.pick("FLOAT32", "FLOAT32", "INT32", "INT64", "INT16", "INT8", "UINT8", "BOOL", "FLOAT16")
    return s.apply(s.input(s.shape(), (0, 9) if target == "UINT8" else (-9, 9)), type=target)


@recipe("BITCAST", "float32 int32 uint32 int16 int64")
def _bitcast(s: Sketch) -> Tensor:
    s.is_quantized = False
    return s.apply(s.input(s.shape()), type=s.pick("UINT8", "INT16", "UINT16"))


@recipe("QUANTIZE", "float32 uint8 int8 int16", weight=3)
def _quantize(s: Sketch) -> Tensor:
    targets = ("INT8", "INT16") if s.type == "INT16" else ("INT8", "UINT8", "INT16")
    return s.apply(s.input(s.bulk()), type=s.pick(*targets), span=SPAN)


@recipe("DEQUANTIZE", "uint8 int8 int16 float16")
def _dequantize(s: Sketch) -> Tensor:
    return s.apply(s.input(s.bulk()), type="FLOAT32")


@recipe("FAKE_QUANT")
def _fake_quant(s: Sketch) -> Tensor:
    return s.apply(s.input(s.shape()), min=s.pick(-3.0, 0.0), max=s.pick(1.0, 3.5), num_bits=s.pick(4, 8))


@recipe("REAL IMAG COMPLEX_ABS", "complex64 complex128")
def _complex_part(s: Sketch) -> Tensor:
    return s.apply(s.input(s.bulk()), type="FLOAT32" if s.type == "COMPLEX64" else "FLOAT64")


@recipe("BUCKETIZE")
def _bucketize(s: Sketch) -> Tensor:
    return s.apply(s.input(s.shape()), type="INT32", boundaries=(-2.0, 0.0, 0.5, 3.0))


@recipe("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL", weight=2)
def _reduction(s: Sketch) -> Tensor:
    product = s.op == "REDUCE_PROD"
    shape = (s.size(), s.size(), s.size(1, 3)) if product else s.pick(s.shape(), s.image())
    x = s.input(shape, (-1.5, 1.5) if product else SPAN)
    axes = [s.axis(x.rank) for _ in range(1 if product else s.size(1, x.rank))]
    if x.rank == 4 and s.chance():
        axes = [1, 2]
    reach = 4 * float(np.sqrt(np.prod([shape[axis] for axis in {axis % x.rank for axis in axes}])))
    span = {"SUM": (-reach, reach), "MEAN": s.pick(None, (-3.0, 3.0)), "REDUCE_PROD": SPAN}.get(s.op)
    return s.apply(x, s.fixed(axes), span=span, keep_dims=s.chance())


@recipe("ARG_MAX ARG_MIN")
def _position_of_extremum(s: Sketch) -> Tensor:
    x, type = s.input(s.shape()), s.pick("INT32", "INT64")
    return s.apply(x, s.fixed([s.axis(x.rank)]), type=type, output_type=type)


@recipe("CUMSUM")
def _cumsum(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    return s.apply(x, s.fixed(s.axis(x.rank)), exclusive=s.chance(), reverse=s.chance())


@recipe("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(s: Sketch) -> Tensor:
    return s.apply(s.input(s.image()), radius=s.size(0, 3), bias=1.5, alpha=0.1, beta=s.pick(0.5, 0.75))


@recipe("RFFT2D", "float32")
def _fourier(s: Sketch) -> Tensor:
    x = s.input((s.size(1, 3), s.size(1, 8), s.size(2, 16)))
    return s.apply(x, s.fixed([s.pick(1, 4, 8), s.pick(4, 16)]), type="COMPLEX64")
