import numpy as np
import pytest

from delegant import GraphBuilder
from movement_cases import COMMON, HALVES, Fed, agree, ints, ones, refused, rounds
from oracle import assert_agrees


@pytest.mark.parametrize("type", [*COMMON, *HALVES, "BOOL", "STRING"])
def test_gather(type):
    for draw in rounds(24):
        shape = draw.shape(1, 1 if type == "STRING" else 5, empty=False)
        axis = draw.number(0, len(shape) - 1)
        shared, own = draw.number(0, axis), draw.shape(0, 2, empty=type != "STRING")
        positions = draw.rng.integers(shape[axis], size=shape[:shared] + own)
        indices = draw.operand(positions, draw.choice("INT16", "INT32", "INT64"))
        batch_dims = draw.choice(shared, -len(own) or shared)
        agree(
            "GATHER",
            draw.fed(shape, type),
            indices,
            axis=draw.choice(axis, axis - len(shape)),
            batch_dims=batch_dims,
        )


def test_gather_from_a_table_of_int4():
    builder = GraphBuilder()
    table = builder.constant(np.arange(-8, 8).reshape(4, 4), "INT4", (0.5, 0))
    rows = builder.op("GATHER", table, builder.input((3,), np.int32), version=7)
    content = builder.to_bytes(builder.op("DEQUANTIZE", rows, dtype=np.float32))
    assert_agrees(content, np.int32([3, 0, 3]))


@pytest.mark.parametrize("type", [*COMMON, *HALVES, "BOOL", "STRING"])
def test_gather_nd(type):
    for draw in rounds():
        shape = draw.shape(empty=False)
        depth = draw.number(1, len(shape))
        positions = draw.rng.integers(shape[:depth], size=(*draw.shape(0, 2, empty=type != "STRING"), depth))
        agree(
            "GATHER_ND",
            draw.fed(shape, type),
            draw.operand(positions, draw.choice("INT16", "INT32", "INT64")),
        )


@pytest.mark.parametrize("type", ["FLOAT32", "INT8", "UINT8", "INT32", "INT64", "BOOL"])
def test_scatter_nd(type):
    for draw in rounds():
        shape, batch = draw.shape(empty=False), draw.shape(1, 2)
        depth = draw.number(1, len(shape))
        indices = draw.operand(draw.rng.integers(shape[:depth], size=(*batch, depth)))
        agree("SCATTER_ND", indices, draw.fed(batch + shape[depth:], type), draw.operand(shape), like=1)


@pytest.mark.parametrize("type", ["FLOAT32", "INT8", "UINT8", "INT32", "INT64"])
def test_sparse_to_dense(type):
    for draw in rounds(24):
        shape, count, index = draw.shape(empty=False), draw.number(1, 6), draw.index_type()
        positions = draw.rng.integers(shape, size=(count, len(shape)))
        if len(shape) == 1:
            positions = draw.choice(positions, positions[:, 0], positions[0, 0] if count == 1 else positions)
        values, default = Fed(draw.values(draw.choice((), (count,)), type)), Fed(draw.values((), type))
        agree(
            "SPARSE_TO_DENSE",
            draw.operand(positions, index),
            draw.operand(shape, index),
            values,
            default,
            like=2,
        )


@pytest.mark.parametrize("type", ["FLOAT32", "INT32"])
def test_segment_sum(type):
    for draw in rounds():
        shape = draw.shape()
        ids = draw.rng.integers(2, size=shape[0]).cumsum()
        agree("SEGMENT_SUM", draw.fed(shape, type), draw.operand(ids - ids[:1]))


@pytest.mark.parametrize("type", ["FLOAT32", "INT32"])
@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
def test_unsorted_segments(kind, type):
    for draw in rounds():
        shape, count = draw.shape(), draw.number(1, 5)
        ids = draw.rng.integers(-1, count, shape[: draw.number(0, len(shape))])
        agree(f"UNSORTED_SEGMENT_{kind}", draw.fed(shape, type), draw.operand(ids), draw.operand(count))


@pytest.mark.parametrize("operand", [np.int32, ints])
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_refused(index, operand):
    problem = f"index {index} is out of range for size 3"
    refused(problem, "GATHER", ones(3), operand([0, index]))
    refused(problem, "GATHER", ones(1, 3), operand([[index]]), axis=1, batch_dims=1)
    refused(problem, "GATHER_ND", ones(9, 3), operand([[0, index]]))
    refused(problem, "SCATTER_ND", operand([[0, index]]), ones(1), [9, 3], like=1)
    refused(problem, "SPARSE_TO_DENSE", operand([[0, index]]), [9, 3], ones(1), 0.0, like=2)


def test_what_does_not_fit_is_refused():
    refused("batch axes", "GATHER", ones(2, 3), ints([[0]]), axis=1, batch_dims=1)
    refused("out of range", "GATHER", ones(2), ints([0]), axis=1)
    refused("INT32", "GATHER", ones(2), ones(1))
    refused("cannot index", "GATHER_ND", ones(2), ints([0, 0]))
    refused("must have shape", "SCATTER_ND", ints([[0]]), ones(2), [3], like=1)
    refused("for each index", "SPARSE_TO_DENSE", ints([0, 1]), [3], ones(3), 0.0, like=2)
    refused("without gaps", "SEGMENT_SUM", ones(2), ints([0, 2]))
    refused("without gaps", "SEGMENT_SUM", ones(2), ints([-1, 0]))
    refused("index 2 is out of range", "UNSORTED_SEGMENT_SUM", ones(2), ints([0, 2]), 2)
    refused("must begin with", "UNSORTED_SEGMENT_MAX", ones(2), ints([0]), 2)
    refused("not supported", "UNSORTED_SEGMENT_MIN", ones(1, dtype=np.int8), ints([0]), 2)
