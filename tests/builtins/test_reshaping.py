import numpy as np
import pytest

from movement_cases import COMMON, HALVES, Fed, agree, ints, ones, refused, rounds, run

EVERY = [*COMMON, *HALVES, "BOOL", "UINT32", "STRING"]


@pytest.mark.parametrize("type", [*EVERY, "COMPLEX64"])
def test_reshape_squeeze_and_expand_dims(type):
    for draw in rounds():
        x = draw.fed(shape := draw.shape(empty=type != "STRING"), type)
        target = draw.rng.permutation([*shape, 1]).tolist()
        target[draw.axis(len(target))] = -1
        agree("RESHAPE", x, draw.operand(target))
        agree("RESHAPE", x, new_shape=target)
        agree("SQUEEZE", x)
        agree("SQUEEZE", x, squeeze_dims=[i - len(shape) for i, size in enumerate(shape) if size == 1][:1])
        agree("EXPAND_DIMS", x, draw.operand(draw.axis(len(shape) + 1), draw.index_type()))


def test_reshape_reads_the_old_spelling_of_a_scalar():
    agree("RESHAPE", ones(1, 1), new_shape=[0])


@pytest.mark.parametrize("type", [*COMMON, *HALVES, "BOOL"])
def test_transpose_reverse_and_broadcast(type):
    for draw in rounds():
        x = draw.fed(shape := draw.shape(1, 6), type)
        rank = len(shape)
        agree("TRANSPOSE", x, draw.operand(draw.rng.permutation(rank) - draw.choice(0, rank)))
        first = draw.number(0, rank - 1)
        agree("REVERSE_V2", x, draw.operand(range(first - rank, draw.number(first + 1, rank) - rank)))
        target = [draw.number(1, 3), *(draw.number(1, 3) if size == 1 else size for size in shape)]
        agree("BROADCAST_TO", x, draw.operand(target, draw.index_type()), version=2)


def test_reverse_takes_axes_that_are_not_neighbours():
    x = np.arange(8, dtype=np.int32).reshape(2, 2, 2)
    np.testing.assert_array_equal(run("REVERSE_V2", Fed(x), [0, 2])[0], x[::-1, :, ::-1])


@pytest.mark.parametrize("type", EVERY)
def test_tile(type):
    for draw in rounds():
        x = draw.fed(shape := draw.shape(empty=type != "STRING"), type)
        agree("TILE", x, draw.operand([draw.number(type == "STRING", 3) for _ in shape], draw.index_type()))


@pytest.mark.parametrize("type", ["FLOAT32", "UINT8", "INT16", "INT32", "INT64"])
def test_reverse_sequence(type):
    for draw in rounds():
        shape = draw.shape(2, 5, empty=False)
        batch, time = draw.rng.permutation(len(shape))[:2].tolist()
        lengths = draw.operand(draw.rng.integers(shape[time] + 1, size=shape[batch]), draw.index_type())
        agree("REVERSE_SEQUENCE", draw.fed(shape, type), lengths, batch_dim=batch, seq_dim=time)


@pytest.mark.parametrize("source", ["INT8", "UINT16", "FLOAT32", "INT64"])
@pytest.mark.parametrize("target", ["UINT8", "INT16", "UINT32", "UINT64"])
def test_bitcast(source, target):
    ratio = np.dtype(target.lower()).itemsize // np.dtype(source.lower()).itemsize
    for draw in rounds(4):
        shape = draw.shape(0, 3) + (ratio,) * (ratio > 1)
        agree("BITCAST", draw.fed(shape, source), outputs=[(target, None)])


def test_what_does_not_fit_is_refused():
    refused("cannot take the shape", "RESHAPE", ones(2, 3), [4, -1])
    refused("cannot take the shape", "RESHAPE", ones(2, 3), ints([-1, -1]))
    refused("cannot take the shape", "RESHAPE", ones(2, 3), [-2, -3])
    refused("same type", "RESHAPE", ones(2), [2], outputs=[("INT32", None)])
    refused("size 1", "SQUEEZE", ones(2, 1), squeeze_dims=[0])
    refused("out of range", "EXPAND_DIMS", ones(2), 2)
    refused("not a permutation", "TRANSPOSE", ones(2, 3), [1, 1])
    refused("must have shape", "TRANSPOSE", ones(2, 3), [0])
    refused("out of range", "REVERSE_V2", ones(2, 3), ints([2]))
    refused("twice", "REVERSE_V2", ones(2, 3), [1, -1])
    refused("negative", "TILE", ones(2), [-1])
    refused("past the limit", "TILE", ones(2, 2), [2**30, 2**30])
    refused("cannot be broadcast", "BROADCAST_TO", ones(2, 3), [2, 1], version=2)
    refused("last size", "BITCAST", ones(3, dtype=np.int8), outputs=[("INT32", None)])
    refused("not supported", "BITCAST", Fed(np.array([b"a"], object)), outputs=[("INT64", None)])
    refused("out of range", "REVERSE_SEQUENCE", ones(2, 3), ints([1, 4]), seq_dim=1)
    refused("different axes", "REVERSE_SEQUENCE", ones(2, 3), ints([1, 1]))
