"""Fixed-point arithmetic, rounded where LiteRT's reference kernels round.

Functions take integers or integer arrays, broadcast them, and give int64. "Qn" is a signed number of `bits`
bits with n of them before the point, so Q0 covers [-1, 1).
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Integers = Any  # An int64 array, or the scalar that NumPy gives in place of one of rank 0.


def widen(values: ArrayLike) -> Integers:
    return np.asarray(values, np.int64)


def saturate(values: ArrayLike, bits: int = 32) -> Integers:
    return np.clip(widen(values), -(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def round_half_away(values: Any) -> Any:
    """C's `round`, in the floats' own type. Adding a full half would carry 0.49999997 up to 1."""
    values = np.asarray(values)
    under_half = np.nextafter(values.dtype.type(0.5), values.dtype.type(0))
    return np.trunc(values + np.copysign(under_half, values))


def bit_length(values: ArrayLike) -> Integers:
    """As `int.bit_length`, for values below 2**53."""
    return widen(np.frexp(widen(values))[1])


def divide_toward_zero(a: ArrayLike, b: ArrayLike) -> Integers:
    return (widen(a) - np.fmod(widen(a), widen(b))) // widen(b)


def divide_half_away(a: ArrayLike, positive: ArrayLike) -> Integers:
    return np.sign(widen(a)) * ((np.abs(widen(a)) + widen(positive) // 2) // widen(positive))


def shift_right_half_away(values: ArrayLike, places: ArrayLike) -> Integers:
    values, places = widen(values), np.minimum(widen(places), 62)
    result = values + ((1 << places) >> 1)
    result -= (values < 0) & (places > 0)
    result >>= places
    return result


def shift_right_half_up(values: ArrayLike, places: ArrayLike) -> Integers:
    return (widen(values) + ((1 << widen(places)) >> 1)) >> widen(places)


def shift_left_saturating(values: ArrayLike, places: ArrayLike, bits: int = 32) -> Integers:
    return saturate(widen(values) << np.minimum(places, bits - 1), bits)


def _shift(values: Integers, left: Integers) -> Integers:
    """Left, saturating, or for negative places right, ties away from zero."""
    return shift_left_saturating(shift_right_half_away(values, np.maximum(-left, 0)), np.maximum(left, 0))


def high_multiply(a: ArrayLike, b: ArrayLike, bits: int = 32) -> Integers:
    """The upper half of 2ab, ties upward: Qm times Qn as Q(m+n)."""
    return saturate(shift_right_half_up(widen(a) * widen(b), bits - 1), bits)


class Multiplier(NamedTuple):
    """The real number `mantissa * 2 ** (shift - 31)`, or an array of them."""

    mantissa: Integers
    shift: Integers


def quantize_multiplier(real: ArrayLike) -> Multiplier:
    if not np.isfinite(real := np.asarray(real, np.float64)).all():
        raise ValueError("its tensors' scales give a factor that is not finite")
    fraction, exponent = np.frexp(real)
    mantissa = widen(round_half_away(fraction * 2.0**31))
    carry = mantissa == 1 << 31
    shift = widen(exponent) + carry
    kept = shift >= -31
    return Multiplier((mantissa >> carry) * kept, shift * kept)


def _short(multiplier: Multiplier) -> Integers:
    """The mantissa rounded to 16 bits."""
    return np.minimum(shift_right_half_up(multiplier.mantissa, 16), 0x7FFF)


def rescale(values: ArrayLike, multiplier: Multiplier) -> Integers:
    """Multiplies 32-bit values, rounding twice: the product ties upward, then the shift away from zero."""
    raised = np.asarray(values).astype(np.int32, copy=False) << np.int32(np.maximum(multiplier.shift, 0))
    product = raised * widen(multiplier.mantissa)
    product += 1 << 30
    product >>= 31
    return shift_right_half_away(product, np.maximum(-multiplier.shift, 0))


def rescale_wide(values: ArrayLike, multiplier: Multiplier) -> Integers:
    """Multiplies 48-bit values by the multiplier's top 16 bits, rounding once, ties upward."""
    return shift_right_half_up(widen(values) * _short(multiplier), np.maximum(15 - multiplier.shift, 0))


def wide_factor(multiplier: Multiplier) -> np.ndarray:
    """The real number by which `rescale_wide` multiplies."""
    return np.asarray(_short(multiplier) / 2.0 ** np.maximum(15 - multiplier.shift, 0))


def divided_multiplier(multiplier: Multiplier, count: int) -> Multiplier:
    """`multiplier / count`, truncated: it turns a sum into a mean."""
    places = min(count.bit_length() - 1, 32, 31 + int(multiplier.shift))
    return Multiplier((multiplier.mantissa << places) // count, multiplier.shift - places)


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that is a power of two, give or take a converter's rounding."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _constant(real: float, integer_bits: int = 0, bits: int = 32) -> Integers:
    return shift_right_half_away(round(real * 2 ** (31 - integer_bits)), 32 - bits)


def exp_of_negative(values: ArrayLike, integer_bits: int, bits: int = 32) -> Integers:
    """e**x in Q0, for x <= 0.

    x is split into whole quarters, whose bits each select a constant factor, and a rest in [-1/4, 0),
    which takes four Taylor terms around -1/8.
    """
    values, point = widen(values), bits - 1 - integer_bits
    quarter = 1 << (point - 2)
    rest = values % quarter - quarter
    x = (rest << integer_bits) + (1 << (bits - 4))
    square = high_multiply(x, x, bits)
    tail = shift_right_half_away(high_multiply(square, square, bits), 2) + high_multiply(square, x, bits)
    series = x + shift_right_half_away(high_multiply(tail, _constant(1 / 3, 0, bits), bits) + square, 1)
    center = _constant(math.exp(-1 / 8), 0, bits)
    result = saturate(center + high_multiply(center, series, bits), bits)
    for power in range(-2, min(integer_bits, 5)):
        scaled = high_multiply(result, _constant(math.exp(-(2.0**power)), 0, bits), bits)
        result = np.where((rest - values) >> (point + power) & 1, scaled, result)
    return np.select([values == 0, values < -32 << point], [(1 << (bits - 1)) - 1, 0], result)


def _two_over_one_plus(x: Integers, bits: int) -> Integers:
    """2 / (1 + x) in Q2, for x in Q0, by three Newton steps from the best straight line."""
    half = (x + (1 << (bits - 1))) >> 1
    estimate = _constant(48 / 17, 2, bits) + high_multiply(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << (bits - 3)) - high_multiply(half, estimate, bits)
        estimate = estimate + shift_left_saturating(high_multiply(estimate, error, bits), 2, bits)
    return estimate


def _one_over_one_plus(x: Integers, bits: int = 32) -> Integers:
    return shift_left_saturating(_two_over_one_plus(x, bits), 1, bits)


def logistic(values: ArrayLike, integer_bits: int = 3, bits: int = 16) -> Integers:
    """1 / (1 + e**-x) in Q0, as the recurrent cells compute it."""
    values = widen(values)
    upper = _one_over_one_plus(exp_of_negative(-np.abs(values), integer_bits, bits), bits)
    return np.select([values > 0, values < 0], [upper, (1 << (bits - 1)) - 1 - upper], 1 << (bits - 2))


def tanh(values: ArrayLike, integer_bits: int = 3, bits: int = 16) -> Integers:
    """tanh(x) in Q0, as the recurrent cells compute it."""
    values = widen(values)
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(values), integer_bits + 1, bits), bits)
    return np.sign(values) * shift_left_saturating(ratio - (1 << (bits - 3)), 2, bits)


def reciprocal(positive: ArrayLike, integer_bits: int) -> tuple[Integers, Integers]:
    """1 / x as a Q0 fraction, and the places by which that must be shifted right."""
    length = bit_length(positive)
    return _one_over_one_plus((widen(positive) << (32 - length)) - (1 << 31)), integer_bits - 32 + length


def rescaled_quotient(a: ArrayLike, b: ArrayLike, multiplier: Multiplier) -> Integers:
    """a / b times the multiplier. `a` is first raised as far as 32 bits allow."""
    a = widen(a) * np.sign(widen(b))
    inverse, places = reciprocal(np.abs(widen(b)), 31)
    headroom = 31 - bit_length(np.where(a < 0, ~a, a))
    quotient = high_multiply(high_multiply(a << headroom, inverse), multiplier.mantissa)
    return _shift(quotient, multiplier.shift - places - headroom)


def inverse_sqrt(values: ArrayLike) -> Multiplier:
    """1 / sqrt(x) for whole numbers, by five Newton steps in Q3. It is 1 for x below 2."""
    values = widen(values)
    pairs = (29 - bit_length(values)) // 2  # Of bits, to bring x into [2**27, 2**29).
    scaled = (values << np.maximum(2 * pairs, 0)) >> np.maximum(-2 * pairs, 0)
    half, estimate = shift_right_half_away(scaled >> 1, 1), widen(1 << 28)
    for _ in range(5):
        cube = shift_left_saturating(high_multiply(high_multiply(estimate, estimate), estimate), 6)
        estimate = shift_left_saturating(high_multiply(3 << 27, estimate) - high_multiply(half, cube), 3)
    mantissa = high_multiply(estimate, _constant(0.5**0.5)) << np.maximum(pairs - 11, 0)
    usable = values > 1
    return Multiplier(np.where(usable, mantissa, (1 << 31) - 1), np.minimum(pairs - 11, 0) * usable)


def log_of_sum(values: ArrayLike) -> Integers:
    """ln(x) in Q5, for x >= 1 in Q12.

    x is written as r * 2**e, with e an odd number of quarters and r within a factor 2**(1/4) of 2**(-1/4),
    where a rational function is accurate.
    """
    values, root, sqrt_half = widen(values), 2**0.25, _constant(0.5**0.5)
    spare, spare_scaled = 31 - bit_length(values), 31 - bit_length(high_multiply(values, sqrt_half))
    r = np.minimum(
        shift_left_saturating(high_multiply(values << spare, sqrt_half), 1),
        shift_left_saturating(values, spare_scaled),
    )
    exponent = np.maximum(45 - 4 * spare, 47 - 4 * spare_scaled) << 23
    middle, offset = shift_right_half_away(r + _constant(1 / root), 1), 2 * (r - _constant(1 / root))
    square = high_multiply(offset, offset)
    above = high_multiply(offset, r) + high_multiply(
        high_multiply(offset, square), _constant(root * 11 / 240)
    )
    factor = _constant(2 / root - root) + offset + high_multiply(_constant(root / 20), square)
    below = high_multiply(middle, factor) + high_multiply(_constant(root / 4), offset)
    fraction = high_multiply(shift_right_half_away(above, 6), _one_over_one_plus(below))
    return shift_left_saturating(high_multiply(exponent, _constant(math.log(2))) + fraction, 1)


def hard_swish(steps: ArrayLike, scale: float, output_scale: float) -> Integers:
    """x * clip(x / 3, -1, 1) / 2 + x / 2 in the output's steps, from 8-bit steps, in 16-bit arithmetic."""
    fine, fine_scale = widen(steps) << 7, np.float32(scale / 128)
    to_output = quantize_multiplier(fine_scale / output_scale)
    to_third = quantize_multiplier(fine_scale / np.float32(3 / 32768))
    raised = shift_left_saturating(fine, max(to_third.shift - 1, 0), 16)
    third = shift_left_saturating(high_multiply(raised, _short(to_third), 16), int(to_third.shift > 0), 16)
    gate = (_shift(third, min(to_third.shift, 0)) + (1 << 15)) >> 1
    gated = divide_toward_zero(gate * high_multiply(fine, _short(to_output), 16), 1 << 15)
    return _shift(gated, to_output.shift)


def interpolation_table(function: Callable[[Any], Any], low: Any, high: Any, steps_per_unit: Any) -> Integers:
    """513 int16 samples from `low` to `high`, worked out in the float type of those two.

    Each is moved by half the error that a straight line makes in the middle of its segment.
    """
    step = (high - low) / 512
    places = np.append(low + np.arange(512, dtype=step.dtype) * step, high)
    exact = function(places) * steps_per_unit
    samples = round_half_away(exact)
    middles = round_half_away(function(places[:-1] + step / 2) * steps_per_unit)
    errors = round_half_away((exact[1:] + samples[:-1]) / 2) - middles
    samples[:-1] -= np.nan_to_num(round_half_away(errors / 2))
    return widen(np.clip(np.nan_to_num(samples), -32768, 32767))


def interpolate(table: Integers, values: ArrayLike) -> Integers:
    """Looks int16 values up in an `interpolation_table`."""
    segment, within = np.divmod(widen(values) + 32768, 128)
    return table[segment] + shift_right_half_up(np.diff(table)[segment] * within, 7)


# The entries of LiteRT's logistic table that lie one above the nearest integer.
_RAISED_ENTRIES = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44,
    45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip


@cache
def _logistic_table() -> Integers:
    table = widen(np.rint(65536 / (1 + np.exp(np.arange(256) / -24))))
    table[list(_RAISED_ENTRIES)] += 1
    return table


def _tabulated(values: ArrayLike, scale: float, fraction_bits: int, limit: int) -> tuple[Integers, Integers]:
    """Whether each value is negative, and the logistic table interpolated at its magnitude."""
    exponent, factor, places = power_of_two(scale), scale * 3 * 4096, 0
    if exponent == -12 or (exponent == -11 and fraction_bits == 8):
        factor = 3 << (exponent + 12)
    else:
        while factor <= 32767 / 2 and places <= 30:
            factor, places = factor * 2, places + 1
    scaled = shift_right_half_up(widen(values) * int(min(factor, 2**31)), places)
    segment, within = np.divmod(np.abs(scaled), 1 << fraction_bits)
    table, inside = _logistic_table(), np.minimum(segment, 254)
    result = (table[inside] << fraction_bits) + within * np.diff(table)[inside]
    return scaled < 0, np.where(segment < 255, result, limit << fraction_bits)


def tabulated_logistic(values: ArrayLike, scale: float) -> Integers:
    """The LOGISTIC op on int16 values of any scale, in Q0."""
    negative, upper = _tabulated(values, scale, 9, 0xFFFE)
    return shift_right_half_up(np.where(negative, (1 << 25) - 1 - upper, upper), 10)


def tabulated_tanh(values: ArrayLike, scale: float) -> Integers:
    """The TANH op on int16 values of any scale, in Q0: 2 * logistic(2x) - 1."""
    negative, upper = _tabulated(values, scale, 8, 0xFFFF)
    return shift_right_half_up(np.where(negative, (1 << 23) - 1 - upper, upper - (1 << 23)), 8)
