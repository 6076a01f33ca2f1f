"""Which elements the slicing, padding, gathering and reordering operators name.

Each function reads its operands from the node's constants, and raises `DependsOnData` if one is not constant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delegant.model.graph import Node
from delegant.model.types import Shape


class Span(NamedTuple):
    """`length` positions along one axis, all of them inside it."""

    start: int
    step: int
    length: int

    def as_slice(self) -> slice:
        if not self.length:
            return slice(0)
        stop = self.start + self.step * self.length
        return slice(self.start, stop if stop >= 0 else None, self.step)


def normalized_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def slice_spans(node: Node, *operands: np.ndarray) -> list[Span]:
    """What a SLICE or STRIDED_SLICE takes from each input axis. `operands` replace inputs 1 and up."""
    return _sliced(node, operands or [tensor.value for tensor in node.inputs[1:]])[0]


def sliced_shape(node: Node) -> Shape:
    """The output shape of a SLICE or STRIDED_SLICE, which is often known when the position is not."""
    first, second, *strides = node.inputs[1:]
    if node.op == "SLICE":
        is_movable = first.data is None and -1 not in second.value
        return _sliced(node, [np.zeros_like(second.value) if is_movable else first.value, second.value])[1]
    steps, options = strides[0].value, node.options
    ignore_end = options["ellipsis_mask"] | options["new_axis_mask"] | options["shrink_axis_mask"]
    ignore_begin = ignore_end | options["begin_mask"] | (~options["end_mask"] if options["offset"] else 0)
    edge, entries = np.where(steps > 0, 0, -1), (1 << len(steps)) - 1
    begin = edge if first.data is None and not entries & ~ignore_begin else first.value
    end = edge if second.data is None and not entries & ~(ignore_end | options["end_mask"]) else second.value
    return _sliced(node, [begin, end, steps])[1]


def _sliced(node: Node, operands: Sequence[np.ndarray]) -> tuple[list[Span], Shape]:
    if node.op != "SLICE":
        return _strided(node, *(operand.tolist() for operand in operands))
    begins, lengths = (operand.tolist() for operand in operands)
    spans = [
        _within(size, Span(begin, 1, size - begin if length == -1 else length))
        for size, begin, length in zip(node.inputs[0].shape, begins, lengths, strict=True)
    ]
    return spans, tuple(span.length for span in spans)


def _within(size: int, span: Span) -> Span:
    start, step, length = span
    ends = (start, start + step * (length - 1))
    if not (0 <= min(ends) <= max(ends) < size if length > 0 else length == 0 and -1 <= start <= size):
        raise ValueError(f"a slice of {length} from index {start} is out of range for size {size}")
    return span


def _strided(node: Node, begins: list[int], ends: list[int], steps: list[int]) -> tuple[list[Span], Shape]:
    def marked(mask: str) -> set[int]:
        return {entry for entry in range(len(steps)) if node.options[f"{mask}_mask"] >> entry & 1}

    ellipses, shrunk, open_begins, open_ends = map(marked, ("ellipsis", "shrink_axis", "begin", "end"))
    new_axes = marked("new_axis") - ellipses
    if len(ellipses) > 1:
        raise ValueError("a slice may have only one ellipsis")
    sizes = node.inputs[0].shape
    spans: list[Span] = []
    shape: list[int] = []

    def take_whole(count: int) -> None:
        whole = sizes[len(spans) : len(spans) + max(count, 0)]
        spans.extend(Span(0, 1, size) for size in whole)
        shape.extend(whole)

    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            take_whole(len(sizes) - (len(steps) - len(new_axes) - 1))
        elif entry in new_axes:
            shape.append(1)
        elif len(spans) < len(sizes):  # LiteRT ignores entries past the last axis.
            if step == 0:
                raise ValueError("a stride may not be 0")
            size = sizes[len(spans)]
            bounds = (None if entry in open_begins else begin, None if entry in open_ends else end)
            taken = range(size)[bounds[0] : bounds[1] : step]
            if entry in shrunk:
                index = taken.start if entry in open_begins else begin + size * (begin < 0)
                spans.append(_within(size, Span(index, 1, 1)))
                continue
            length = len(range(0, end, step) if node.options["offset"] and entry not in open_ends else taken)
            spans.append(_within(size, Span(taken.start, step, length)))
            shape.append(length)
    take_whole(len(sizes))
    return spans, tuple(shape)


def pad_widths(node: Node) -> list[tuple[int, int]]:
    """How much a PAD, PADV2 or MIRROR_PAD adds before and after each axis."""
    widths = [(int(before), int(after)) for before, after in node.inputs[1].value.tolist()]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"the paddings {widths} may not be negative")
    return widths


def stored_zero(node: Node) -> int:
    """What a PAD or SPACE_TO_BATCH_ND fills with. LiteRT heeds the zero point of narrow integers alone."""
    output = node.outputs[0]
    if not (output.quantization and output.quantization.is_per_tensor):
        return 0
    zero = output.quantization.zero_point if output.type in ("UINT8", "INT8", "INT16") else 0
    if zero and not np.iinfo(output.dtype).min <= zero <= np.iinfo(output.dtype).max:
        raise ValueError(f"the zero point {zero} is out of range for {output}")
    return zero


def permutation(node: Node) -> list[int]:
    """For each output axis of a TRANSPOSE, the input axis that it comes from."""
    rank = node.inputs[0].rank
    axes = [normalized_axis(axis, rank) for axis in node.inputs[1].value.tolist()]
    if sorted(axes) != list(range(rank)):
        raise ValueError(f"{axes} is not a permutation of {rank} axes")
    return axes


def split_axis(node: Node) -> int:
    """The axis along which a SPLIT, SPLIT_V or UNPACK cuts. Its outputs' shapes tell where."""
    if node.op == "UNPACK":
        return normalized_axis(node.options["axis"], node.inputs[0].rank)
    axis, source = node.inputs if node.op == "SPLIT" else (node.inputs[2], node.inputs[0])
    return normalized_axis(axis.value.item(), source.rank)


def gather_axes(node: Node) -> tuple[int, int]:
    """A GATHER's axis, and how many leading axes its table and its indices share."""
    table, indices = node.inputs
    axis, batch_dims = normalized_axis(node.options["axis"], table.rank), node.options["batch_dims"]
    shared = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not 0 <= shared <= min(axis, indices.rank) or table.shape[:shared] != indices.shape[:shared]:
        raise ValueError(f"{table} and {indices} do not share {batch_dims} batch axes before axis {axis}")
    return axis, shared
