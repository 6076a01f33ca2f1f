"""Rounds weights to 8 bits, and corrects biases for what that rounding shifts."""

import numpy as np

from delegant import Quantization, Shape
from delegant.conventions.windows import slide
from delegant_convert.editing import Op, Value
from delegant_convert.quantization.grids import LEAST_SCALE, Grid, Range

_TOP = 127
# With this few weights to a scale, some slightly coarser step happens to fit them much better.
_FEW, _STRETCHES = 64, np.linspace(1, 1.25, 48, dtype=np.float32)
_MOST_SEARCHED = 1 << 15


def require_finite(value: Value, extent: Range) -> None:
    if not extent.is_finite:
        raise ValueError(f"The constant {value} holds NaN or infinity, which integers cannot stand for.")


def symmetric(weights: Value, axis: int | None, least: np.ndarray | float = 0) -> Value:
    """Int8 weights with a scale for each place along `axis`, or just one, that is at least `least`."""
    data = weights.value
    rows = data.reshape(1, -1) if axis is None else np.moveaxis(data, axis, 0).reshape(data.shape[axis], -1)
    reach = np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))
    require_finite(weights, Range.of(reach))
    # A channel of zeros takes another's scale, so that its rescaling is as ordinary as theirs.
    reach = np.where(reach > 0, reach, reach.max(initial=0) or 1)
    scales = np.maximum(reach / _TOP, np.maximum(least, LEAST_SCALE)).astype(np.float32)
    if rows.shape[1] <= _FEW and rows.size <= _MOST_SEARCHED:
        scales *= _best_stretches(rows / scales[:, None])
    steps = data * (1 / scales).reshape(-1, *(1,) * (0 if axis is None else data.ndim - 1 - axis))
    stored = np.rint(steps, out=steps).astype(np.int8).reshape(data.shape)
    return Value("INT8", data.shape, stored, weights.name, Quantization.of(scales, 0, axis or 0))


def _best_stretches(steps: np.ndarray) -> np.ndarray:
    trials = steps.T / _STRETCHES[:, None, None]
    errors = np.square(trials - np.rint(trials)).sum(axis=1) * np.square(_STRETCHES)[:, None]
    return np.asarray(_STRETCHES[errors.argmin(axis=0)])


def on_grid(constant: Value, grid: Grid) -> Value:
    return Value(grid.type, constant.shape, grid.store(constant.value), constant.name, grid.quantization)


def rounding_shift(op: Op, rounded: Value, means: np.ndarray, input_shape: Shape) -> np.ndarray:
    """How far the rounding of the op's weights moves the mean of each output channel."""
    assert rounded.quantization
    exact, scales, zero = op.inputs[1].value, rounded.quantization.scales, rounded.quantization.zero_point
    inputs = means if op.name == "FULLY_CONNECTED" else _coverage(op, input_shape)[..., None] * means
    if op.name == "DEPTHWISE_CONV_2D":
        errors = (rounded.value.astype(np.float32) - zero) * scales - exact
        return np.asarray((errors[0] * inputs.repeat(exact.shape[3] // len(means), axis=2)).sum(axis=(0, 1)))
    inputs = inputs.astype(np.float32).ravel()
    # NumPy's own loop adds in the same order however many threads its BLAS has.
    steps, reals = (np.einsum("ij,j->i", w.reshape(len(w), -1), inputs) for w in (rounded.value, exact))
    return np.asarray((steps - zero * inputs.sum()) * scales - reals)


def _coverage(op: Op, input_shape: Shape) -> np.ndarray:
    """For each tap of a convolution, the share of outputs for which it reads the input and not padding."""
    options, shares = op.options, []
    for name, size, taps in zip("hw", input_shape[1:3], op.inputs[1].dims[1:3], strict=True):
        stride, dilation = options[f"stride_{name}"], options[f"dilation_{name}_factor"]
        axis, share = slide(size, taps, stride, dilation, options["padding"]), np.zeros(taps)
        for tap, outputs, _ in axis.overlaps():
            share[tap] = (outputs.stop - outputs.start) / axis.outputs
        shares.append(share)
    return np.outer(*shares)


def bias_limit(type: str) -> float:
    """A bias takes at most this many steps, and leaves the rest of the accumulator to the sum."""
    return 2.0**45 if type == "INT16" else 2.0**30


def integer_bias(bias: np.ndarray, name: str, x: Grid, weights: Value) -> Value:
    assert weights.quantization
    scales, limit = np.float32(x.scale) * weights.quantization.scales, 1.5 * bias_limit(x.type)
    steps = np.clip(np.rint(bias.astype(np.float64) / scales), -limit, limit)
    type, dtype = ("INT64", np.int64) if x.type == "INT16" else ("INT32", np.int32)
    return Value(type, bias.shape, steps.astype(dtype), name, Quantization.of(scales))
