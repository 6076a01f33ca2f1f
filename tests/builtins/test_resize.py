import numpy as np
import pytest

from one_op import (
    FLOAT,
    QUANTIZED,
    agrees,
    constant,
    draw,
    pick,
    plain,
    random_shape,
    refuses,
    seeded,
)


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("type", ["FLOAT32", *QUANTIZED])
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
def test_resize(op, type, options):
    for rng in seeded(6):
        x = draw(rng, type, (2, *random_shape(rng, 2, 12), 3))
        agrees(op, [x, plain(random_shape(rng, 2, 30), "INT32", pick(rng, True, False))], x, **options)


def test_nearest_neighbor_with_both_options():
    x = draw(np.random.default_rng(0), "FLOAT32", (1, 5, 4, 1))
    agrees("RESIZE_NEAREST_NEIGHBOR", [x, constant([7, 3])], x, align_corners=True, half_pixel_centers=True)


def test_refusals():
    x = plain(np.ones((1, 2, 2, 1)))
    refuses("positive", "RESIZE_BILINEAR", [x, plain([0, 3], "INT32")], FLOAT)
    refuses("height and a width", "RESIZE_BILINEAR", [x, constant([3])], FLOAT)
    refuses("no pixels", "RESIZE_BILINEAR", [plain(np.ones((1, 0, 2, 1))), constant([3, 3])], FLOAT)
    refuses("limit", "RESIZE_NEAREST_NEIGHBOR", [x, constant([2**30, 2**30])], FLOAT)
    refuses(
        "exclude",
        "RESIZE_BILINEAR",
        [x, constant([3, 3])],
        FLOAT,
        align_corners=True,
        half_pixel_centers=True,
    )
