"""Where a sliding window sits: convolutions and pools."""

from typing import NamedTuple

from delegant.model.graph import Node


class Axis(NamedTuple):
    """Along one axis, tap k of output o reads input `o * stride + k * dilation - before`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches past the input."""
        return max((self.outputs - 1) * self.stride + self.span - self.before - self.size, 0)


def slide(size: int, taps: int, stride: int, dilation: int, padding: str) -> Axis:
    if min(taps, stride, dilation) < 1:
        raise ValueError(f"window size {taps}, stride {stride} and dilation {dilation} must all be positive")
    span = (taps - 1) * dilation + 1
    outputs = (size + stride - (1 if padding == "SAME" else span)) // stride
    if outputs < 0:
        raise ValueError(f"a window that spans {span} does not fit an input of size {size}")
    return Axis(size, taps, stride, dilation, max((outputs - 1) * stride + span - size, 0) // 2, outputs)


def window(node: Node, sizes: tuple[int, ...], taps: tuple[int, ...]) -> tuple[Axis, ...]:
    """The axes (depth,) height and width of a window of `taps` over `sizes`, by the node's options.

    A transposed convolution is the same window seen from the other side: pass its output's sizes.
    """
    options = node.options
    return tuple(
        slide(size, count, options[f"stride_{a}"], options.get(f"dilation_{a}_factor", 1), options["padding"])
        for a, size, count in zip("dhw"[-len(sizes) :], sizes, taps, strict=True)
    )
