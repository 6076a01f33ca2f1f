"""What an interpreter offers to its kernels and delegates."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from delegant.model.graph import Graph, Model, Node
from delegant.model.types import Shape

ALIGNMENT = 64


def aligned_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that starts on a 64-byte boundary and is followed by at least 64 readable bytes."""
    if dtype.hasobject:
        return np.full(shape, b"", object)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + 2 * ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


class Variable:
    """A resource variable. All of an interpreter's subgraphs, kernels and delegates share it."""

    def __init__(self) -> None:
        self.value: np.ndarray | None = None
        self._pinned = False

    def assign(self, value: np.ndarray) -> None:
        self._fit(value.shape, value.dtype)[...] = value

    def pin(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        """The storage, which from now on keeps its address, shape and type."""
        self._pinned = self.value is not None
        storage = self._fit(shape, dtype)
        self._pinned = True
        return storage

    def _fit(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        if self.value is None or (self.value.shape, self.value.dtype) != (shape, dtype):
            if self.value is not None and self._pinned:
                held = f"{self.value.dtype} {list(self.value.shape)}"
                raise ValueError(f"the variable is used as {held}, and cannot hold {dtype} {list(shape)}")
            self.value = aligned_zeros(shape, dtype)
        return self.value


class Host(Protocol):
    model: Model
    num_threads: int
    resources: dict[Hashable, Any]  # State that outlives a resize and is shared between subgraphs.

    def variable(self, handle: Hashable) -> Variable:
        """The resource variable that a handle names; a handle is the one element of a RESOURCE tensor."""

    def specialize(self, subgraph: int, input_shapes: Sequence[Shape]) -> Graph:
        """A subgraph with its shapes worked out and its constants folded. Raises if a node does not fit."""

    def subgraph(
        self, index: int, input_shapes: Sequence[Shape] | None = None
    ) -> Callable[..., list[np.ndarray]]:
        """A function that runs a subgraph on arrays of any shapes, and returns arrays that the caller owns.

        Given `input_shapes`, the subgraph is delegated and compiled for them now.
        """

    def evaluate(self, node: Node, *inputs: np.ndarray | None) -> list[np.ndarray]:
        """Runs the registered kernel of `node` once, on arrays of any shapes that its shape rule accepts."""
