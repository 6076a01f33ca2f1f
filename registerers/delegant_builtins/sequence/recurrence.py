"""What the recurrent operators share: checks, weights in their float and 8-bit forms, and time."""

from collections.abc import Callable, Sequence

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions.fixed_point import quantize_multiplier, rescale
from delegant.conventions.quantization import ACTIVATION_BOUNDS, quantize_rows, scale_and_zero
from delegant_builtins.checks import require, require_rank, require_type

WEIGHT_TYPES = "FLOAT32 INT8 UINT8"
Step = Callable[[int], np.ndarray]
"""Advances the state by the input at a time, and gives that time's output."""


def require_operand(tensor: Tensor | None, type: str, *shape: int) -> None:
    """An absent one passes."""
    if tensor:
        require_type(tensor, type)
        require(tensor.shape == shape, f"{tensor} must have shape {list(shape)}")


def require_weights(tensor: Tensor | None, type: str, *shape: int) -> None:
    require_operand(tensor, type, *shape)
    if tensor:
        require(tensor.size, f"{tensor} must not be empty")
        if tensor.type != "FLOAT32":
            scale_and_zero(tensor)


def require_state(tensor: Tensor | None, type: str, batch: int, width: int) -> None:
    if tensor is None or not tensor.is_variable:
        raise ValueError(f"its state, {tensor}, must be a variable")
    require_type(tensor, type)
    require(tensor.size == batch * width, f"{tensor} must hold {width} values for each of a batch of {batch}")


def require_zero_points(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(-128 <= scale_and_zero(tensor)[1] <= 127, f"the zero point of {tensor} must fit in int8")


def batch_size(node: Node) -> int:
    """Also checks the input's rank: a sequence has an axis for time, and a single step has none."""
    x, is_sequence = node.inputs[0], "time_major" in node.options
    require_rank(x, 3 if is_sequence else 2)
    return x.shape[1 if is_sequence and node.options["time_major"] else 0]


def output_shapes(node: Node, *widths: int) -> list[Shape]:
    """For directions that give these many values a step."""
    x = node.inputs[0]
    for output in node.outputs:
        require_type(output, x.type)
    return [(*x.shape[:-1], w) for w in ([sum(widths)] if node.options.get("merge_outputs") else widths)]


def direction_inputs(
    node: Node, auxiliary: Tensor | None, is_weighted: bool
) -> list[tuple[Tensor, Tensor | None]]:
    """What each direction reads. An auxiliary input without weights of its own is the backward input."""
    x = node.inputs[0]
    if auxiliary is None:
        require(not is_weighted, "it has auxiliary weights, and no auxiliary input")
        return [(x, None), (x, None)]
    require_type(auxiliary, x.type)
    require(auxiliary.shape[:-1] == x.shape[:-1], f"{auxiliary} must have the batch and the length of {x}")
    return [(x, auxiliary)] * 2 if is_weighted else [(x, None), (auxiliary, None)]


class Operands:
    """One run's arrays, by tensor."""

    def __init__(self, node: Node, arrays: Sequence[np.ndarray]) -> None:
        self.node = node
        self._arrays = dict(zip(node.inputs, arrays, strict=True))

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        return self._arrays[tensor]

    def _swap_time(self, values: np.ndarray) -> np.ndarray:
        return values if self.node.options.get("time_major", True) else values.swapaxes(0, 1)

    def sequence(self, tensor: Tensor) -> np.ndarray:
        """An input as [time, batch, features]."""
        return self._swap_time(self[tensor]) if tensor.rank == 3 else self[tensor][None]

    def state(self, tensor: Tensor, width: int) -> np.ndarray:
        """A writable view of a variable, as [batch, width]."""
        return self[tensor].reshape(-1, width)

    def unroll(self, step: Step, width: int, backward: bool = False) -> np.ndarray:
        """The outputs of all steps, laid out as the input is."""
        x = self.node.inputs[0]
        outputs = np.empty((*self.sequence(x).shape[:2], width), x.dtype)
        for time in range(len(outputs) if outputs.size else 0)[:: -1 if backward else 1]:
            outputs[time] = step(time)
        return self._swap_time(outputs) if x.rank == 3 else outputs[0]

    def joined(self, directions: list[np.ndarray]) -> list[np.ndarray]:
        return [np.concatenate(directions, axis=-1)] if self.node.options["merge_outputs"] else directions

    def real(self, weights: Tensor) -> np.ndarray:
        if weights.type == "FLOAT32":
            return self[weights]
        return np.asarray(self._signed(weights) * np.float32(scale_and_zero(weights)[0]))

    def _signed(self, weights: Tensor) -> np.ndarray:
        """Old converters labelled signed bytes UINT8."""
        return self[weights].view(np.int8)

    def product(self, x: np.ndarray, weights: Tensor) -> np.ndarray:
        """Floats times a matrix's transpose. For 8-bit weights, each row of `x` is quantized first."""
        if weights.type == "FLOAT32":
            return np.asarray(x @ self[weights].T)
        steps, scales = quantize_rows(x, self.node.options["asymmetric_quantize_inputs"])
        sums = exact_product(steps, self._signed(weights)).astype(np.float32)
        return np.asarray(sums * (scales * np.float32(scale_and_zero(weights)[0])))

    def activate(self, x: np.ndarray) -> np.ndarray:
        name = self.node.options["fused_activation_function"]
        if name in ACTIVATION_BOUNDS:
            return np.asarray(np.clip(x, *ACTIVATION_BOUNDS[name]))
        if name == "SIGN_BIT":
            return np.asarray(np.signbit(x), np.float32)
        return np.tanh(x) if name == "TANH" else x


def exact_product(x: np.ndarray, weights: np.ndarray, zero: int = 0) -> np.ndarray:
    """Integers less their zero point, times a matrix's transpose. float64 is exact here, and has BLAS."""
    return np.asarray((x.astype(np.float64) - zero) @ weights.T.astype(np.float64), np.int64)


def rescaled(values: np.ndarray, scale: float) -> np.ndarray:
    """32-bit sums times a real factor, in fixed point."""
    return np.asarray(rescale(values, quantize_multiplier(scale)))


def clipped(values: np.ndarray, limit: float) -> np.ndarray:
    """A limit of 0 means none."""
    return np.clip(values, -limit, limit) if limit > 0 else values


def logistic(x: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-x)))
