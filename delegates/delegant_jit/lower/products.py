"""Sums of products with constant weights, in each of the number formats that models use."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from delegant import Shape
from delegant_jit.fuse.program import Program, operand_storage
from delegant_jit.fuse.values import Sink, Value
from delegant_jit.ir.expressions import Expr, constant, load, maximum, minimum
from delegant_jit.ir.stages import Stage, Store
from delegant_jit.ir.views import DTYPES, Pads, View
from delegant_jit.layout.tiles import fold_count, pack, packed_shape, panel_width
from delegant_jit.targets import FLOAT_DOT, Dot, Target

_MANY_COLUMNS = 48
_MANY_WEIGHTS = 1 << 19  # So many stay bytes: that costs a hundredth of the time, and halves the memory.
_LEAST_IN_ROWS = 256
_FEW_ROWS = 12  # With no more than these, reading the weights takes longer than widening them.


class Weights(NamedTuple):
    """[*batch, *depth, columns], as the file stores them. The batch axes broadcast against the rows."""

    array: np.ndarray
    zero: int = 0
    make: Callable[[], np.ndarray] | None = None  # For weights that take work; `array` then gives the shape.

    def centered(self) -> np.ndarray:
        if self.make:
            return self.make()
        return np.subtract(self.array, self.zero, dtype=np.int16) if self.zero else self.array

    @property
    def fit_bytes(self) -> bool:
        return self.array.dtype.itemsize == 1 and self.zero == (128 if self.array.dtype == np.uint8 else 0)

    @property
    def suit_bytes(self) -> bool:
        """Bytes with another zero point take one more sum for each row, which enough columns repay."""
        return self.fit_bytes or (self.array.dtype.itemsize == 1 and self.array.shape[-1] >= _MANY_COLUMNS)


class Activations(NamedTuple):
    """A contraction's left operand, stored as `dot` takes it."""

    view: View
    dot: Dot
    excess: Value | int = 0  # What bytes hold above their number of steps.
    scale: Value | None = None  # The size of a step, where it was chosen at run time.
    ordered: bool = False


def contraction(program: Program, stage: Stage, left: View, right: View, start: Value | None) -> Value:
    """`stage` lacks its operands, its start and its stores."""
    assert stage.dot
    dtype = stage.dot.total
    stage = stage._replace(
        operands=(load(left), load(right)), start=program.spread(start, stage.shape) if start else None
    )

    def produce(sink: Sink) -> None:
        program.items.append(stage._replace(stores=(Store(sink.view, sink.expr),)))

    return Value.produced(stage.shape, dtype, produce)


def float_activations(program: Program, value: Value, pads: Pads = ()) -> Activations:
    return Activations(program.stored(value, None, pads), FLOAT_DOT)


def integer_dot(target: Target, dtype: str, weights: Weights) -> Dot:
    return target.quantized_dot if dtype != "i16" and weights.suit_bytes else target.word_dot


def integer_activations(
    program: Program, value: Value, zero: int, weights: Weights, depth: int, pads: Pads = ()
) -> Activations:
    if value.dtype == "i16" and not _sums_fit(weights, depth):
        return Activations(program.stored(value, ("f32", -zero), pads, zero), FLOAT_DOT, ordered=True)
    dot = integer_dot(program.target, value.dtype, weights)
    dtype, by = operand_storage(dot.left, value.dtype, zero)
    return Activations(program.stored(value, (dtype, by), pads, zero), dot, zero + by)


def _sums_fit(weights: Weights, depth: int) -> bool:
    """Whether no int16 input can overflow an int32 sum, with room to spare for a bias."""
    if not weights.fit_bytes or depth < 256:
        return weights.fit_bytes
    columns = np.abs(weights.centered(), dtype=np.int32).reshape(-1, weights.array.shape[-1])
    return bool(columns.sum(axis=0).max() < 2**15)


def _extreme(program: Program, value: Value, axes: Sequence[int], combine: str) -> Value:
    """An image goes by its rows first, so that each thread can take those that it has just computed."""
    if len(axes) > 1 and value.size >= _LEAST_IN_ROWS * value.shape[axes[0]]:
        value, axes = program.settle(program.reduce(value, axes[1:], combine)), axes[:1]
    return program.reduce(value, axes, combine)


def dynamic_activations(
    program: Program, value: Value, axes: Sequence[int], depth: int, pads: Pads = ()
) -> Activations:
    """Quantizes floats at run time, with one scale for all that lies along `axes`."""
    dot, tiny = program.target.quantized_dot, 1e-30
    program.settle(value)
    if dot.left == "i16":
        # Words have bits to spare, so we take as many as the sums allow and need no zero point.
        # Two are left over for Winograd's transform.
        limit = max(127, min(2**13 - 1, 2**22 // depth - 1))
        reach = _extreme(program, program.map(lambda x: x.apply("abs"), value), axes, "max")
        step = program.settle(program.map(lambda top: maximum(top, tiny) * (1 / limit), reach))
        whole = program.map(
            lambda x, s: _over(x, s).round_into(-(2**15), 2**15 - 1, True).shift("i16"), value, step
        )
        return Activations(program.stored(whole, None, pads), dot, 0, step)
    lowest = 0 if dot.left == "u8" else -128
    low = program.settle(program.map(lambda x: minimum(x, 0), _extreme(program, value, axes, "min")))
    high = _extreme(program, value, axes, "max")
    step = program.settle(program.map(lambda a, b: maximum(maximum(a, 0) - b, tiny) * (1 / 255), high, low))
    zero = program.settle(
        program.map(lambda x, s: (-x / s).round_into(0, 255).shift("i32", lowest), low, step)
    )
    padded = program.pad(value, pads, Value.filled((), 0, "f32")) if any(map(any, pads)) else value

    def stored(x: Expr, s: Expr, z: Expr) -> Expr:
        return (_over(x, s) + z.cast("f32")).round_into(lowest, lowest + 255, True).shift(dot.left)

    return Activations(program.spill(program.map(stored, padded, step, zero)), dot, zero, step)


def _over(x: Expr, step: Expr) -> Expr:
    """The step is the same along a row, so this divides one number and not a whole vector."""
    return x * (constant(1, "f32") / step)


def product(
    program: Program,
    activations: Activations,
    left: View,
    rows: Shape,
    weights: Weights,
    depth_axes: int,
    bias: np.ndarray | None = None,
) -> Value:
    """The sums as [*rows, columns]. `left` has strides for the rows and then for the weights' depth axes.

    `bias`, and the activations' run-time values, broadcast against the result.
    """
    dot, array = activations.dot, weights.array
    batch, shape = array.shape[: -depth_axes - 1], (*rows, array.shape[-1])
    matrix_rows = math.prod(rows) // math.prod(batch)
    wants_bytes = dot.right == "i8" or (dot.right == "i16" and matrix_rows <= _FEW_ROWS)
    if wants_bytes and weights.suit_bytes and not weights.fit_bytes:
        middle = 128 * (array.dtype == np.uint8)
        ones = Weights(np.ones((*array.shape[-depth_axes - 1 : -1], 1), np.int8))
        totals = product(program, activations, left, rows, ones, depth_axes)
        missing = program.settle(program.map(lambda x: x * (middle - weights.zero), totals))
        sums = product(program, activations, left, rows, weights._replace(zero=middle), depth_axes, bias)
        return program.map(Expr.__add__, sums, missing)
    extent, steps = _merged(array.shape[-depth_axes - 1 : -1], left.strides[len(rows) :], dot.group)
    logical = (*batch, *extent, shape[-1])
    fold = (
        1 if activations.ordered or steps[-1] != 1 else fold_count(shape[-1], extent[-1], dot, program.target)
    )
    panel = panel_width(matrix_rows, shape[-1], dot, program.target) // fold
    layout = packed_shape(logical, len(extent), panel, dot.group * fold)
    is_large = weights.fit_bytes and dot.right == "i16" and array.size >= _MANY_WEIGHTS
    stored = _narrowest(weights, program) if matrix_rows <= _FEW_ROWS or is_large else dot.right
    packed = program.packed(
        stored, layout, lambda memory: pack(weights.centered().reshape(logical), len(extent), memory)
    )
    by_row = (*[0] * (len(rows) - len(batch)), *packed.strides[: len(batch)])
    by_column = math.prod(layout[len(batch) + 1 :]) // panel
    right = packed.with_strides((*by_row, by_column, *packed.strides[len(batch) + 1 : -2]))
    left = left.with_strides((*left.strides[: len(rows)], 0, *steps[:-1], steps[-1] * dot.group * fold))
    combine, extent = "ordered" if activations.ordered else "+", layout[len(batch) + 1 : -2]
    stage = Stage("contract", shape, (), extent, (), combine, None, dot, panel, fold)
    return contraction(program, stage, left, right, _start(program, activations, weights, batch, bias))


def _start(
    program: Program, activations: Activations, weights: Weights, batch: Shape, bias: np.ndarray | None
) -> Value | None:
    """The bias, less what the bytes' excess will add."""
    excess, shape = activations.excess, (*batch, weights.array.shape[-1])
    if not excess:
        return None if bias is None else program.constant(bias.astype(DTYPES[activations.dot.total]))

    def fill(memory: np.ndarray) -> None:
        np.sum(weights.centered(), tuple(range(len(batch), weights.array.ndim - 1)), np.int32, memory)
        memory *= -excess if isinstance(excess, int) else -1
        memory += 0 if bias is None else bias.astype(np.int32)

    start = Value.at(shape, program.packed("i32", shape, fill))
    return start if isinstance(excess, int) else program.map(Expr.__mul__, start, excess)


def _merged(sizes: Shape, strides: Sequence[int], group: int) -> tuple[Shape, list[int]]:
    """The depth axes, with those that follow one another in memory as one. Groups need a dense last axis."""
    extent, steps = [1], [1]
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size > 1 and stride == extent[0] * steps[0]:
            extent[0] *= size
        elif size > 1 and extent == [1] and group == 1:
            extent, steps = [size], [stride]
        elif size > 1:
            extent, steps = [size, *extent], [stride, *steps]
    return tuple(extent), steps


def _narrowest(weights: Weights, program: Program) -> str:
    array = weights.array
    if array.dtype != np.float32:
        return "i8" if weights.fit_bytes else "i16"
    # Weights that were float16 in the file have nothing in their last 13 bits; a sample rules out the rest.
    if weights.make or not program.target.machine or (array.flat[:16].view(np.int32) & 0x1FFF).any():
        return "f32"
    with np.errstate(over="ignore"):
        return "f16" if np.array_equal(array.astype(np.float16), array) else "f32"
