import numpy as np
import pytest

from delegant import GraphBuilder
from movement_cases import COMMON, Fed, agree, ints, ones, refused, rounds
from oracle import invoke, ours


@pytest.mark.parametrize("type", ["FLOAT32", "INT32", "INT64"])
def test_shape_rank_and_zeros_like(type):
    for draw in rounds():
        x, index = draw.fed(draw.shape(0, 5), type), draw.index_type()
        agree("SHAPE", x, outputs=[(index, None)], out_type=index)
        agree("RANK", x, outputs=[("INT32", None)])
        agree("ZEROS_LIKE", x)


def test_a_shape_is_known_before_the_first_invoke_and_follows_a_resize():
    builder = GraphBuilder()
    sizes = builder.op("SHAPE", builder.input((-1, 3)), shape=(2,), dtype=np.int32, out_type="INT32")
    interpreter = ours(builder.to_bytes(builder.op("FILL", sizes, 1.0, dtype=np.float32)))
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 3]
    assert invoke(interpreter, np.zeros((5, 3), np.float32))[0].shape == (5, 3)


@pytest.mark.parametrize("type", [*COMMON, "FLOAT16", "BOOL", "STRING"])
def test_fill(type):
    for draw in rounds():
        sizes = draw.operand(draw.shape(empty=type != "STRING"), draw.index_type())
        # LiteRT cannot be fed a scalar string.
        agree("FILL", sizes, b"text" if type == "STRING" else draw.fed((), type), like=1)


@pytest.mark.parametrize("type", ["FLOAT32", "INT8", "UINT8", "INT32", "INT64", "BOOL"])
def test_one_hot(type):
    for draw in rounds():
        shape = draw.shape(0, 3)
        indices = draw.operand(draw.rng.integers(-1, 6, shape), draw.index_type())
        on, off = (Fed(draw.values((), type)) for _ in "ab")
        agree(
            "ONE_HOT",
            indices,
            draw.operand(draw.number(0, 5)),
            on,
            off,
            like=2,
            axis=draw.number(-1, len(shape)),
        )


@pytest.mark.parametrize("type", ["FLOAT32", "INT32", "INT64"])
def test_range(type):
    for draw in rounds(40):
        start, delta = draw.rng.uniform(-50, 50), draw.choice(-1, 1) * draw.rng.uniform(1, 4)
        limit = start + delta * draw.choice(0, 7, draw.rng.uniform(0, 300))
        agree("RANGE", *(draw.operand(value, type) for value in (start, limit, delta)))


def test_broadcast_args():
    for draw in rounds():
        shape, index = draw.shape(), draw.index_type()
        shapes = [[draw.choice(1, size) for size in shape[draw.axis(len(shape)) :]] for _ in "ab"]
        agree("BROADCAST_ARGS", *(draw.operand(sizes, index) for sizes in shapes))


@pytest.mark.parametrize("type", COMMON)
def test_diagonals(type):
    for draw in rounds():
        shape = draw.shape(2, 4)
        diagonal = draw.fed((*shape[:-2], min(shape[-2:])), type)
        agree("MATRIX_DIAG", diagonal)
        agree("MATRIX_SET_DIAG", draw.fed(shape, type), diagonal)


def test_what_does_not_fit_is_refused():
    refused("negative size", "FILL", ints([2, -1]), 0.0, like=1)
    refused("past the limit", "FILL", [2**30] * 3, 0.0, like=1)
    refused("rank 0", "FILL", [2], ones(2), like=1)
    refused("negative size", "ONE_HOT", ints([0]), -1, 1.0, 0.0, like=2)
    refused("out of range", "ONE_HOT", ints([0]), 2, 1.0, 0.0, like=2, axis=2)
    refused("do not lead", "RANGE", ints(0), 5, 0)
    refused("do not lead", "RANGE", ints(0), 5, -1)
    refused("do not lead", "RANGE", ones(), np.float32("nan"), 1.0)
    refused("never lead", "RANGE", ones(), np.float32("inf"), 1.0)
    refused("past the limit", "RANGE", ones(), 1e30, 1.0)
    refused("do not broadcast", "BROADCAST_ARGS", ints([2, 3]), [2])
    refused("scalar", "MATRIX_DIAG", ones())
    refused("must have shape", "MATRIX_SET_DIAG", ones(2, 3), ones(3))
