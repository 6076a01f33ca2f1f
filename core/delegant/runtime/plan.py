"""One subgraph at one set of input shapes: its claims, kernels, arena and steps."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from delegant.model.graph import Node, Tensor
from delegant.plugins.delegate import Delegate, Partition
from delegant.plugins.errors import DelegateWarning, PluginError, describe, failure
from delegant.plugins.host import ALIGNMENT, aligned_zeros
from delegant.plugins.lifecycle import OwnedKernel
from delegant.runtime.claims import Claims
from delegant.runtime.inference import Inference
from delegant.runtime.memory import Lifetime, plan_memory
from delegant.runtime.operators import check_shape
from delegant.runtime.steps import Step, Values, node_step, partition_step

if TYPE_CHECKING:
    from delegant.runtime.session import Session


class Plan:
    def __init__(self, inference: Inference, session: "Session") -> None:
        self.inference, self.graph, self._session = inference, inference.graph, session
        self.claims = Claims(inference, session)
        self.values: Values = []
        self.steps: list[Step] = []
        self.is_allocated = False
        self.may_be_kept = True
        self._kernels: list[OwnedKernel] = []
        self._extents: dict[int, tuple[int, Lifetime]] = {}

    def allocate(self, variables: dict[int, np.ndarray], use_default: bool = True) -> None:
        session = self._session
        while not self.is_allocated:
            self.claims.ask(len(session.delegates) if use_default else session.named_count)
            try:
                self._build(variables)
            finally:
                if not self.is_allocated:
                    self._close_kernels()

    def _build(self, variables: dict[int, np.ndarray]) -> None:
        """Allocates, or rolls back the first delegate that fails."""
        items, ops, operators = self.claims.steps(), self.inference.operators, self._session.operators
        if unresolved := [item for item in items if isinstance(item, Node) and not ops[item.index]]:
            raise operators.catalog.unresolved_error(unresolved)
        self.inference.raise_problem()
        self._place_tensors([item if isinstance(item, Node) else item[1] for item in items], variables)
        for item in items:
            if isinstance(item, Node):
                op = ops[item.index]
                assert op is not None
                try:
                    self.steps.append(node_step(item, op, operators, self.values))
                except Exception as error:
                    raise failure(op.owner, "prepare", item, error) from error
            elif not self._compile(*item):
                return
        self.may_be_kept = all(item[0].keep_kernels for item in items if not isinstance(item, Node))
        self.is_allocated = True

    def _compile(self, delegate: Delegate, partition: Partition, owned: OwnedKernel | None) -> bool:
        try:
            if owned is None:
                self._kernels.append(owned := OwnedKernel(delegate.name, delegate.compile(partition)))
            self.steps.append(partition_step(delegate.name, partition, owned.kernel, self.values))
        except Exception as error:
            if self._session.strict:
                advice = "Without strict_delegates, its nodes go to the next in line."
                raise failure(delegate.name, "compile", partition, error, advice) from error
            self.claims.roll_back(delegate, f"failed to compile: {describe(error)}")
            message = failure(delegate.name, "compile", partition, error, "Its nodes go to the next in line.")
            warnings.warn(str(message), DelegateWarning, stacklevel=2)
            return False
        return True

    def _place_tensors(self, items: Sequence[Node | Partition], variables: dict[int, np.ndarray]) -> None:
        graph, end = self.graph, len(items)
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for step, item in enumerate(items):
            for tensor in filter(None, (*item.inputs, *item.outputs)):
                first.setdefault(tensor.index, step)
                last[tensor.index] = end if self._session.preserve_all else step
        # Inputs keep their values from one invoke to the next, and outputs until the next begins.
        last.update((tensor.index, end) for tensor in (*graph.inputs, *graph.outputs))
        first.update(
            (t.index, 0) for t in (*graph.inputs, *graph.outputs) if t.index not in first or t in graph.inputs
        )

        self.values = [variables.get(tensor.index, tensor.data) for tensor in graph.tensors]
        needed = [graph.tensors[index] for index in first if self.values[index] is None]
        for tensor in needed:
            check_shape(tensor.shape, tensor.dtype)
            if tensor.dtype.hasobject and not tensor.is_dynamic:
                self.values[tensor.index] = aligned_zeros(tensor.shape, tensor.dtype)
        planned = [t for t in needed if not t.is_dynamic and not t.dtype.hasobject]
        lifetimes = [Lifetime(t.nbytes + ALIGNMENT, first[t.index], last[t.index]) for t in planned]
        offsets, size = plan_memory(lifetimes)
        arena = aligned_zeros((size,), np.dtype(np.uint8))
        for tensor, offset in zip(planned, offsets, strict=True):
            self.values[tensor.index] = np.ndarray(tensor.shape, tensor.dtype, arena, offset)
        self._extents = {t.index: extent for t, *extent in zip(planned, offsets, lifetimes, strict=True)}  # type: ignore[misc]

    def holds(self, tensor: Tensor) -> bool:
        """Whether the tensor's array has its value after a run: it is neither fused away nor overwritten."""
        if tensor.index not in self._extents:
            return self.values[tensor.index] is not None
        start, life = self._extents[tensor.index]
        return not any(
            other.first > life.last and offset < start + life.size and start < offset + other.size
            for offset, other in self._extents.values()
        )

    def run(self) -> None:
        try:
            for step in self.steps:
                step.run()
        except Exception as error:
            raise self.failure(step, error) from error
        if self.steps and self.steps[0].once:
            self.steps = [step for step in self.steps if not step.once]

    def failure(self, step: Step, error: Exception) -> PluginError:
        more = f" and {len(step.nodes) - 1} more" if len(step.nodes) > 1 else ""
        return failure(step.owner, "invoke", f"{step.nodes[0]}{more}", error)

    def _close_kernels(self) -> None:
        self.steps = []
        while self._kernels:
            self._kernels.pop().close()

    def close(self) -> None:
        self.is_allocated = False
        self._close_kernels()
        self.claims.close()
        self.values = []
