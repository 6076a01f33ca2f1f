"""Everything that one interpreter owns, and the order in which it is released."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from delegant.model.graph import Graph, Model, Node
from delegant.model.types import Shape
from delegant.plugins import discovery
from delegant.plugins.catalog import Catalog
from delegant.plugins.delegate import Delegate, release, retain
from delegant.plugins.host import Variable
from delegant.plugins.lifecycle import record
from delegant.runtime.claims import Limits
from delegant.runtime.operators import Operators
from delegant.runtime.subgraph import Subgraph


class SessionHost:
    """The `Host` of one session. Kernels keep it, so it must not keep the session alive in turn."""

    def __init__(self, session: "Session", model: Model, num_threads: int) -> None:
        self._session, self.model, self.num_threads = session, model, num_threads
        self.resources: dict[Hashable, Any] = {}

    def variable(self, handle: Hashable) -> Variable:
        variable: Variable = self.resources.setdefault((Variable, handle), Variable())
        return variable

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self.model.subgraphs):
            raise ValueError(f"it calls subgraph {index}, and the model has {len(self.model.subgraphs)}")
        return self._session.subgraphs[index]

    def specialize(self, subgraph: int, input_shapes: Sequence[Shape]) -> Graph:
        inference = self._subgraph(subgraph).inference(input_shapes)
        inference.raise_problem()
        return inference.remaining

    def subgraph(
        self, index: int, input_shapes: Sequence[Shape] | None = None
    ) -> Callable[..., list[np.ndarray]]:
        subgraph = self._subgraph(index)
        if input_shapes is not None:
            subgraph.allocated(input_shapes)
        return subgraph.call

    def evaluate(self, node: Node, *inputs: np.ndarray | None) -> list[np.ndarray]:
        operators = self._session.operators
        if not (op := operators.catalog.find(node)):
            raise operators.catalog.unresolved_error([node])
        return operators.evaluate(node, op, inputs)


class Session:
    def __init__(
        self,
        model: Model,
        *,
        delegates: Sequence[Delegate] = (),
        registerers: Iterable[discovery.Registerer] = (),
        use_default_delegate: bool = False,
        num_threads: int = 1,
        preserve_all: bool = False,
        strict: bool = False,
        limits: Mapping[str, Limits] | None = None,
    ) -> None:
        self.model, self.preserve_all, self.strict, self.limits = model, preserve_all, strict, limits or {}
        proxy = weakref.proxy(self)
        self.host = SessionHost(proxy, model, num_threads)
        self.operators = Operators(Catalog(registerers), self.host)
        self.subgraphs = [Subgraph(graph, proxy) for graph in model.subgraphs]
        self.delegates: list[Delegate] = []
        self.named_count = len(delegates)
        for graph in model.subgraphs:
            for node in graph.nodes:
                self.operators.catalog.check_version(node)
        record("interpreter", "created")
        self._open = True
        try:
            for delegate in (*delegates, *(discovery.default_delegates() if use_default_delegate else ())):
                retain(delegate, self)
                self.delegates.append(delegate)
            for subgraph in self.subgraphs if delegates else ():
                subgraph.draft(subgraph.input_shapes)
        except BaseException:
            self.close()
            raise

    @cached_property
    def bodies_are_plain(self) -> bool:
        """Whether the default delegate may take WHILE and IF whole: nobody else needs to see inside."""
        nodes = (node for graph in self.model.subgraphs[1:] for node in graph.nodes)
        watched = self.named_count or self.preserve_all or self.limits
        return not watched and all(map(self.operators.catalog.is_own, nodes))

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        for subgraph in self.subgraphs:
            subgraph.close()
        self.operators.close()
        self.host.resources.clear()
        while self.delegates:
            release(self.delegates.pop(), self)
        record("interpreter", "destroyed")
