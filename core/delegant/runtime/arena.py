"""Gives each tensor of a plan its array."""

from collections.abc import Mapping, Sequence

import numpy as np

from delegant.model.graph import Graph, Node, Tensor
from delegant.plugins.delegate import Partition
from delegant.plugins.host import ALIGNMENT, aligned_zeros
from delegant.runtime.limits import MAX_ARENA_BYTES, check_shape
from delegant.runtime.memory import Lifetime, plan_memory
from delegant.runtime.steps import Values


class Arena:
    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Node | Partition],
        variables: Mapping[int, np.ndarray],
        preserve_all: bool,
    ) -> None:
        self.values: Values = [variables.get(tensor.index, tensor.data) for tensor in graph.tensors]
        for step in steps:
            for tensor in step.inputs if isinstance(step, Partition) else ():
                # A delegate that sees the unfolded graph takes a folded value as an input like any other.
                if (folded := graph.tensors[tensor.index].data) is self.values[tensor.index] is not None:
                    self.values[tensor.index] = copy = aligned_zeros(tensor.shape, tensor.dtype)
                    copy[...], copy.flags.writeable = folded, False
        lifetimes: dict[Tensor, Lifetime] = {}
        for index, (first, last) in _spans(graph, steps, preserve_all).items():
            tensor = graph.tensors[index]
            if self.values[index] is not None or tensor.is_dynamic:
                continue
            check_shape(tensor.shape, tensor.dtype)
            if tensor.dtype.hasobject:
                self.values[index] = aligned_zeros(tensor.shape, tensor.dtype)
            else:
                lifetimes[tensor] = Lifetime(tensor.nbytes + ALIGNMENT, first, last)
        offsets, self.size = plan_memory(list(lifetimes.values()))
        if self.size > MAX_ARENA_BYTES:
            needed, limit = self.size >> 30, MAX_ARENA_BYTES >> 30
            raise ValueError(f"Subgraph {graph.index} needs {needed} GiB, past the limit of {limit} GiB.")
        memory = aligned_zeros((self.size,), np.dtype(np.uint8))
        self._places: dict[int, tuple[int, Lifetime]] = {}
        for (tensor, lifetime), offset in zip(lifetimes.items(), offsets, strict=True):
            self.values[tensor.index] = np.ndarray(tensor.shape, tensor.dtype, memory, offset)
            self._places[tensor.index] = offset, lifetime
        self._end = len(steps)

    def keeps(self, index: int) -> bool:
        """Whether the tensor's array has its value after a run: it is neither fused away nor overwritten."""
        if index not in self._places:
            return self.values[index] is not None
        start, life = self._places[index]
        return life.last == self._end or not any(
            other.first > life.last and offset < start + life.size and start < offset + other.size
            for offset, other in self._places.values()
        )


def _spans(graph: Graph, steps: Sequence[Node | Partition], preserve_all: bool) -> dict[int, list[int]]:
    """The first and the last step in which each tensor is in use."""
    # Inputs keep their values from one invoke to the next, and outputs until the next begins.
    spans = {tensor.index: [0, 0] for tensor in graph.inputs}
    for position, step in enumerate(steps):
        for tensor in step.inputs + step.outputs:
            if tensor is not None:
                spans.setdefault(tensor.index, [position, 0])[1] = len(steps) if preserve_all else position
    for tensor in graph.inputs + graph.outputs:
        spans.setdefault(tensor.index, [0, 0])[1] = len(steps)
    return spans
