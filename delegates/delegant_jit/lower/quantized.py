"""Arithmetic on quantized values.

Most of it is done in float32 on whole numbers of steps. Without contraction that gives the same bits on
every processor, and one rounding keeps it within a step of the reference's fixed point.
"""

import math

import numpy as np

from delegant import Node, Tensor
from delegant.conventions.fixed_point import Multiplier
from delegant.conventions.quantization import (
    activation_bounds,
    quantized_bounds,
    scale_and_zero,
    stored_range,
)
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, Operand, minimum
from delegant_jit.ir.views import NAMES

UNBOUNDED = (-math.inf, math.inf)
# A factor this much larger takes exact ties away from zero, as the reference mostly does, and not to even.
TIE_BREAK = 1 + 2**-22


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.type in ("INT8", "UINT8", "INT16")


def scale_of(tensor: Tensor) -> float:
    return scale_and_zero(tensor)[0] if is_quantized(tensor) else 1.0


def zero_of(tensor: Tensor) -> int:
    return scale_and_zero(tensor)[1] if is_quantized(tensor) else 0


def steps(stored: Expr, tensor: Tensor) -> Expr:
    """A float32 that the tensor's scale turns into the real value. A float tensor's is the value itself."""
    return stored.shift("f32", -zero_of(tensor))


def real(stored: Expr, tensor: Tensor) -> Expr:
    return steps(stored, tensor) * scale_of(tensor)


def from_steps(
    amount: Expr, tensor: Tensor, bounds: tuple[float, float] = UNBOUNDED, bounded: bool = False
) -> Expr:
    """What the tensor stores for an amount of its steps, clamped to real `bounds`."""
    if tensor.type == "FLOAT32":
        return amount.clamp(*bounds)
    zero = zero_of(tensor)
    low, high = stored_range(tensor) if bounds == UNBOUNDED else quantized_bounds(bounds, tensor)
    return amount.round_into(low - zero, high - zero, bounded).shift(NAMES[tensor.dtype], zero)


def activated(amount: Expr, node: Node, bounded: bool = False) -> Expr:
    return from_steps(amount, node.outputs[0], activation_bounds(node), bounded)


def factor(ratio: float) -> float:
    return ratio if ratio == 1 else ratio * TIE_BREAK


def saturated(whole: Expr, dtype: str) -> Expr:
    limit = 2 ** (int(dtype[1:]) - 1)
    return whole.clamp(-limit, limit - 1)


def shifted_half_away(whole: Expr, places: Expr | int) -> Expr:
    if isinstance(places, int):
        return (whole + (1 << places - 1) + whole.apply(">>", 31)).apply(">>", places) if places else whole
    one = minimum(places, 1)
    return (whole + one.apply("<<", places - one) + whole.apply(">>", 31).apply("&", -one)).apply(
        ">>", places
    )


def _fixed_product(whole: Expr, mantissa: Operand, left: Operand, right: Expr | int) -> Expr:
    raised = whole.apply("<<", left) if left else whole
    wide = raised.cast("i64") * (mantissa.cast("i64") if isinstance(mantissa, Expr) else mantissa)
    return shifted_half_away((wide + (1 << 30)).apply(">>", 31).cast("i32"), right)


def rescaled(whole: Expr, multiplier: Multiplier) -> Expr:
    """`fixed_point.rescale`, bit for bit, for where a step of error would grow or is not allowed."""
    shift = int(multiplier.shift)
    return _fixed_product(whole, int(multiplier.mantissa), min(max(shift, 0), 31), max(-shift, 0))


def rescaled_columns(program: Program, whole: Value, multipliers: Multiplier) -> Value:
    """The same, with a multiplier for each column."""
    mantissas, shifts = multipliers
    parts = (mantissas, np.clip(shifts, 0, 31), np.maximum(-shifts, 0))
    return program.map(_fixed_product, whole, *(program.constant(part.astype(np.int32)) for part in parts))
