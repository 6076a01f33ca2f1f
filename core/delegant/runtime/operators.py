"""Calls registered operators: their shape rules, their kernels, and the checks on what they return."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from delegant.model.graph import DependsOnData, Node, Tensor, altered
from delegant.model.types import Shape, as_strings
from delegant.plugins.catalog import Catalog
from delegant.plugins.host import Host
from delegant.plugins.lifecycle import OwnedKernel
from delegant.plugins.registry import Operator
from delegant.runtime.limits import check_shape


def checked_shapes(shapes: Sequence[Shape | None], node: Node) -> list[Shape | None]:
    if len(shapes) != len(node.outputs):
        raise ValueError(f"it has {len(node.outputs)} outputs, and should have {len(shapes)}")
    return [None if s is None else check_shape(s, t.dtype) for s, t in zip(shapes, node.outputs, strict=True)]


def checked_results(results: Any, outputs: Sequence[Tensor]) -> list[np.ndarray]:
    """What a Python kernel returned, as one array of the planned type and shape for each output."""
    if not isinstance(results, (tuple, list)):
        results = () if results is None else (results,)
    if len(results) != len(outputs):
        raise ValueError(f"it returned {len(results)} arrays for {len(outputs)} outputs")
    arrays = []
    for result, tensor in zip(results, outputs, strict=True):
        array = as_strings(result) if tensor.type == "STRING" else np.asarray(result)
        if array.dtype != tensor.dtype or (array.shape != tensor.shape and not tensor.is_dynamic):
            raise ValueError(f"it returned {array.dtype} {list(array.shape)} for {tensor}")
        arrays.append(array)
    return arrays


class Operators:
    """One interpreter's kernels. A class is made once for each node, so its state outlives a resize."""

    def __init__(self, catalog: Catalog, host: Host) -> None:
        self.catalog, self._host = catalog, host
        self._instances: dict[tuple[int, int], OwnedKernel] = {}

    def kernel(self, node: Node, op: Operator) -> Callable[..., Any]:
        if not isinstance(op.implementation, type):
            return op.implementation
        if (key := (node.subgraph, node.index)) not in self._instances:
            instance = op.implementation(node, self._host) if op.uses_host else op.implementation(node)
            self._instances[key] = OwnedKernel(op.owner, instance)
        return self._instances[key].kernel

    def has_rule(self, op: Operator) -> bool:
        return op.shapes is not None or hasattr(op.implementation, "shapes")

    def shapes(self, node: Node, op: Operator) -> list[Shape | None]:
        """Each output's shape by the operator's rule, or None where that cannot be known yet."""
        try:
            rule = op.shapes or getattr(self.kernel(node, op), "shapes", None)
            shapes = rule(node) if rule else None
        except DependsOnData:
            shapes = None
        return [None] * len(node.outputs) if shapes is None else checked_shapes(shapes, node)

    @np.errstate(all="ignore")
    def call(self, node: Node, op: Operator, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Runs a node whose shapes have been checked. Overflow and NaN are results here, not warnings."""
        return checked_results(self.kernel(node, op)(node, *inputs), node.outputs)

    def specialized(
        self, node: Node, op: Operator, inputs: Sequence[np.ndarray | None], with_values: bool = True
    ) -> Node:
        """The node as its shape rule finds it for these arrays, or for their shapes alone."""
        actual = tuple(
            tensor
            if array is None
            else altered(
                tensor, shape=array.shape, data=array if with_values else tensor.data, is_dynamic=False
            )
            for tensor, array in zip(node.inputs, inputs, strict=True)
        )
        node = altered(node, inputs=actual)
        shapes = self.shapes(node, op)
        return altered(node, outputs=tuple(map(with_shape, node.outputs, shapes)))

    def evaluate(self, node: Node, op: Operator, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Runs a node on arrays of any shapes, after its shape rule has seen them."""
        return self.call(self.specialized(node, op, inputs), op, inputs)

    def reset(self) -> None:
        for owned in self._instances.values():
            owned.reset()

    def close(self) -> None:
        while self._instances:
            self._instances.popitem()[1].close()


def with_shape(tensor: Tensor, shape: Shape | None) -> Tensor:
    """The tensor with that shape, or marked as dynamic for None."""
    if shape is None:
        return tensor if tensor.is_dynamic else altered(tensor, is_dynamic=True)
    unchanged = shape == tensor.shape and not tensor.is_dynamic
    return tensor if unchanged else altered(tensor, shape=shape, is_dynamic=False)
