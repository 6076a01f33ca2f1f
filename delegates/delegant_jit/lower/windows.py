"""Sliding windows as overlapping views of a buffer with a border."""

import math
from collections.abc import Sequence

from delegant import Shape
from delegant.conventions.windows import Axis
from delegant_jit.fuse.program import Program, Storage
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, load
from delegant_jit.ir.views import BYTES, Pads, View


def trimmed(axis: Axis) -> tuple[Axis, slice]:
    """The axis without the taps that only ever see padding, and which taps are left."""
    first = -(-max(axis.before - (axis.outputs - 1) * axis.stride, 0) // axis.dilation)
    stop = min(axis.taps, (axis.size - 1 + axis.before) // axis.dilation + 1)
    if first >= stop or axis.before < first * axis.dilation:
        return axis, slice(None)
    return axis._replace(taps=stop - first, before=axis.before - first * axis.dilation), slice(first, stop)


def pads_of(axes: Sequence[Axis]) -> Pads:
    return ((0, 0), *((axis.before, axis.after) for axis in axes), (0, 0))


def refuse_border(axes: Sequence[Axis]) -> str | None:
    padded = math.prod(axis.before + axis.size + axis.after for axis in (trimmed(a)[0] for a in axes))
    return "its padding dwarfs its input" if padded > 4096 + 16 * math.prod(a.size for a in axes) else None


def output_shape(source: Shape, axes: Sequence[Axis]) -> Shape:
    return (source[0], *(axis.outputs for axis in axes), source[-1])


def windows(corner: View, axes: Sequence[Axis]) -> View:
    """Strides for [batch, *outputs, channel, *taps], from a view of the padded [batch, *sizes, channel]."""
    batch, *spatial, channel = corner.strides
    outputs = [stride * axis.stride * (axis.outputs > 1) for stride, axis in zip(spatial, axes, strict=True)]
    taps = [stride * axis.dilation * (axis.taps > 1) for stride, axis in zip(spatial, axes, strict=True)]
    return corner.with_strides((batch, *outputs, channel, *taps))


def windowed(program: Program, value: Value, axes: Sequence[Axis], fill: float, storage: Storage) -> Expr:
    """The value's elements over `windows`. It goes into `storage` unless it is already stored suitably."""
    pads = pads_of(axes)
    dtype, by = program.storage_with(value, pads, fill) or storage
    # Pixels that lie a large power of two apart would all compete for the same few cache sets.
    line = 64 // BYTES[dtype]
    gap = line * (value.shape[-1] % (4 * line) == 0 and min(axis.outputs for axis in axes) > 1)
    return load(windows(program.stored(value, (dtype, by), pads, fill, gap), axes)).shift(value.dtype, -by)
