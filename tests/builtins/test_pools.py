import numpy as np
import pytest

from one_op import (
    ACTIVATIONS,
    FLOAT,
    QUANTIZED,
    Operand,
    agrees,
    draw,
    fixed,
    pick,
    plain,
    random_shape,
    refuses,
    run,
    seeded,
)

POOLS = [(op, type) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for type in ("FLOAT32", *QUANTIZED)]


@pytest.mark.parametrize(("op", "type"), [*POOLS, ("L2_POOL_2D", "FLOAT32")])
def test_pool(op, type):
    for rng in seeded():
        x, padding = (
            draw(rng, type, (pick(rng, 0, 1, 2, 2), *rng.integers(4, 10, 2), 3)),
            pick(rng, "SAME", "VALID"),
        )
        sizes = random_shape(rng, 2, 12 if padding == "SAME" else 4) + random_shape(rng, 2, 3)
        options = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), sizes, strict=True))
        agrees(op, [x], x, padding=padding, fused_activation_function=pick(rng, *ACTIVATIONS), **options)


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_nan(op):
    x = plain(np.reshape([np.nan, 1, 2, 3, np.nan, np.nan], (1, 1, 6, 1)))
    agrees(op, [x], FLOAT, filter_height=1, filter_width=2)


def test_a_huge_window_costs_only_what_it_covers():
    x = plain(np.arange(4).reshape(1, 2, 2, 1))
    result = run("AVERAGE_POOL_2D", [x], FLOAT, filter_height=2**31 - 1, filter_width=2**31 - 1)
    np.testing.assert_array_equal(result, np.full((1, 2, 2, 1), 1.5))


def test_an_empty_batch_costs_nothing():
    x = plain(np.empty((0, 2**30, 1, 1)))
    assert run("AVERAGE_POOL_2D", [x], FLOAT, filter_height=2**30, filter_width=1).shape == x.values.shape


def test_refusals():
    x, sizes = plain(np.ones((1, 2, 2, 1))), {"filter_height": 1, "filter_width": 1}
    refuses("positive", "MAX_POOL_2D", [x], FLOAT)
    refuses("rank 4", "MAX_POOL_2D", [plain([1])], FLOAT, **sizes)
    refuses("same type", "MAX_POOL_2D", [x], fixed("INT8", 1), **sizes)
    refuses("not supported", "L2_POOL_2D", [plain(x.values, "INT32")], Operand("INT32"), **sizes)
