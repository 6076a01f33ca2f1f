"""Seeded random ops give LiteRT's streams, run after run."""

import numpy as np
import pytest

from delegant import GraphBuilder
from oracle import assert_agrees, assert_same, invoke, ours, theirs

SEEDS = [(1, 0), (0, 7), (-5, 2**40 + 3)]


def assert_same_stream(content, *feeds):
    mine, oracle = ours(content), theirs(content)
    for feed in feeds:
        assert_same(invoke(mine, *feed), invoke(oracle, *feed), 1e-6)


def filled(op, seed, seed2, shape=None):
    builder = GraphBuilder()
    sizes = builder.input((2,), np.int32) if shape is None else shape
    return builder.to_bytes(builder.op(op, sizes, dtype=np.float32, seed=seed, seed2=seed2))


@pytest.mark.parametrize("op", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
@pytest.mark.parametrize("seeds", SEEDS)
def test_filled(op, seeds):
    assert_same_stream(filled(op, *seeds, [3, 5]), [], [], [])
    assert_same_stream(filled(op, *seeds), *([np.int32(shape)] for shape in ([2, 3], [50, 10])))


def test_an_empty_shape_gives_an_empty_tensor():
    assert invoke(ours(filled("RANDOM_STANDARD_NORMAL", 1, 1)), np.int32([0, 4]))[0].shape == (0, 4)


def test_zero_seeds_give_a_new_stream_each_time():
    content = filled("RANDOM_UNIFORM", 0, 0, [16])
    assert invoke(ours(content))[0].tolist() != invoke(ours(content))[0].tolist()


def test_a_negative_size_is_refused():
    with pytest.raises(RuntimeError, match=r"RANDOM_UNIFORM.*negative"):
        invoke(ours(filled("RANDOM_UNIFORM", 1, 1)), np.int32([2, -3]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("seeds", SEEDS)
def test_multinomial(dtype, seeds):
    builder = GraphBuilder()
    inputs = builder.input((3, 6)), builder.input((), np.int32)
    output = builder.op("MULTINOMIAL", *inputs, dtype=dtype, seed=seeds[0], seed2=seeds[1])
    logits = np.random.default_rng(0).normal(size=(3, 6)).astype(np.float32)
    logits[1, :3], logits[2] = [np.nan, np.inf, -np.inf], -np.inf
    assert_same_stream(builder.to_bytes(output), *([logits, np.int32(count)] for count in (5, 40, 1)))


def bit_generator(algorithm, length, dtype):
    builder = GraphBuilder()
    outputs = builder.tensor((length,), np.uint64), builder.tensor((3, 5), dtype)
    options = {"algorithm": algorithm}
    builder.node("STABLEHLO_RNG_BIT_GENERATOR", [builder.input((length,), np.uint64)], outputs, options)
    return builder.to_bytes(*outputs)


@pytest.mark.parametrize(
    ("algorithm", "length"), [("THREEFRY", 2), ("PHILOX", 2), ("PHILOX", 3), ("DEFAULT", 3)]
)
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("counter", [5, 2**32 - 2, 2**64 - 2])
def test_bit_generator(algorithm, length, dtype, counter):
    state = np.array([0xFEDCBA9876543210, counter, 2**63 + 9][:length], np.uint64)
    assert_agrees(bit_generator(algorithm, length, dtype), state)


def test_a_state_of_another_algorithm_is_refused():
    with pytest.raises(RuntimeError, match="no state of the THREEFRY"):
        ours(bit_generator("THREEFRY", 3, np.int32)).allocate_tensors()
