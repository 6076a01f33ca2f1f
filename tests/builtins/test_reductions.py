import numpy as np
import pytest

from one_op import (
    FLOAT,
    QUANTIZED,
    Operand,
    agrees,
    constant,
    draw,
    every_value,
    fixed,
    pick,
    plain,
    random_shape,
    refuses,
    seeded,
    spanning,
)

PLAIN = ["FLOAT32", "INT32", "INT64"]
REDUCTIONS = [
    *((op, type) for op in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN") for type in PLAIN + QUANTIZED),
    *(("REDUCE_PROD", type) for type in (*PLAIN, "INT8", "INT16")),
    ("SUM", "BOOL"),
    ("REDUCE_ANY", "BOOL"),
    ("REDUCE_ALL", "BOOL"),
]


@pytest.mark.parametrize(("op", "type"), REDUCTIONS)
def test_reduction(op, type):
    for rng in seeded():
        x = draw(rng, type, random_shape(rng, largest=2 if op == "REDUCE_PROD" else 7), 3)
        listed = rng.integers(-x.values.ndim, x.values.ndim, rng.integers(1, 4))
        output = x if op in ("REDUCE_MAX", "REDUCE_MIN") else spanning(rng, type)
        agrees(
            op, [x, plain(listed, "INT32", pick(rng, True, False))], output, keep_dims=pick(rng, True, False)
        )


@pytest.mark.parametrize("op", ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
def test_empty_scalar_and_nan(op):
    for axis in (0, 1):
        agrees(op, [plain(np.zeros((0, 3))), constant([axis])], FLOAT)
        agrees(op, [plain([[np.nan, 1], [2, 3]]), constant(axis)], FLOAT)
    agrees(op, [plain(2), constant([0])], FLOAT)
    agrees(op, [plain([1, 2]), plain([], "INT32")], FLOAT)


@pytest.mark.parametrize("op", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize("type", ["FLOAT32", "INT32", "UINT8", "INT8", "BOOL"])
def test_the_first_extreme_wins(op, type):
    for rng in seeded(4):
        x, index_type = plain(rng.integers(0, 3, random_shape(rng)), type), pick(rng, "INT32", "INT64")
        axis = plain(
            [rng.integers(-x.values.ndim, x.values.ndim)], pick(rng, "INT32", "INT64"), pick(rng, True, False)
        )
        agrees(op, [x, axis], Operand(index_type), output_type=index_type)


@pytest.mark.parametrize("op", ["ARG_MAX", "ARG_MIN"])
def test_nan_is_never_the_extreme(op):
    """Along the last axis, LiteRT's answer depends on where the NaN falls among its vector lanes."""
    x = plain([[np.nan, 1, np.nan, 1], [1, np.nan, np.nan, 2], [2, 2, np.nan, np.nan], [0, 0, np.nan, 0]])
    agrees(op, [x, constant([0])], Operand("INT32"), output_type="INT32")


def test_the_maximum_of_minus_infinity():
    agrees(
        "REDUCE_MAX", [plain([[-np.inf] * 2] * 2), constant([1])], FLOAT, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    )


@pytest.mark.parametrize("type", PLAIN)
def test_cumsum(type):
    for rng in seeded():
        x = draw(rng, type, random_shape(rng))
        axis = plain(rng.integers(-x.values.ndim, x.values.ndim), "INT32", pick(rng, True, False))
        agrees("CUMSUM", [x, axis], x, exclusive=pick(rng, True, False), reverse=pick(rng, True, False))


def test_refusals():
    x = plain([[1, 2]])
    for op, output in [("SUM", FLOAT), ("ARG_MAX", Operand("INT32")), ("CUMSUM", FLOAT)]:
        for is_constant in (True, False):
            refuses("axis 2 is out of range", op, [x, plain([2], "INT32", is_constant)], output)
    refuses("INT32", "MEAN", [x, constant([0], "FLOAT32")], FLOAT)
    refuses("one axis", "ARG_MIN", [x, constant([0, 1])], Operand("INT32"))
    refuses("empty", "ARG_MIN", [plain([]), constant([0])], Operand("INT32"))
    refuses("quantized as", "REDUCE_MAX", [every_value(fixed("INT8", 1)), constant([0])], fixed("INT8", 2))
