"""Calls registered operators: their shape rules, their kernels, and the checks on what they return."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from delegant.model.graph import DependsOnData, Node, Tensor
from delegant.model.types import Shape, as_strings
from delegant.plugins.catalog import Catalog
from delegant.plugins.errors import failure
from delegant.plugins.host import Host
from delegant.plugins.lifecycle import OwnedKernel
from delegant.plugins.registry import Operator

MAX_RANK = 32
MAX_TENSOR_BYTES = 32 << 30


def check_shape(shape: Sequence[int], dtype: np.dtype) -> Shape:
    sizes = tuple(map(int, shape))
    nbytes = dtype.itemsize
    for size in sizes:
        if size < 0:
            raise ValueError(f"shape {list(sizes)} has a negative size")
        nbytes *= size or 1
    if len(sizes) > MAX_RANK:
        raise ValueError(f"rank {len(sizes)} is past the limit of {MAX_RANK}")
    if nbytes > MAX_TENSOR_BYTES:
        raise ValueError(
            f"shape {list(sizes)} is past the limit of {MAX_TENSOR_BYTES >> 30} GiB for a tensor"
        )
    return sizes


def checked_results(results: Any, outputs: Sequence[Tensor]) -> list[np.ndarray]:
    """What a Python kernel returned, as one array of the planned type and shape for each output."""
    if not isinstance(results, tuple | list):
        results = () if results is None else (results,)
    if len(results) != len(outputs):
        raise ValueError(f"it returned {len(results)} arrays for {len(outputs)} outputs")
    arrays = []
    for result, tensor in zip(results, outputs, strict=True):
        array = np.asarray(result, object if isinstance(result, bytes) else None)
        if tensor.type == "STRING":
            array = as_strings(array)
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
        if shapes is None:
            return [None] * len(node.outputs)
        if len(shapes) != len(node.outputs):
            raise ValueError(f"it has {len(node.outputs)} outputs, and should have {len(shapes)}")
        return [
            None if s is None else check_shape(s, t.dtype) for s, t in zip(shapes, node.outputs, strict=True)
        ]

    def call(self, node: Node, op: Operator, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Runs a node whose shapes have been checked. Overflow and NaN are results here, not warnings."""
        with np.errstate(all="ignore"):
            return checked_results(self.kernel(node, op)(node, *inputs), node.outputs)

    def evaluate(self, node: Node, op: Operator, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Runs a node on arrays of any shapes, after its shape rule has seen them."""
        actual = tuple(
            tensor if array is None else replace(tensor, shape=array.shape, data=array, is_dynamic=False)
            for tensor, array in zip(node.inputs, inputs, strict=True)
        )
        node = replace(node, inputs=actual)
        outputs = tuple(with_shape(t, s) for t, s in zip(node.outputs, self.shapes(node, op), strict=True))
        return self.call(replace(node, outputs=outputs), op, inputs)

    def reset(self) -> None:
        for (subgraph, index), owned in self._instances.items():
            try:
                getattr(owned.kernel, "reset", lambda: None)()
            except Exception as error:
                raise failure(
                    owned.owner, "reset", self._host.model.subgraphs[subgraph].nodes[index], error
                ) from error

    def close(self) -> None:
        while self._instances:
            self._instances.popitem()[1].close()


def with_shape(tensor: Tensor, shape: Shape | None) -> Tensor:
    """The tensor with that shape, or marked as dynamic for None."""
    if shape is None:
        return replace(tensor, is_dynamic=True)
    unchanged = shape == tensor.shape and not tensor.is_dynamic
    return tensor if unchanged else replace(tensor, shape=shape, is_dynamic=False)
