import numpy as np
import pytest

from movement_cases import COMMON, Fed, agree, ints, ones, refused, rounds, run


@pytest.mark.parametrize("type", [*COMMON, "FLOAT16", "BOOL", "UINT32"])
def test_select(type):
    for draw in rounds():
        shape = draw.shape(1, 5)
        condition = draw.fed(draw.choice(shape, shape[:1], ()), "BOOL")
        agree("SELECT", condition, draw.fed(shape, type), draw.fed(shape, type), like=1)
        shapes = [[draw.choice(1, size, size) for size in shape[draw.axis(len(shape)) :]] for _ in "abc"]
        agree("SELECT_V2", *map(draw.fed, shapes, ("BOOL", type, type)), like=1)


@pytest.mark.parametrize("type", ["BOOL", "FLOAT32", "INT64", "INT32", "INT8", "UINT8", "UINT32"])
def test_where(type):
    for draw in rounds():
        agree("WHERE", draw.operand(draw.values(draw.shape(), type), type), outputs=[("INT64", None)])


@pytest.mark.parametrize("type", COMMON)
def test_top_k(type):
    for draw in rounds():
        length, index = draw.number(1, 40), draw.choice("INT32", "INT16")
        x, k = draw.fed((*draw.shape(0, 2), length), type), draw.number(0, length)
        agree(
            "TOPK_V2",
            x,
            draw.operand(k, draw.choice("INT32", "INT16")),
            outputs=[(type, None), (index, None)],
        )


@pytest.mark.parametrize("type", COMMON)
def test_unique(type):
    for draw in rounds():
        x, index = draw.values(draw.seed * 3, type, special=type != "FLOAT32"), draw.index_type()
        agree("UNIQUE", Fed(x), outputs=[(type, None), (index, None)], idx_out_type=index)


def test_unique_keeps_nan_apart():
    """LiteRT's ordered map takes NaN to equal the smallest value so far."""
    x = np.float32([2, np.nan, 1, np.nan, 2])
    values, indices = run("UNIQUE", Fed(x), outputs=[("FLOAT32", None), ("INT32", None)])
    np.testing.assert_array_equal(values, x[:4])
    assert indices.tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("type", ["FLOAT32", "FLOAT64", "INT32", "INT64"])
def test_bucketize(type):
    for draw in rounds():
        boundaries = sorted([0.0, *draw.rng.integers(-2, 6, 3).tolist(), draw.rng.normal(), 2.0**31])
        agree("BUCKETIZE", draw.fed(draw.shape(0, 3), type), outputs=[("INT32", None)], boundaries=boundaries)


def test_what_does_not_fit_is_refused():
    pair = [("FLOAT32", None), ("INT32", None)]
    refused("does not fit", "SELECT", ones(3, dtype=bool), ones(2, 3), ones(2, 3), like=1)
    refused("BOOL", "SELECT", ones(3), ones(3), ones(3))
    refused("broadcast", "SELECT_V2", ones(3, dtype=bool), ones(2), ones(2), like=1)
    refused("not supported", "WHERE", ones(3, dtype=np.complex64), outputs=[("INT64", None)])
    refused("only 3 values", "TOPK_V2", ones(3), ints(4), outputs=pair)
    refused("cannot number", "TOPK_V2", ones(40_000), 1, outputs=[("FLOAT32", None), ("INT16", None)])
    refused("rank 1", "UNIQUE", ones(2, 2), outputs=pair)
    refused("sorted", "BUCKETIZE", ones(2), outputs=pair[1:], boundaries=[2.0, 1.0])
