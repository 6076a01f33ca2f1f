import numpy as np
import pytest

from delegant import GraphBuilder
from delegant.conventions.indexing import Span, slice_spans, sliced_shape
from movement_cases import COMMON, HALVES, Fed, agree, ints, ones, refused, rounds, run

EVERY = [*COMMON, *HALVES, "BOOL", "UINT32", "STRING"]


@pytest.mark.parametrize("type", EVERY)
def test_slice(type):
    for draw in rounds():
        shape, index = draw.shape(1, 6, empty=type != "STRING"), draw.index_type()
        begin = [draw.number(0, size // 2) for size in shape]
        lengths = [draw.choice(-1, draw.number(0, size - at)) for size, at in zip(shape, begin, strict=True)]
        agree("SLICE", draw.fed(shape, type), draw.operand(begin, index), draw.operand(lengths, index))


def strided_entries(draw, shape):
    """Operands and masks for a random NumPy-style index."""
    axes = list(shape[: draw.number(1, len(shape))])
    entries = [(size, draw.choice("", "", "shrink_axis" if size else "")) for size in axes]
    if len(axes) == len(shape) and draw.choice(False, True):
        at = draw.number(0, len(axes) - 1)
        entries[at : draw.number(at + 1, len(axes))] = [(0, "ellipsis")]
    elif draw.choice(False, True):
        entries.insert(draw.number(0, len(entries)), (0, "new_axis"))
    masks = {"begin_mask": draw.number(0, 2 ** len(entries) - 1), "end_mask": draw.number(0, 63)}
    rows = []
    for bit, (size, kind) in enumerate(entries):
        if kind:
            masks[f"{kind}_mask"] = masks.get(f"{kind}_mask", 0) | 1 << bit
        if kind == "shrink_axis":
            rows.append((draw.axis(size), 0, 1))
        else:
            step = draw.choice(1, 1, 2, 3, -1, -2)
            rows.append((draw.number(-6, 6), draw.number(-6, 6), step))
    return [draw.operand(column) for column in zip(*rows, strict=True)], masks


@pytest.mark.parametrize("type", EVERY)
def test_strided_slice(type):
    for draw in rounds(200 if type == "FLOAT32" else 12):
        shape = draw.shape(1, 5, empty=type != "STRING")
        operands, masks = strided_entries(draw, shape)
        agree("STRIDED_SLICE", draw.fed(shape, type), *operands, **masks)


@pytest.mark.parametrize(("begin", "length", "step"), [(1, 4, 1), (2, 5, 2), (-2, -4, -1), (0, 0, 1)])
def test_strided_slice_with_an_offset(begin, length, step):
    agree("STRIDED_SLICE", ints(range(8)), ints([begin]), [length], [step], offset=True)


def test_an_ellipsis_may_stand_for_no_axis():
    """As in NumPy and TensorFlow. LiteRT spends an axis on it, and drops the last entry."""
    assert run("STRIDED_SLICE", ints(range(5)), [0, 1], [0, 3], [1, 1], ellipsis_mask=1)[0].tolist() == [1, 2]


def test_a_slice_at_a_computed_position_has_a_known_shape():
    builder = GraphBuilder()
    x, at = builder.input((4, 5)), builder.input((2,), np.int32)
    builder.op("SLICE", x, at, [2, 3])
    builder.op("STRIDED_SLICE", x, at, at, [1, 1], begin_mask=1, end_mask=1, shrink_axis_mask=2)
    assert [sliced_shape(node) for node in builder.graph().nodes] == [(2, 3), (4,)]


def test_spans_name_each_input_axis():
    builder = GraphBuilder()
    x = builder.input((4, 5, 6))
    builder.op("STRIDED_SLICE", x, [0, -1, 9], [0, 0, 0], [1, 1, -2], new_axis_mask=1, shrink_axis_mask=2)
    assert slice_spans(builder.graph().nodes[0]) == [Span(3, 1, 1), Span(4, -2, 2), Span(0, 1, 6)]


@pytest.mark.parametrize("type", [*COMMON, "FLOAT16", "BOOL"])
def test_dynamic_update_slice(type):
    for draw in rounds():
        shape = draw.shape(1, 5)
        update = draw.values([draw.number(min(size, 1), size) for size in shape], type)
        starts = draw.operand([draw.number(-2, 6) for _ in shape], draw.index_type())
        agree("DYNAMIC_UPDATE_SLICE", draw.fed(shape, type), Fed(update), starts)


def test_a_scalar_is_updated_whole():
    assert run("DYNAMIC_UPDATE_SLICE", ones(), np.float32(7), np.int32([]))[0] == 7


def test_what_does_not_fit_is_refused():
    refused("out of range", "SLICE", ones(4), ints([3]), [2])
    refused("out of range", "SLICE", ones(4), [-1], [1])
    refused("out of range", "SLICE", ones(4), [5], [-1])
    refused("out of range", "SLICE", ones(4), [0], [-2])
    refused("must have shape", "SLICE", ones(4, 4), [0], [1])
    refused("stride", "STRIDED_SLICE", ones(4), [0], [4], [0])
    refused("out of range", "STRIDED_SLICE", ones(4), ints([4]), [5], [1], shrink_axis_mask=1)
    refused("out of range", "STRIDED_SLICE", ones(4), [-5], [0], [1], shrink_axis_mask=1)
    refused("out of range", "STRIDED_SLICE", ones(4), ints([3]), [2], [1], offset=True)
    refused("one ellipsis", "STRIDED_SLICE", ones(4, 4), [0, 0], [0, 0], [1, 1], ellipsis_mask=3)
    refused("INT32", "STRIDED_SLICE", ones(4), [0.0], [4], [1])
    refused("does not fit", "DYNAMIC_UPDATE_SLICE", ones(2), ones(3), [0])
