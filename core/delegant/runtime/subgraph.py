"""A subgraph as it lives in one interpreter: its variables, and a plan for each recent set of shapes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from delegant.model.graph import Graph, Tensor
from delegant.model.types import Shape
from delegant.plugins.host import aligned_zeros
from delegant.runtime.inference import Inference, infer
from delegant.runtime.operators import check_shape
from delegant.runtime.plan import Plan

if TYPE_CHECKING:
    from delegant.runtime.session import Session

REMEMBERED_SHAPES = 8


class Subgraph:
    def __init__(self, source: Graph, session: "Session") -> None:
        self.source, self._session = source, session
        self.input_shapes = tuple(tensor.shape for tensor in source.inputs)  # What the user last asked for.
        self._plans: dict[tuple[Shape, ...], Plan] = {}  # The most recently used is last.
        self._inferences: dict[tuple[Shape, ...], Inference] = {}
        self._variables: dict[int, np.ndarray] | None = None

    def inference(self, shapes: Sequence[Shape]) -> Inference:
        if (key := tuple(shapes)) not in self._inferences:
            if len(self._inferences) >= REMEMBERED_SHAPES:
                del self._inferences[next(iter(self._inferences))]
            session = self._session
            self._inferences[key] = infer(self.source, key, session.operators, session.delegates)
        return self._inferences[key]

    def draft(self, shapes: Sequence[Shape]) -> Plan:
        """The plan for these shapes, in which at least the user's delegates have claimed."""
        plan = self._plans.pop(key := tuple(shapes), None)
        for old_key, old in list(self._plans.items()):
            if not (old.is_allocated and old.may_be_kept) or len(self._plans) >= REMEMBERED_SHAPES:
                self._plans.pop(old_key).close()
        plan = self._plans[key] = plan or Plan(self.inference(key), self._session)
        plan.claims.ask(self._session.named_count)
        return plan

    def allocated(self, shapes: Sequence[Shape], use_default: bool = True) -> Plan:
        plan = self.draft(shapes)
        plan.allocate(self.variables, use_default)
        return plan

    @property
    def variables(self) -> dict[int, np.ndarray]:
        if self._variables is None:
            tensors = [tensor for tensor in self.source.tensors if tensor.is_variable]
            self._variables = {
                t.index: aligned_zeros(check_shape(t.shape, t.dtype), t.dtype) for t in tensors
            }
            self.reset_variables()
        return self._variables

    def reset_variables(self) -> None:
        for index, array in self.variables.items():
            array[...] = _initial_value(self.source.tensors[index])

    def call(self, *inputs: np.ndarray) -> list[np.ndarray]:
        # Shapes first met while running may never come back, so they are not worth compiling for.
        plan = self.allocated([array.shape for array in inputs], use_default=False)
        for tensor, array in zip(plan.graph.inputs, inputs, strict=True):
            if array.dtype != tensor.dtype:
                raise ValueError(f"subgraph {self.source.index} got {array.dtype} for {tensor}")
            plan.values[tensor.index][...] = array
        plan.run()
        return [plan.values[tensor.index].copy() for tensor in plan.graph.outputs]

    def close(self) -> None:
        while self._plans:
            self._plans.popitem()[1].close()
        self._inferences.clear()


def _initial_value(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization and tensor.type == "INT8" else 0
