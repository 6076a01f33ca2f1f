import numpy as np
import pytest

from one_op import (
    FLOAT,
    Operand,
    agrees,
    draw,
    every_value,
    fixed,
    pick,
    plain,
    random_shape,
    refuses,
    run,
    seeded,
)

OUTPUTS = [
    ("SOFTMAX", "FLOAT32", FLOAT),
    ("SOFTMAX", "FLOAT16", Operand("FLOAT16")),
    ("SOFTMAX", "UINT8", fixed("UINT8", 2**-8)),
    ("SOFTMAX", "INT8", fixed("INT8", 2**-8, -128)),
    ("SOFTMAX", "UINT8", fixed("INT16", 2**-16, -32768)),
    ("SOFTMAX", "INT8", fixed("INT16", 2**-16, -32768)),
    ("SOFTMAX", "INT16", fixed("INT16", 2**-15)),
    ("LOG_SOFTMAX", "FLOAT32", FLOAT),
    ("LOG_SOFTMAX", "UINT8", fixed("UINT8", 1 / 16, 255)),
    ("LOG_SOFTMAX", "INT8", fixed("INT8", 1 / 16, 127)),
    ("L2_NORMALIZATION", "FLOAT32", FLOAT),
    ("L2_NORMALIZATION", "UINT8", fixed("UINT8", 2**-7, 128)),
    ("L2_NORMALIZATION", "INT8", fixed("INT8", 2**-7)),
]


@pytest.mark.parametrize(("op", "type", "output"), OUTPUTS, ids=lambda value: getattr(value, "type", value))
def test_rows(op, type, output):
    for rng in seeded(12):
        x = draw(rng, type, (pick(rng, 0, 1, 2, 2), 40, pick(rng, 1, 2, 10, 200)), pick(rng, 1, 8, 30, 200))
        agrees(op, [x], output, **({"beta": pick(rng, 1.0, 0.3, 2.0)} if op == "SOFTMAX" else {}))


@pytest.mark.parametrize("op", ["SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"])
def test_nan_infinity_and_zeros(op):
    agrees(op, [plain([[np.nan, 1], [np.inf, 1], [-np.inf, 1], [0, 0], [1e-9, 0], [300, -300]])], FLOAT)


def test_a_long_flat_row_is_all_zero_probability():
    """LiteRT aborts on a sum this large."""
    x = fixed("INT8", 0.1)._replace(values=np.zeros(5000, np.int8))
    assert (run("SOFTMAX", [x], fixed("INT8", 2**-8, -128)) == -128).all()


def test_local_response_normalization():
    for rng in seeded():
        x = draw(rng, "FLOAT32", random_shape(rng, 4, 7))
        options = {
            "radius": pick(rng, 0, 1, 3, 20),
            "bias": 1.5,
            "alpha": 0.3,
            "beta": pick(rng, 0.5, 0.75, 1),
        }
        agrees("LOCAL_RESPONSE_NORMALIZATION", [x], FLOAT, "BUILTIN_WITHOUT_DEFAULT_DELEGATES", **options)


def test_refusals():
    x = every_value(fixed("INT8", 0.1))
    refuses("rank 1", "SOFTMAX", [plain(1)], FLOAT)
    refuses("beta", "SOFTMAX", [x], fixed("INT8", 2**-8, -128), beta=-1.0)
    refuses("radius", "LOCAL_RESPONSE_NORMALIZATION", [plain([[[[1]]]])], FLOAT, radius=-1)
    for op in ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"):
        refuses("must have scale", op, [x], x)
