"""How far a result may be from the reference's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from delegant import Model, Node, Tensor

FLOAT_TOLERANCE = 1e-4  # As a share of the output's largest value.
_FLOAT_FLOOR = 0.1  # A sum that cancels to nearly nothing keeps the rounding errors of its terms.
_DYNAMIC_RANGE_TOLERANCE = 2.5e-2  # Three steps of an 8-bit activation.
_RANDOM_OPS = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
_WEIGHTED_OPS = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "LSTM", "RNN", "SVDF")


class Difference(NamedTuple):
    error: float  # The largest: in stored units for integers; infinite for another shape, type or NaN.
    allowed: float
    detail: str  # Empty when the error is allowed.

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed


def with_bodies(model: Model, nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of every subgraph that they call, however indirectly."""
    pending, seen = list(nodes), set[int]()
    while pending:
        yield (node := pending.pop())
        for body in set(node.bodies) - seen:
            seen.add(body)
            pending += model.subgraphs[body].nodes


def allowance(
    tensor: Tensor,
    expected: np.ndarray,
    nodes: Iterable[Node] = (),
    input_peak: float = 0.0,
    tolerance: float = FLOAT_TOLERANCE,
) -> float:
    """The error allowed in `tensor`, which `nodes` compute from floats no larger than `input_peak`."""
    nodes = list(nodes)
    if any(node.op in _RANDOM_OPS for node in nodes):
        return float(np.finfo(float).max)
    if not _is_inexact(expected):
        return 1.0 if tensor.quantization and expected.dtype.kind in "iu" else 0.0
    import ml_dtypes

    size, epsilon = peak(expected), ml_dtypes.finfo(expected.dtype).eps  # type: ignore[no-untyped-call]
    share = max(tolerance, 2 * float(epsilon))
    allowed = share * max(size, _FLOAT_FLOOR)
    if gain := max(map(_dynamic_range_gain, nodes), default=0.0):
        allowed = max(allowed, _DYNAMIC_RANGE_TOLERANCE * max(size, gain * float(input_peak)))
    return allowed


def _dynamic_range_gain(node: Node) -> float:
    """By how much a node with float activations and integer weights magnifies the former's rounding."""
    operands = [tensor for tensor in node.present_inputs if tensor.type != "INT32"]
    if not any(name in node.op for name in _WEIGHTED_OPS) or not any(t.type == "FLOAT32" for t in operands):
        return 0.0
    gains = [0.0]
    for weights in operands:
        if weights.quantization and weights.rank > 1:
            channels = weights.shape[-1 if node.op in ("DEPTHWISE_CONV_2D", "BATCH_MATMUL") else 0]
            stored = 127 if weights.data is None else np.sqrt(np.mean(np.square(weights.data, dtype=float)))
            scale = weights.quantization.scales.max()
            gains.append(float(stored * scale * np.sqrt(weights.size / max(channels, 1))))
    return max(gains)


def _is_inexact(values: np.ndarray) -> bool:
    return values.dtype.kind not in "iubOSU"


def _widened(values: np.ndarray) -> np.ndarray:
    return values.astype(complex if values.dtype.kind == "c" else float)


def peak(*arrays: np.ndarray) -> float:
    """The largest finite magnitude among those arrays that hold floats."""
    sizes = [np.abs(_widened(array)) for array in arrays if _is_inexact(array)]
    return max((float(np.max(size, initial=0, where=np.isfinite(size))) for size in sizes), default=0.0)


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if expected.dtype.kind in "iu":
        # The distance between any two integers fits in 64 bits without a sign.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), float)
    if not _is_inexact(expected):
        return np.asarray(actual != expected, float)
    actual, expected = _widened(actual), _widened(expected)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0.0, errors)


def compare(actual: np.ndarray, expected: np.ndarray, allowed: float = 0.0) -> Difference:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        got, wanted = (f"{array.dtype} {list(array.shape)}" for array in (actual, expected))
        return Difference(np.inf, allowed, f"it is {got}, and should be {wanted}")
    errors = _errors(actual.ravel(), expected.ravel())
    if (error := float(errors.max(initial=0))) <= allowed:
        return Difference(error, allowed, "")
    worst = int(errors.argmax())
    place = [int(index) for index in np.unravel_index(worst, expected.shape)]
    return Difference(
        error,
        allowed,
        f"{np.count_nonzero(errors > allowed)} of {errors.size} values are off by more than {allowed:.3g}; "
        f"the worst, at {place}, is {actual.flat[worst]!s} and should be {expected.flat[worst]!s}",
    )
