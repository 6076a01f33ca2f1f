"""Transcendental functions as vector arithmetic, good to a few units in float32's last place.

The coefficients are least-squares fits, reweighted towards the smallest largest relative error. With `fused`
off no multiply-add is contracted, so that every processor gives the same bits; quantized operators need that.
"""

import math
from collections.abc import Callable, Sequence

from delegant_jit.ir.expressions import Expr, Operand, constant, fma, maximum, select

# Within ln(2) / 2 of 0.
_EXP = (1.0, 1.0, 0.49999989, 0.16666518, 0.041669534, 0.0083689218, 0.0013751408)
# x * P(x^2) / Q(x^2), as far as the limit, where the function has reached 1.
_TANH = (
    9.0,
    (0.999999979, 0.133810289, 0.00349559191, 2.06091397e-05, 1.3354732e-08),
    (1.0, 0.467143445, 0.0258769969, 0.000328564079, 7.77658908e-07),
)
_ERF_OF_HALF_ROOT = (  # erf(x / sqrt(2))
    5.5,
    (0.797884357, 0.108878163, 0.0117654861, 0.000732383818, 1.31155204e-05),
    (1.0, 0.30312123, 0.0402760411, 0.00301900004, 0.000130475438, 5.43823178e-07),
)
_LN2_HIGH = 0.693359375  # Few enough bits that its product with any exponent is exact.


def _madd(x: Expr, factor: Operand, addend: Operand, fused: bool) -> Expr:
    return fma(x, factor, addend) if fused else x * factor + addend


def _polynomial(x: Expr, coefficients: Sequence[float], fused: bool) -> Expr:
    total = constant(coefficients[-1], "f32")
    for coefficient in reversed(coefficients[:-1]):
        total = _madd(total, x, coefficient, fused)
    return total


def _odd_rational(x: Expr, fit: tuple[float, Sequence[float], Sequence[float]], fused: bool) -> Expr:
    limit, above, below = fit
    x = x.clamp(-limit, limit)
    square = x * x
    return x * _polynomial(square, above, fused) / _polynomial(square, below, fused)


def exp(x: Expr, fused: bool) -> Expr:
    x = x.clamp(-87.5, 89.0)
    # Adding 1.5 * 2^23 rounds to a whole n and leaves n + 126 in the low bits: the exponent field of 2^(n-1).
    # Half the power and twice the polynomial reach float32's largest values, and give 0 below its smallest.
    magic = 1.5 * 2**23 + 126
    biased = _madd(x, 1 / math.log(2), magic, fused)
    n = biased - magic
    rest = _madd(n, _LN2_HIGH - math.log(2), _madd(n, -_LN2_HIGH, x, fused), fused)
    half_power = biased.bits("i32").apply("<<", 23).bits("f32")
    return _polynomial(rest, [2 * coefficient for coefficient in _EXP], fused) * half_power


def log(x: Expr, fused: bool) -> Expr:
    # x = m * 2^e with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)).
    exponent = (x.bits("i32") - 0x3F3504F3).apply(">>", 23)
    m = (x.bits("i32") - exponent.apply("<<", 23)).bits("f32")
    ratio = (m - 1) / (m + 1)
    series = ratio * _polynomial(ratio * ratio, (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9), fused)
    finite = select(x.apply("<", math.inf), _madd(exponent.cast("f32"), math.log(2), series, fused), x)
    edge = select(x.apply("==", 0), constant(-math.inf, "f32"), math.nan)
    return select(x.apply(">", 0), finite, edge)


def tanh(x: Expr, fused: bool) -> Expr:
    return _odd_rational(x, _TANH, fused)


def logistic(x: Expr, fused: bool) -> Expr:
    return constant(1, "f32") / (exp(-x, fused) + 1)


def _gate(x: Expr, odd: Expr, fused: bool) -> Expr:
    # Far below 0, the rounding left in 1 + odd would be scaled up by x.
    half = maximum(constant(-5.5, "f32"), x) * 0.5
    return _madd(half, odd, half, fused)


def gelu(x: Expr, fused: bool) -> Expr:
    return _gate(x, _odd_rational(x, _ERF_OF_HALF_ROOT, fused), fused)


def tanh_gelu(x: Expr, fused: bool) -> Expr:
    root = math.sqrt(2 / math.pi)
    return _gate(x, tanh(x * _madd(x * x, 0.044715 * root, root, fused), fused), fused)


EXPANSIONS: dict[str, Callable[[Expr, bool], Expr]] = {
    function.__name__: function for function in (exp, log, tanh, logistic, gelu, tanh_gelu)
}
