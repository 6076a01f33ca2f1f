"""The fixed-point primitives, and which of them each op uses."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from delegant import Quantization
from delegant.conventions import fixed_point
from one_op import (
    Operand,
    agrees,
    constant,
    every_value,
    fixed,
    limits,
    run,
    run_litert,
)

# Scales whose ratio has the multiplier 1583594044 and the shift -9, to within a float32's precision.
FACTOR = 1583594044 / 2**40


def test_two_roundings_differ_from_one():
    multiplier = fixed_point.quantize_multiplier(FACTOR)
    assert multiplier == (1583594044, -9)
    assert fixed_point.rescale(7984, multiplier) == 12
    assert round(7984 * Fraction(FACTOR)) == 11


@pytest.mark.parametrize(
    ("op", "rank", "expected"), [("CONV_2D", 4, 12), ("DEPTHWISE_CONV_2D", 4, 12), ("FULLY_CONNECTED", 2, 11)]
)
def test_each_op_rounds_as_its_reference_does(op, rank, expected):
    zeros = np.zeros((1,) * rank, np.int8)
    bias = Operand("INT32", Quantization.of(FACTOR), np.int32([7984]), True)
    inputs = [
        Operand("INT8", Quantization.of(1), zeros),
        Operand("INT8", Quantization.of(FACTOR), zeros, True),
        bias,
    ]
    assert run(op, inputs, fixed("INT8", 1)) == run_litert(op, inputs, fixed("INT8", 1)) == expected


def test_ties():
    halves = [-5, -3, -1, 1, 3, 5]
    assert fixed_point.shift_right_half_away(halves, 1).tolist() == [-3, -2, -1, 1, 2, 3]
    assert fixed_point.shift_right_half_up(halves, 1).tolist() == [-2, -1, 0, 1, 2, 3]
    assert fixed_point.shift_right_half_away(halves, 0).tolist() == halves
    assert fixed_point.round_half_away(np.float32([-2.5, 0.49999997, 0.5, 8388609])).tolist() == [
        -3,
        0,
        1,
        8388609,
    ]
    assert fixed_point.high_multiply(-(2**31), -(2**31)) == 2**31 - 1


def test_multipliers_at_their_limits():
    mantissas, shifts = fixed_point.quantize_multiplier([0, 1 - 2**-40, 2**-33])
    assert (mantissas.tolist(), shifts.tolist()) == ([0, 2**30, 0], [0, 1, 0])
    with pytest.raises(ValueError, match="not finite"):
        fixed_point.quantize_multiplier(np.inf)


@pytest.mark.parametrize("integer_bits", range(7))
def test_the_cells_curves_are_close_to_the_real_ones(integer_bits):
    raw = np.arange(-32768, 32768, 7)
    real = raw / 2 ** (15 - integer_bits)
    np.testing.assert_allclose(fixed_point.tanh(raw, integer_bits) / 2**15, np.tanh(real), atol=5e-4)
    np.testing.assert_allclose(
        fixed_point.logistic(raw, integer_bits) / 2**15, 1 / (1 + np.exp(-real)), atol=5e-4
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("type", ["UINT8", "INT8"])
def test_extreme_zero_points(type):
    """NumPy 2 keeps `int8 - 128` in int8, or refuses it, so a kernel must widen first."""
    for zero, output_zero in itertools.product(limits(type), repeat=2):
        x, output = every_value(fixed(type, 0.05, zero)), fixed(type, 0.11, output_zero)
        image, matrix = (x._replace(values=x.values.reshape(shape)) for shape in [(1, 4, 4, 16), (16, 16)])
        weights = Operand(type, Quantization.of(1e-3, zero * (type == "UINT8")), matrix.values, True)
        bias = Operand("INT32", Quantization.of(5e-5), np.zeros(16, np.int32), True)
        for op in ("QUANTIZE", "RELU6", "LEAKY_RELU", "HARD_SWISH", "TANH", "GELU"):
            agrees(op, [x], output)
        for op in ("ADD", "SUB", "MUL", "PRELU"):
            agrees(op, [x, x._replace(values=x.values[::-1].copy())], output)
        agrees("DEQUANTIZE", [x], Operand("FLOAT32"))
        agrees("MEAN", [image, constant([1, 2])], output)
        agrees("FULLY_CONNECTED", [matrix, weights, bias], output)
        agrees("CONV_2D", [image, weights._replace(values=matrix.values.reshape(16, 1, 1, 16)), bias], output)
