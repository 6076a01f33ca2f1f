import numpy as np
import pytest

from delegant import Quantization
from one_op import (
    QUANTIZED,
    SPECIAL,
    Operand,
    agrees,
    broadcastable_shapes,
    draw,
    plain,
    refuses,
    seeded,
)

BOOL = Operand("BOOL")
RELATIONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@pytest.mark.parametrize("op", RELATIONS)
@pytest.mark.parametrize("type", ["FLOAT32", "FLOAT16", "INT32", "INT64"])
def test_numbers(op, type):
    for rng in seeded(3):
        agrees(op, [plain(rng.integers(-2, 3, shape), type) for shape in broadcastable_shapes(rng)], BOOL)


@pytest.mark.parametrize("op", RELATIONS)
@pytest.mark.parametrize("type", QUANTIZED)
def test_quantized(op, type):
    for rng in seeded(3):
        agrees(op, [draw(rng, type, (200, 1)), draw(rng, type, (200,))], BOOL)


@pytest.mark.parametrize("op", ["EQUAL", "LESS"])
def test_int16_values_that_nearly_tie(op):
    steps = np.arange(-20000, 20000)
    first = Operand("INT16", Quantization.of(2.3e-4), steps.astype(np.int16))
    second = Operand("INT16", Quantization.of(3.7e-4), np.round(steps * 2.3 / 3.7).astype(np.int16))
    agrees(op, [first, second], BOOL)


@pytest.mark.parametrize("op", RELATIONS)
def test_nan_infinity_and_empty(op):
    agrees(op, [plain(SPECIAL), plain(SPECIAL[:, None])], BOOL)
    agrees(op, [plain(np.zeros((0, 2))), plain([1, 2])], BOOL)


@pytest.mark.parametrize("op", ["EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"])
def test_booleans(op):
    agrees(op, [plain([True, False], "BOOL"), plain([[True], [False]], "BOOL")], BOOL)


@pytest.mark.parametrize("op", ["EQUAL", "NOT_EQUAL"])
def test_strings(op):
    words = Operand("STRING", values=np.array([b"a", b"", b"two words"]))
    agrees(op, [words, Operand("STRING", None, np.array([[b"a"], [b""]]), True)], BOOL)


def test_refusals():
    refuses("not supported", "LESS", [plain([True], "BOOL")] * 2, BOOL)
    refuses("same type", "EQUAL", [plain([1]), plain([1], "INT32")], BOOL)
    refuses("broadcast", "EQUAL", [plain([1, 2]), plain([1, 2, 3])], BOOL)
