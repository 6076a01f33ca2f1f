"""A delegate that runs elementwise float arithmetic in place, and allocates nothing while it runs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from delegant import ACCEPT, Decline, Delegate, Node, Partition, Tensor, Verdict
from delegant.conventions.quantization import activation_bounds

UFUNCS: dict[str, np.ufunc] = {
    "ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide, "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum, "NEG": np.negative, "ABS": np.abs, "SQUARE": np.square, "TANH": np.tanh,
}  # fmt: skip


class InPlace(Delegate):
    """Runs elementwise float arithmetic in place."""

    name = "inplace"
    keep_kernels = True

    def claim(self, node: Node) -> Verdict:
        if node.op not in UFUNCS:
            return Decline("not elementwise arithmetic")
        if any(tensor.type != "FLOAT32" for tensor in (*node.inputs, *node.outputs)):
            return Decline("only float32")
        return ACCEPT

    def compile(self, partition: Partition) -> "Chain":
        return Chain(partition)


class Chain:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
        """Settles every call's arguments now, since the arena's arrays keep their addresses."""
        edges = (*self._partition.inputs, *self._partition.outputs)
        arrays = {tensor.index: array for tensor, array in zip(edges, (*inputs, *outputs), strict=True)}

        def array_of(tensor: Tensor) -> np.ndarray:
            if tensor.data is not None:
                return tensor.data
            if tensor.index not in arrays:
                arrays[tensor.index] = np.empty(tensor.shape, tensor.dtype)
            return arrays[tensor.index]

        calls: list[Callable[[], object]] = []
        for node in self._partition.nodes:
            result = array_of(node.outputs[0])
            calls.append(partial(UFUNCS[node.op], *map(array_of, node.inputs), out=result))
            if (bounds := activation_bounds(node)) != (-np.inf, np.inf):
                calls.append(partial(np.clip, result, *bounds, out=result))

        def run() -> None:
            with np.errstate(all="ignore"):  # Overflow and NaN are results, as in every other kernel.
                for call in calls:
                    call()

        return run
