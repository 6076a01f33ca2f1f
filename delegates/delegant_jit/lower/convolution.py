"""Convolutions: ordinary, grouped, depthwise and transposed."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from delegant import Host, Node
from delegant.conventions.mediapipe import as_transpose_conv
from delegant.conventions.weights import operands
from delegant.conventions.windows import Axis, window
from delegant_jit.fuse.values import Sink, Value
from delegant_jit.ir.expressions import load
from delegant_jit.ir.views import View
from delegant_jit.lower import winograd
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.products import Activations, Weights, integer_dot, product
from delegant_jit.lower.quantized import steps, zero_of
from delegant_jit.lower.weighted import NARROW_WEIGHTS, Weighted, refuse_weights
from delegant_jit.lower.windows import output_shape, pads_of, refuse_border, trimmed, windowed, windows
from delegant_jit.targets import FLOAT_DOT


def _filter(node: Node) -> np.ndarray:
    """The weights as [*taps, input channels of a group, output channels]."""
    weights = node.inputs[1].value
    if node.op == "DEPTHWISE_CONV_2D":
        return weights[0, :, :, None]
    return weights if node.op == "CONV_3D" else weights.transpose(1, 2, 3, 0)


def _axes(node: Node) -> tuple[Axis, ...]:
    return window(node, node.inputs[0].shape[1:-1], _filter(node).shape[:-2])


def _refuse(node: Node, host: Host) -> str | None:
    return refuse_weights(node, host) or refuse_border(_axes(node))


@rule("CONV_2D CONV_3D DEPTHWISE_CONV_2D", _refuse, constant_types=NARROW_WEIGHTS)
def _convolution(context: Context, node: Node) -> Value:
    op = Weighted(context, node)
    axes, kept = zip(*map(trimmed, _axes(node)), strict=True)
    weights = op.weights(_filter(node)[kept])
    *taps, depth, channels = weights.array.shape
    groups, terms, image = op.input.shape[-1] // depth, math.prod(taps) * depth, range(1, len(axes) + 2)
    if depth == 1 < groups and channels < 8 * groups:
        return _depthwise(op, axes, weights)
    if groups == 1 and (tilings := _winograd_tilings(op, axes, weights)):
        activations = op.activations(op.input, weights, terms, image, pads_of([t.padded for t in tilings]))
        sums = winograd.convolve(op.program, activations, node.outputs[0].shape, weights, tilings, op.start)
    else:
        activations = op.activations(op.input, weights, terms, image, pads_of(axes))
        sums = _sums(op, activations, activations.view, axes, weights, groups)
    return op.output(sums, activations.scale)


def _winograd_tilings(op: Weighted, axes: Sequence[Axis], weights: Weights) -> Sequence[winograd.Tiling]:
    channels, columns = weights.array.shape[-2:]
    if op.input.dtype == "i16":
        return ()
    dot = integer_dot(op.program.target, op.input.dtype, weights)
    if op.kind != "integer" and not op.quantizes(weights.array.size // columns):
        dot = FLOAT_DOT
    return winograd.tilings(op.program, dot, axes, op.input.shape[0], channels, columns)


def _sums(
    op: Weighted,
    activations: Activations,
    corner: View,
    axes: Sequence[Axis],
    weights: Weights,
    groups: int = 1,
) -> Value:
    program, (*taps, depth, channels) = op.program, weights.array.shape
    rows, rank, view = output_shape(op.input.shape, axes)[:-1], len(axes) + 1, windows(corner, axes)
    pixels, channel, window_strides = view.strides[:rank], view.strides[rank], view.strides[rank + 1 :]
    if groups == 1:
        left = view.with_strides((*pixels, *window_strides, channel))
        return product(program, activations, left, rows, weights, rank, op.start)
    left = view.with_strides((*pixels, channel * depth, *window_strides, channel))
    by_group = weights._replace(array=np.moveaxis(weights.array.reshape(*taps, depth, groups, -1), -2, 0))
    if isinstance(excess := activations.excess, Value):
        activations = activations._replace(excess=program.reshape(excess, (*excess.shape, 1)))
    start = None if op.start is None else op.start.reshape(groups, -1)
    sums = product(program, activations, left, (*rows, groups), by_group, rank, start)
    return program.reshape(sums, (*rows, channels))


def _depthwise(op: Weighted, axes: Sequence[Axis], weights: Weights) -> Value:
    """In float32 whatever the type: it holds these products exactly, and each sum has one fixed order."""
    program, source, value = op.program, op.parts.input, op.input
    *taps, _, channels = weights.array.shape
    if (multiplier := channels // value.shape[-1]) > 1:
        repeated = program.broadcast(program.reshape(value, (*value.shape, 1)), (*value.shape, multiplier))
        value = program.reshape(repeated, (*value.shape[:-1], channels))
    zero, shape, lanes = zero_of(source), output_shape(value.shape, axes), program.target.lanes
    operand = steps(windowed(program, value, axes, zero, ("f32", -zero)), source)

    def fill(memory: np.ndarray) -> None:
        memory[..., :channels] = weights.centered()[..., 0, :]

    packed = program.packed("f32", (*taps, -(-channels // lanes) * lanes), fill)
    factors = load(packed.permuted([*[None] * (len(shape) - 1), len(taps), *range(len(taps))]))
    start = None if op.start is None else program.spread(program.constant(op.start.astype(np.float32)), shape)
    combine = "ordered" if op.kind == "integer" else "+"
    return op.output(program.reduction(shape, tuple(taps), [operand, factors], combine, start))


def _transposed_axes(node: Node) -> tuple[Axis, ...]:
    return window(node, node.outputs[0].shape[1:3], node.inputs[1].shape[1:3])


def _refuse_transposed(node: Node, host: Host) -> str | None:
    node = as_transpose_conv(node) if node.is_custom else node
    if math.prod(min(axis.stride, axis.size) for axis in _transposed_axes(node)) > 256:
        return "its strides are too large"
    if tuple(axis.outputs for axis in _transposed_axes(node)) != operands(node).input.shape[1:3]:
        return "its output does not convolve back to its input"
    return refuse_weights(node, host)


def _phase(axis: Axis, first: int) -> tuple[Axis, list[int]]:
    """Outputs `first`, `first + stride` and so on are an ordinary convolution with these taps."""
    taps = list(range((first + axis.before) % axis.stride, axis.taps, axis.stride))[::-1]
    before = (taps[0] - first - axis.before) // axis.stride if taps else 0
    return Axis(
        axis.outputs, max(len(taps), 1), 1, 1, before, len(range(first, axis.size, axis.stride))
    ), taps


@rule("TRANSPOSE_CONV Convolution2DTransposeBias", _refuse_transposed, constant_types=NARROW_WEIGHTS)
def _transposed(context: Context, node: Node) -> Value:
    node = as_transpose_conv(node) if node.is_custom else node
    op, axes = Weighted(context, node), _transposed_axes(node)
    weights = op.weights(node.inputs[1].value.transpose(1, 2, 3, 0))
    phases = [[_phase(axis, first) for first in range(min(axis.stride, axis.size))] for axis in axes]
    reach = [(max(0, *(a.before for a, _ in along)), max(a.after for a, _ in along)) for along in phases]
    terms = weights.array[..., 0].size
    activations = op.activations(op.input, weights, terms, (1, 2, 3), ((0, 0), *reach, (0, 0)))

    def produce(sink: Sink) -> None:
        for (y, (down, rows)), (x, (across, columns)) in itertools.product(*map(enumerate, phases)):
            shape = (down.taps, across.taps, *weights.array.shape[2:])
            taps = (
                weights.array[np.ix_(rows, columns)]
                if rows and columns
                else np.full(shape, weights.zero, weights.array.dtype)
            )
            corner = activations.view.sliced((0, reach[0][0] - down.before, reach[1][0] - across.before))
            sums = _sums(op, activations, corner, (down, across), weights._replace(array=taps))
            op.program.write(sums, sink.sliced((0, y, x), sums.shape, (1, axes[0].stride, axes[1].stride, 1)))

    return op.output(Value.produced(node.outputs[0].shape, activations.dot.total, produce), activations.scale)
