import math

import numpy as np
import pytest

from delegant_builtins.arithmetic.curves import erfc
from one_op import (
    FLOAT,
    QUANTIZED,
    Operand,
    agrees,
    draw,
    every_value,
    fixed,
    limits,
    pick,
    plain,
    refuses,
    seeded,
    spanning,
)

QUANTIZED_TYPES = {
    **dict.fromkeys(["RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "GELU"], QUANTIZED),
    **dict.fromkeys(["RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"], ("UINT8", "INT8")),
    "ELU": ["INT8"],
}


def settings(rng, op):
    return {
        "LEAKY_RELU": {"alpha": pick(rng, 0.0, 0.1, 0.5, 1.7, -0.3)},
        "GELU": {"approximate": pick(rng, True, False)},
        "ELU": {"resolver": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"},
    }.get(op, {})


@pytest.mark.parametrize("op", QUANTIZED_TYPES)
def test_floats(op):
    for rng in seeded(4):
        x = draw(rng, "FLOAT32", pick(rng, (), (0, 3), (4, 50), (200,)), pick(rng, 2, 30))
        agrees(op, [x], FLOAT, **settings(rng, op))
        agrees(op, [plain([np.nan, -100, 100, 0, -0.0])], FLOAT, **settings(rng, op))


@pytest.mark.parametrize(
    ("op", "type"),
    [("GELU", "FLOAT16"), *((op, t) for op in ("TANH", "LOGISTIC") for t in ("FLOAT16", "BFLOAT16"))],
)
def test_half_floats(op, type):
    agrees(op, [draw(np.random.default_rng(0), type, (100,))], Operand(type))


@pytest.mark.parametrize(("op", "type"), [(op, t) for op, types in QUANTIZED_TYPES.items() for t in types])
def test_every_quantized_value(op, type):
    for rng in seeded(6):
        span = pick(rng, 2, 8, 16, 32, 100)
        output = spanning(rng, type, span)
        if op in ("LOGISTIC", "TANH") and type == "INT16":
            output = fixed(type, 2**-15)
        elif op == "LOGISTIC":
            output = fixed(type, 2**-8, limits(type)[0])
        agrees(op, [every_value(spanning(rng, type, span))], output, **settings(rng, op))


@pytest.mark.parametrize("type", ["FLOAT32", *QUANTIZED])
def test_prelu(type):
    for rng in seeded():
        alpha = draw(rng, "INT8" if type == "INT16" else type, pick(rng, (8,), (1, 9, 1), (2, 9, 9, 8)), 2)
        agrees("PRELU", [draw(rng, type, (2, 9, 9, 8)), alpha], spanning(rng, type))


def test_erfc_is_accurate_far_into_the_tail():
    x = np.linspace(-6, 13, 999)
    np.testing.assert_allclose(erfc(x), list(map(math.erfc, x)), rtol=1e-10)


def test_refusals():
    refuses("broadcast to", "PRELU", [plain([1]), plain([1, 2])], FLOAT)
    refuses("one scale", "RELU", [plain([1], "INT8")], Operand("INT8"))
    refuses("must have scale", "TANH", [every_value(fixed("INT16", 1e-3))], fixed("INT16", 1e-3))
    refuses("alpha", "LEAKY_RELU", [plain([1])], FLOAT, alpha=math.nan)
