"""Works out what is known of a node's results when some sizes are not known until the model runs.

The reference shape rules take only numbers, so they are asked twice, with very different numbers in place
of the unknown sizes. A size that comes out the same both times does not depend on them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from delegant import Shape
from delegant_convert.editing import reference
from delegant_convert.editing.values import Op, Value, is_known, unknown_size

COMPARISONS = frozenset(["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
ARITHMETIC = frozenset([
    "ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD",
])  # fmt: skip
UNARY = frozenset([
    "ABS", "CEIL", "COS", "ELU", "ERF", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC",
    "NEG", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE",
    "TANH",
])  # fmt: skip
_BROADCASTING = ARITHMETIC | COMPARISONS | {"LOGICAL_AND", "LOGICAL_OR", "SELECT_V2"}
_SAME_SHAPE = UNARY | {"ATAN2", "CAST", "LOGICAL_NOT", "SOFTMAX", "QUANTIZE", "DEQUANTIZE", "FAKE_QUANT"}
_MOVES_FIRST_INPUT = {"GATHER", "STRIDED_SLICE", "SLICE", "RESHAPE", "UNPACK", "CAST", "SPLIT_V"}
_MOVES_ALL_INPUTS = {"PACK", "CONCATENATION"}
_TAKES_INDICES = {"GATHER", "GATHER_ND", "DYNAMIC_UPDATE_SLICE"}  # No guess at those may be out of range.
_TYPED_BY_INPUT = {"SELECT": 1, "SELECT_V2": 1, "FILL": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2, "ONE_HOT": 2}

_MOST_SIZES = 16  # A longer integer tensor is not taken for a shape.
_LARGE = 1_441_440  # Divisible by every likely stride and block size.


def result_type(name: str, inputs: Sequence[Value]) -> str:
    return "BOOL" if name in COMPARISONS else inputs[_TYPED_BY_INPUT.get(name, 0)].type


def sizes_in(value: Value) -> np.ndarray | None:
    """The contents of a short integer tensor, with unknown sizes for what is not constant."""
    if value.type not in ("INT32", "INT64") or value.size is None or value.size > _MOST_SIZES:
        return None
    if value.data is not None:
        return value.data
    if value.sizes is None:
        value.sizes = np.array([unknown_size() for _ in range(value.size)], value.dtype).reshape(value.dims)
    return value.sizes


def infer(op: Op) -> None:
    """Fills in the shapes of the op's outputs, and what is known of those that hold sizes."""
    for value, shape in zip(op.outputs, _shapes(op), strict=True):
        value.refine(shape)
    if op.outputs and op.output.type in ("INT32", "INT64"):
        _follow_sizes(op)


def _shapes(op: Op) -> Sequence[Shape | None]:
    if op.name == "RESHAPE" and len(op.inputs) == 2:
        return [_reshaped(*op.inputs)]
    if op.name in _SAME_SHAPE:
        return [op.inputs[0].shape]
    if any(value.shape is None for value in op.present_inputs):
        return [(unknown_size(),) if op.name == "SHAPE" else None] * len(op.outputs)
    if op.name in _BROADCASTING:
        return [broadcast(*(value.dims for value in op.inputs))]
    return _probed(op)


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        largest = max(distinct, default=1)
        result.append(largest if len(distinct) < 2 or largest >= 0 else unknown_size())
    return tuple(reversed(result))


def _reshaped(x: Value, shape: Value) -> Shape | None:
    if (sizes := sizes_in(shape)) is None:
        return None
    target = sizes.ravel().tolist()
    open_places = [place for place, size in enumerate(target) if size < 0]
    if len(open_places) > 1:
        open_places = [place for place in open_places if target[place] == -1]
    for place in open_places:
        found = None if x.shape is None else _quotient(x.shape, target[:place] + target[place + 1 :])
        target[place] = (
            found if found is not None else unknown_size() if target[place] == -1 else target[place]
        )
    return tuple(target)


def _quotient(whole: Sequence[int], part: Sequence[int]) -> int | None:
    """The product of `whole` over that of `part`, where it is a number or a single unknown size."""
    left = [size for size in whole if size < 0]
    for size in part:
        if size < 0:
            if size not in left:
                return None
            left.remove(size)
    above, below = (math.prod(size for size in sizes if size >= 0) for sizes in (whole, part))
    if not left:
        return above // below if below else None
    return left[0] if len(left) == 1 and above == below else None


def _contents(op: Op) -> list[np.ndarray | None]:
    def contents(value: Value) -> np.ndarray | None:
        return sizes_in(value) if value.data is None and op.name not in _TAKES_INDICES else value.data

    return [None if value is None else contents(value) for value in op.inputs]


def _unknowns(op: Op) -> list[int]:
    found = [size for value in op.present_inputs for size in value.dims if size < 0]
    for value, sizes in zip(op.inputs, _contents(op), strict=True):
        if sizes is not None and value.data is None:
            found += [size for size in sizes.ravel().tolist() if not is_known(size)]
    return list(dict.fromkeys(found))


def _shapes_given(op: Op, guess: dict[int, int]) -> Sequence[Shape | None]:
    inputs: list[Any] = []
    for value, data in zip(op.inputs, _contents(op), strict=True):
        if data is not None and value.data is None:
            data = np.array([guess.get(n, n) for n in data.ravel().tolist()], data.dtype).reshape(data.shape)
        inputs.append(
            value and reference.tensor_like(value, tuple(guess.get(n, n) for n in value.dims), data)
        )
    return reference.output_shapes(op, inputs)


def _trials(op: Op, unknowns: list[int]) -> Iterator[tuple[dict[int, int], Sequence[Shape | None]]]:
    guesses = [{size: _LARGE * (place + 1) for place, size in enumerate(unknowns)}]
    guesses += [dict.fromkeys(unknowns, number) for number in (1, _LARGE * 3, _LARGE * 5) if unknowns]
    for guess in guesses:
        try:
            yield guess, _shapes_given(op, guess)
        except ValueError:
            continue


def _probed(op: Op) -> Sequence[Shape | None]:
    unknowns = _unknowns(op)
    trials = list(islice(_trials(op, unknowns), 2))
    if not trials:
        return [None] * len(op.outputs)
    if not unknowns:
        return trials[0][1]
    (first_guess, first), (second_guess, second) = trials[0], trials[-1]

    def merged(a: int, b: int) -> int:
        if len(trials) < 2:
            return unknown_size()
        same = [size for size in unknowns if (first_guess[size], second_guess[size]) == (a, b)]
        return a if a == b else same[0] if len(same) == 1 else unknown_size()

    return [
        None if a is None or b is None or len(a) != len(b) else tuple(map(merged, a, b))
        for a, b in zip(first, second, strict=True)
    ]


def _follow_sizes(op: Op) -> None:
    if op.name == "SHAPE" and op.inputs[0].shape is not None:
        op.output.sizes = np.array(op.inputs[0].shape, op.output.dtype)
    elif op.name in _MOVES_FIRST_INPUT or op.name in _MOVES_ALL_INPUTS:
        moved = op.inputs[:1] if op.name in _MOVES_FIRST_INPUT else op.inputs
        arrays = [
            sizes_in(value) if place < len(moved) else value.data for place, value in enumerate(op.inputs)
        ]
        if all(array is not None for array in arrays) and any(value.data is None for value in moved):
            for value, sizes in zip(op.outputs, reference.evaluate(op, arrays) or (), strict=False):
                value.sizes = sizes


def check(op: Op) -> None:
    """Raises ValueError if the reference operator refuses the op, whatever its unknown sizes are."""
    if any(value.shape is None for value in op.present_inputs):
        return
    unknowns = _unknowns(op)
    for _ in _trials(op, unknowns):
        return
    # Only refusals of a type are certain where sizes are open: no guess may have been the right one.
    try:
        _shapes_given(op, dict.fromkeys(unknowns, 1))
    except ValueError as error:
        if not unknowns or "type" in str(error):
            raise
