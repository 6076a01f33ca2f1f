"""Where a sliding window sits: convolutions and pools."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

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

    def overlaps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that ever reads the input, with the outputs for which it does and what it reads."""
        first_tap = max(-(((self.outputs - 1) * self.stride - self.before) // self.dilation), 0)
        for tap in range(first_tap, min(self.taps, (self.size - 1 + self.before) // self.dilation + 1)):
            offset = tap * self.dilation - self.before
            start = max(-(offset // self.stride), 0)
            stop = min((self.size - 1 - offset) // self.stride + 1, self.outputs)
            if start < stop:
                reads = slice(
                    start * self.stride + offset, (stop - 1) * self.stride + offset + 1, self.stride
                )
                yield tap, slice(start, stop), reads

    def counts(self) -> np.ndarray:
        """For each output, how many of its taps fall inside the input."""
        counts = np.zeros(self.outputs, np.int32)
        for _, outputs, _ in self.overlaps():
            counts[outputs] += 1
        return counts


def slide(size: int, taps: int, stride: int, dilation: int, padding: str) -> Axis:
    if min(taps, stride, dilation) < 1:
        raise ValueError(f"window size {taps}, stride {stride} and dilation {dilation} must all be positive")
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"padding {padding} is neither SAME nor VALID")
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
