"""One subgraph at one set of input shapes: its claims, kernels, arena and steps."""

import ctypes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from delegant.model.graph import Node
from delegant.model.types import Shape
from delegant.plugins.errors import describe, failure, warn
from delegant.plugins.lifecycle import OwnedKernel
from delegant.runtime.arena import Arena
from delegant.runtime.claims import Claims, Share
from delegant.runtime.inference import Inference
from delegant.runtime.steps import BoundStep, Step, node_step, partition_step

if TYPE_CHECKING:
    from delegant.runtime.session import Session

# A tensor's bytes, shape and type. Assigning a contiguous array to the bytes' `raw` copies it in a third of
# the time that NumPy's own assignment takes to start, and any other array raises ValueError.
Writer = tuple["ctypes.Array[ctypes.c_char]", Shape, np.dtype]


class Plan:
    arena: Arena

    def __init__(self, inference: Inference, session: "Session") -> None:
        self.inference, self.graph, self._session = inference, inference.graph, session
        self.claims = Claims(inference, session)
        self.steps: list[Step] = []
        self.is_allocated = False
        self.may_be_kept = True
        self.footprint = 0  # Bytes of all that it computes, as a bound on what its delegates hold too.
        self.shortcut: Callable[[], object] | None = None  # All that `run` would call, when that is one step.
        self._bound: list[BoundStep] = []
        self._has_once = False
        self._kernels: list[OwnedKernel] = []
        # What the user's earlier calls have shown to be safe, by tensor index.
        self.writers: dict[int, Writer] = {}
        self.readers: dict[int, Callable[[], np.ndarray]] = {}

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
        items, ops, session = self.claims.in_order(), self.inference.operators, self._session
        if unresolved := [item for item in items if isinstance(item, Node) and not ops[item.index]]:
            raise session.unresolved_error(unresolved, self.claims.declined)
        self.inference.raise_problem()
        parts = [item if isinstance(item, Node) else item.partition for item in items]
        self.arena = Arena(self.graph, parts, variables, session.preserve_all)
        for item in items:
            if isinstance(item, Share):
                if not self._compile(item):
                    return
            elif op := ops[item.index]:
                try:
                    self._bound.append(node_step(item, op, session.operators, self.arena.values))
                except Exception as error:
                    raise failure(op.owner, "prepare", item, error) from error
        self.steps = [bound.step for bound in self._bound]
        self.may_be_kept = all(item.delegate.keep_kernels for item in items if isinstance(item, Share))
        self.footprint = sum(t.nbytes for t in self.graph.tensors if t.data is None and not t.is_dynamic)
        self._settle(self._bound)
        self.is_allocated = True

    def _compile(self, share: Share) -> bool:
        delegate, partition, owned = share
        try:
            if owned is None:
                self._kernels.append(owned := OwnedKernel(delegate.name, delegate.compile(partition)))
            self._bound.append(partition_step(delegate.name, partition, owned.kernel, self.arena.values))
        except Exception as error:
            if self._session.strict:
                advice = "Without strict_delegates, its nodes go to the next in line."
                raise failure(delegate.name, "compile", partition, error, advice) from error
            self.claims.roll_back(partition, f"failed to compile: {describe(error)}")
            warn(
                str(failure(delegate.name, "compile", partition, error, "Its nodes go to the next in line."))
            )
            return False
        return True

    def _settle(self, bound: list[BoundStep]) -> None:
        self._bound, self._has_once = bound, any(step.once for step in bound)
        self.shortcut = bound[0].run if len(bound) == 1 and bound[0].in_place else None

    @np.errstate(all="ignore")  # Overflow and NaN are results here, not warnings.
    def run(self, times: list[tuple[Step, float]] | None = None) -> None:
        try:
            if times is None:
                for bound in self._bound:
                    bound.run()
            else:
                for bound in self._bound:
                    start = time.perf_counter()
                    bound.run()
                    times.append((bound.step, time.perf_counter() - start))
        except Exception as error:
            raise failure(bound.step.owner, "invoke", bound.step, error) from error
        if self._has_once:
            self._settle([bound for bound in self._bound if not bound.once])

    def invoke(self) -> None:
        try:
            (self.shortcut or self.run)()
        except Exception as error:
            self.explain(error)

    def explain(self, error: Exception) -> NoReturn:
        """Names the step of an error from `shortcut`. One from `run` names it already."""
        if self.shortcut is None:
            raise
        step = self._bound[0].step
        raise failure(step.owner, "invoke", step, error) from error

    def reset(self) -> None:
        for kernel in self._kernels:
            kernel.reset()
        self.claims.reset()

    def _close_kernels(self) -> None:
        self._settle([])
        while self._kernels:
            self._kernels.pop().close()

    def close(self) -> None:
        self.is_allocated = False
        self._close_kernels()
        self.claims.close()
