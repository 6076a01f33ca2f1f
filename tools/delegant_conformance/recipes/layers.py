"""Convolutions, matrix products, pools and resizing."""

from typing import Any

from delegant import Shape, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import SPAN, Sketch

_OTHER_WEIGHTS = "float32-int8 float32-float16 int8-int4"
_SUMS = (-6.0, 6.0)


def _window(s: Sketch, axes: str = "hw", dilated: bool = True) -> tuple[Shape, Shape, dict[str, Any]]:
    """A window's taps, sizes that it fits, and its options."""
    options: dict[str, Any] = {"padding": s.pick("SAME", "VALID")}
    square, largest = s.pick(1, 3, 3, 5, None, None), 11 if len(axes) == 2 else 3
    stride, dilation = s.pick((1, 1), (1, 1), (2, 1), (1, 2), (None, None))
    taps, sizes = [], []
    for axis in axes:
        taps.append(min(square or s.size(1, 4), largest))
        options[f"stride_{axis}"] = stride or s.size(1, 3)
        if dilated:
            options[f"dilation_{axis}_factor"] = dilation or s.size(1, 3)
        span = (taps[-1] - 1) * options.get(f"dilation_{axis}_factor", 1) + 1
        sizes.append(s.size(1, largest) + (span - 1 if options["padding"] == "VALID" else 0))
    return tuple(taps), tuple(sizes), options


def _batch(s: Sketch) -> int:
    return s.pick(1, 1, 2, 3)


def convolve(
    s: Sketch, op: str, x: Tensor, taps: Shape, depth: int, groups: int = 1, **options: Any
) -> Tensor:
    area, fed = taps[0] * taps[1], 0.1 if s.op == op else 0.0
    if op == "DEPTHWISE_CONV_2D":
        weights = s.weights((1, *taps, depth), area, 3, fed)
        options["depth_multiplier"] = depth // x.shape[-1]
    else:
        weights = s.weights((depth, *taps, x.shape[-1] // groups), area * x.shape[-1] // groups, 0, fed)
    return s.apply(x, weights, s.bias(x, weights, depth), op=op, span=_SUMS, **options, **s.activation())


@recipe("CONV_2D", also=_OTHER_WEIGHTS, weight=5)
def _convolution(s: Sketch) -> Tensor:
    taps, sizes, options = _window(s)
    groups = s.pick(2, 3) if s.chance(0.12) else 1
    x = s.input((_batch(s), *sizes, groups * s.channels()))
    return convolve(s, s.op, x, taps, groups * s.channels(), groups, **options)


@recipe("DEPTHWISE_CONV_2D", also=_OTHER_WEIGHTS, weight=4)
def _depthwise(s: Sketch) -> Tensor:
    taps, sizes, options = _window(s)
    x = s.input((_batch(s), *sizes, s.channels()))
    return convolve(s, s.op, x, taps, x.shape[-1] * s.pick(1, 1, 1, 2, 3), **options)


def _spread(s: Sketch, axes: str, dilated: bool) -> tuple[Shape, Shape, list[int], dict[str, Any]]:
    """For a transposed convolution: taps, the input's sizes, the output's, and options."""
    taps, _, options = _window(s, axes, dilated)
    sizes, outputs = tuple(s.size(1, 6 if len(axes) == 2 else 3) for _ in axes), []
    for axis, count, size in zip(axes, taps, sizes, strict=True):
        stride, dilation = options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1)
        last = stride if options["padding"] == "SAME" else (count - 1) * dilation + 1
        outputs.append((size - 1) * stride + last)
    return taps, sizes, outputs, options


@recipe("TRANSPOSE_CONV", also="float32-int8", weight=3)
def _transposed(s: Sketch) -> Tensor:
    taps, sizes, outputs, options = _spread(s, "hw", dilated=False)
    x, depth = s.input((_batch(s), *sizes, s.channels())), s.channels()
    weights = s.weights((depth, *taps, x.shape[-1]), taps[0] * x.shape[-1], 0)
    bias = [s.bias(x, weights, depth)] if s.chance(0.7) else []
    shape = s.fixed([x.shape[0], *outputs, depth])
    return s.apply(shape, weights, x, *bias, like=x, span=_SUMS, **options, **s.activation())


@recipe("CONV_3D CONV_3D_TRANSPOSE", "float32")
def _volume(s: Sketch) -> Tensor:
    batch, channels, depth = s.size(1, 2), s.size(), s.size()
    if s.op == "CONV_3D":
        taps, sizes, options = _window(s, "dhw")
        x = s.input((batch, *sizes, channels))
        inputs = [x, s.weights((*taps, channels, depth), 20)]
    else:
        taps, sizes, outputs, options = _spread(s, "dhw", dilated=True)
        x = s.input((batch, *sizes, channels))
        inputs = [s.fixed([batch, *outputs, depth]), s.weights((*taps, depth, channels), 20), x]
    return s.apply(*inputs, s.constant((depth,)), like=x, **options, **s.activation())


def dense(s: Sketch, x: Tensor, units: int, **options: Any) -> Tensor:
    weights = s.weights((units, x.shape[-1]), x.shape[-1], 0, fed=0.1 if s.op == "FULLY_CONNECTED" else 0.0)
    bias = s.bias(x, weights, units) if s.chance(0.8) else None
    options |= s.activation() | {"asymmetric_quantize_inputs": s.chance()}
    return s.apply(x, weights, bias, op="FULLY_CONNECTED", span=_SUMS, **options)


@recipe("FULLY_CONNECTED", also=f"{_OTHER_WEIGHTS} float32-int4", weight=4)
def _fully_connected(s: Sketch) -> Tensor:
    terms = s.pick(s.channels(), s.size(100, 300))
    terms += terms % 2 if s.weight_type == "INT4" else 0
    x = s.input((*s.pick((1,), (s.size(2, 30),), (s.size(), s.size())), terms))
    return dense(s, x, s.pick(s.channels(), s.size(1, 140)), keep_num_dims=s.chance())


@recipe("BATCH_MATMUL", also="float32-int8", weight=3)
def _batch_matmul(s: Sketch) -> Tensor:
    rows, terms, columns = s.size(1, 20), s.channels(), s.channels()
    adj_x, adj_y = s.chance(0.3), s.chance()
    left, right = s.pick(((), ()), ((3,), (3,)), ((2, 3), ()), ((2, 1), (1, 3)), ((1, 4), (1, 4)))
    x = s.input((*left, *((terms, rows) if adj_x else (rows, terms))))
    shape, bound = (*right, *((columns, terms) if adj_y else (terms, columns))), (2 / terms) ** 0.5
    mixed = s.type == "FLOAT32" and s.weight_type == "INT8"
    y = s.weights(shape, terms) if mixed else s.operand(shape, (-bound, bound))
    return s.apply(x, y, span=_SUMS, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=s.chance())


@recipe("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", weight=3)
def _pool(s: Sketch) -> Tensor:
    taps, sizes, options = _window(s, dilated=False)
    if s.chance(0.15):
        taps, options["padding"] = sizes, "VALID"
    x = s.input((_batch(s), *sizes, s.channels()))
    return s.apply(x, filter_height=taps[0], filter_width=taps[1], **options, **s.activation())


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", weight=2)
def _resize(s: Sketch) -> Tensor:
    x = s.input(s.image(1, 8), SPAN)
    size = s.pick([2 * x.shape[1], 2 * x.shape[2]], [s.size(1, 14), s.size(1, 14)])
    mode: dict[str, Any] = s.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return s.apply(x, s.fixed(size), **mode)


@recipe("REDUCE_WINDOW")
def _reduce_window(s: Sketch) -> Tensor:
    s.is_quantized = False
    x = s.input((s.size(5, 8), s.size(5, 8)))
    window = [s.fixed([s.size(1, most), s.size(1, most)], "INT64", fed=0) for most in (3, 2, 2)]
    function = s.pick("ALL", "ANY") if s.type == "BOOL" else s.pick("ADD", "MAXIMUM", "MINIMUM")
    return s.apply(x, s.fixed(0, s.type, fed=0), *window, reduce_function=function)


@recipe("STABLEHLO_REDUCE_WINDOW")
def _stablehlo_reduce_window(s: Sketch) -> Tensor:
    s.is_quantized = False
    x, start = s.input((s.size(5, 8), s.size(5, 8))), s.fixed(0, s.type, fed=0)
    op = s.pick("STABLEHLO_ADD", "STABLEHLO_MAXIMUM")
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    options: dict[str, Any] = {name: (s.size(1, 2), s.size(1, 2)) for name in names}
    body = s.body([start, start], lambda builder, a, b: [builder.op(op, a, b)])
    return s.apply(
        x, start, padding=tuple(s.size(0, 1) for _ in range(4)), body_subgraph_index=body, **options
    )
