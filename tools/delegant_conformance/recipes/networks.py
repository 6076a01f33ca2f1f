"""Small random networks, for what a delegate fuses, shares or lays out between nodes."""

from collections.abc import Callable
from typing import Any

from delegant import Shape, Tensor
from delegant_conformance.recipes.arithmetic import unary
from delegant_conformance.recipes.book import recipe
from delegant_conformance.recipes.layers import convolve, dense
from delegant_conformance.recipes.movement import resized
from delegant_conformance.sketch import SPAN, Sketch

NETWORK = "NETWORK"


def _slid(s: Sketch, x: Tensor, taps: int, depth: int) -> dict[str, Any]:
    """The options of a square window over `x`, with the output's shape."""
    stride, valid = s.pick(1, 1, 2), min(x.shape[1:3]) > taps and s.chance(0.3)
    sizes = ((size - (taps if valid else 1)) // stride + 1 for size in x.shape[1:3])
    options = {"stride_h": stride, "stride_w": stride, "padding": "VALID" if valid else "SAME"}
    return {"shape": (x.shape[0], *sizes, depth), **options}


def _convolution(s: Sketch, x: Tensor) -> Tensor:
    taps, depth = s.pick(1, 1, 3), s.channels()
    return convolve(s, "CONV_2D", x, (taps, taps), depth, **_slid(s, x, taps, depth))


def _depthwise(s: Sketch, x: Tensor) -> Tensor:
    taps, depth = s.pick(3, 3, 5), x.shape[3]
    return convolve(s, "DEPTHWISE_CONV_2D", x, (taps, taps), depth, **_slid(s, x, taps, depth))


def _pool(s: Sketch, x: Tensor) -> Tensor:
    taps, op = s.pick(2, 3), s.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
    return s.apply(x, op=op, filter_height=taps, filter_width=taps, **_slid(s, x, taps, x.shape[3]))


def _combined(s: Sketch, op: str, a: Tensor, b: Tensor) -> Tensor:
    options: dict[str, Any] = {"pot_scale_int16": False} if op != "MUL" else {}
    return s.apply(a, b, op=op, span=(-8, 8), **(s.activation() | options))


def _bottleneck(s: Sketch, x: Tensor) -> Tensor:
    wide: Shape = resized(x.shape, 3, s.pick(16, 24, 48))
    y = convolve(s, "CONV_2D", x, (1, 1), wide[3], shape=wide)
    y = convolve(s, "DEPTHWISE_CONV_2D", y, (3, 3), wide[3])
    return _combined(s, "ADD", x, convolve(s, "CONV_2D", y, (1, 1), x.shape[3], shape=x.shape))


def _gate(s: Sketch, x: Tensor) -> Tensor:
    pooled = s.apply(x, [1, 2], op="MEAN", keep_dims=True, shape=(x.shape[0], 1, 1, x.shape[3]))
    return _combined(s, "MUL", x, unary(s, "LOGISTIC", s.pick(x, pooled)))


def _function(s: Sketch, x: Tensor) -> Tensor:
    return unary(s, s.pick("RELU", "RELU6", "TANH", "LOGISTIC", "LEAKY_RELU"), x)


def _per_channel(s: Sketch, x: Tensor) -> Tensor:
    return _combined(s, s.pick("ADD", "SUB", "MUL"), x, s.constant(s.pick(x.shape[3:], ()), (-1.5, 1.5)))


def _padded(s: Sketch, x: Tensor) -> Tensor:
    edges = s.pick(
        [[0, 0], [0, 1], [0, 1], [0, 0]], [[0, 0], [1, 1], [2, 1], [0, 0]], [[0, 0]] * 3 + [[0, 3]]
    )
    return s.apply(x, edges, op="PAD", shape=tuple(n + sum(e) for n, e in zip(x.shape, edges, strict=True)))


def _joined(s: Sketch, x: Tensor) -> Tensor:
    other = s.apply(x, op="MAX_POOL_2D", filter_height=3, filter_width=3)
    axis = s.pick(3, 3, 1)
    return s.apply(other, x, op="CONCATENATION", axis=axis, shape=resized(x.shape, axis, 2 * x.shape[axis]))


def _moved(s: Sketch, x: Tensor) -> Tensor:
    batch, height, width, depth = x.shape
    op, operands, shape = s.pick(
        ("TRANSPOSE", [[0, 2, 1, 3]], (batch, width, height, depth)),
        ("RESHAPE", [[-1, width, height, depth]], (batch, width, height, depth)),
        ("SLICE", [[0, 0, 0, depth // 2], [-1] * 4], (batch, height, width, depth - depth // 2)),
        ("RESIZE_NEAREST_NEIGHBOR", [[height + 2, width + 1]], (batch, height + 2, width + 1, depth)),
    )
    return s.apply(x, *operands, op=op, shape=shape)


_LAYERS: tuple[Callable[[Sketch, Tensor], Tensor], ...] = (
    _convolution, _convolution, _convolution, _depthwise, _depthwise, _pool, _bottleneck, _gate, _function,
    _per_channel, _padded, _joined, _moved,
)  # fmt: skip


@recipe(NETWORK, "float32 uint8 int8 int16 float32-int8 float32-float16", weight=3)
def _network(s: Sketch) -> list[Tensor]:
    shape = (1, s.size(24, 48), s.size(24, 48), s.channels()) if s.is_large else s.image(5, 16)
    if s.is_quantized and s.chance(0.3):
        x = s.apply(s.input(shape, type="FLOAT32"), op="QUANTIZE", type=s.type, span=SPAN)
    else:
        x = s.input(shape)
    outputs = []
    for _ in range(s.size(2, 6)):
        x = s.pick(*_LAYERS)(s, x)
        if s.chance(0.15):
            outputs.append(x)
    if s.chance(0.3):
        pooled = s.apply(x, [1, 2], op="MEAN", shape=(x.shape[0], x.shape[3]))
        x = unary(s, "SOFTMAX", dense(s, pooled, 10, shape=(x.shape[0], 10)))
    return list(dict.fromkeys([*outputs, x]))
