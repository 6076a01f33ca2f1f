"""A subgraph as it lives in one interpreter: its variables, and a plan for each recent set of shapes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from delegant.model.graph import Graph, altered
from delegant.model.types import Shape
from delegant.plugins.host import aligned_zeros
from delegant.runtime.inference import Corrections, Inference, infer, rewired
from delegant.runtime.limits import check_shape
from delegant.runtime.plan import Plan

if TYPE_CHECKING:
    from delegant.runtime.session import Session

REMEMBERED_SHAPES, REMEMBERED_BYTES = 64, 512 << 20


class Subgraph:
    def __init__(self, source: Graph, session: "Session") -> None:
        self.source, self._session = source, session
        self.stored_shapes = tuple(tensor.shape for tensor in source.inputs)
        self.latest: Plan | None = None
        self.in_use: Plan | None = None  # The user reads and writes this one, so calls may not evict it.
        self._plans: dict[tuple[Shape, ...], Plan] = {}  # The most recently used is last.
        self._inferences: dict[tuple[Shape, ...], Inference] = {}
        self._variables: dict[int, np.ndarray] = {}
        self._variable_indices = [tensor.index for tensor in source.tensors if tensor.is_variable]

    def inference(self, shapes: Sequence[Shape], corrections: Corrections | None = None) -> Inference:
        if (key := tuple(shapes)) not in self._inferences or corrections:
            if len(self._inferences) >= REMEMBERED_SHAPES:
                del self._inferences[next(iter(self._inferences))]
            operators, delegates = self._session.operators, self._session.delegates
            self._inferences[key] = infer(self.source, key, operators, delegates, corrections or {})
        return self._inferences[key]

    def draft(self, shapes: Sequence[Shape]) -> Plan:
        """The plan for these shapes, in which at least the user's delegates have claimed."""
        plan = self._plans.pop(key := tuple(shapes), None)
        if plan is None or (self.latest is not plan and not _is_keepable(self.latest)):
            self._evict()
        plan = self.latest = self._plans[key] = plan or Plan(self.inference(key), self._session)
        while not plan.is_allocated:
            plan.claims.ask(self._session.named_count)
            told, applied = plan.claims.corrections, plan.inference.corrections
            if told.keys() <= applied.keys():
                break
            plan.close()
            plan = self.latest = self._plans[key] = Plan(
                self.inference(key, {**told, **applied}), self._session
            )
        return plan

    def _evict(self) -> None:
        count = size = 0
        for key, plan in reversed(list(self._plans.items())):
            count, size = count + 1, size + plan.footprint
            fits = count < REMEMBERED_SHAPES and size <= REMEMBERED_BYTES
            if plan is not self.in_use and not (fits and _is_keepable(plan)):
                self._plans.pop(key).close()
        self.latest = None

    def allocated(self, shapes: Sequence[Shape], use_default: bool = True) -> Plan:
        try:
            if not (plan := self.draft(shapes)).is_allocated:
                plan.allocate(self.variables(), use_default)
        except MemoryError as error:
            raise RuntimeError(
                f"There is not enough memory for subgraph {self.source.index}. {error}"
            ) from None
        return plan

    def call(self, *inputs: np.ndarray) -> list[np.ndarray]:
        # Shapes first met while running may never come back, so they are not worth compiling for.
        plan = self.allocated([array.shape for array in inputs], use_default=False)
        values = plan.arena.values
        for tensor, array in zip(plan.graph.inputs, inputs, strict=True):
            if array.dtype != (target := values[tensor.index]).dtype:
                raise ValueError(f"subgraph {self.source.index} got {array.dtype} for {tensor}")
            target[...] = array
        plan.invoke()
        return [values[tensor.index].copy() for tensor in plan.graph.outputs]

    def variables(self) -> dict[int, np.ndarray]:
        """The arrays of the variable tensors, which every plan shares."""
        for index in self._variable_indices:
            if index not in self._variables:
                tensor = self.source.tensors[index]
                array = aligned_zeros(check_shape(tensor.shape, tensor.dtype), tensor.dtype)
                if initial := self._initial_value(index):
                    array[...] = initial
                self._variables[index] = array
        return self._variables

    def _initial_value(self, index: int) -> np.generic | bytes:
        tensor = self.source.tensors[index]
        if tensor.dtype.hasobject:
            return b""
        zero = tensor.quantization.zero_point if tensor.quantization and tensor.type == "INT8" else 0
        value: np.generic = np.int64(zero).astype(tensor.dtype)
        return value

    def reset_variables(self) -> None:
        for index, array in self._variables.items():
            array[...] = self._initial_value(index)

    def reset(self) -> None:
        self.reset_variables()
        for plan in self._plans.values():
            plan.reset()

    def resize_variable(self, index: int, shape: Shape) -> None:
        tensors = list(self.source.tensors)
        tensors[index] = altered(tensors[index], shape=shape)
        self.close()
        self.source = rewired(self.source, tensors)
        self._variables.pop(index, None)

    def close(self) -> None:
        self.latest = self.in_use = None
        while self._plans:
            self._plans.popitem()[1].close()
        self._inferences.clear()


def _is_keepable(plan: Plan | None) -> bool:
    return plan is not None and plan.is_allocated and plan.may_be_kept
