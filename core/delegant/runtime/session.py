"""Everything that one interpreter owns, and the order in which it is released."""

import atexit
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from delegant.model.graph import Graph, Model, Node
from delegant.model.types import Shape
from delegant.plugins import discovery
from delegant.plugins.catalog import Catalog
from delegant.plugins.delegate import Delegate, release, retain
from delegant.plugins.errors import warn
from delegant.plugins.host import Variable
from delegant.plugins.lifecycle import record
from delegant.runtime.claims import Limits
from delegant.runtime.gate import Gate
from delegant.runtime.limits import check_nesting
from delegant.runtime.operators import Operators
from delegant.runtime.subgraph import Subgraph


class SessionHost:
    """The `Host` of one session. Kernels keep it, so it must not keep the session alive in turn."""

    def __init__(self, session: "Session", model: Model, num_threads: int) -> None:
        self._session, self.model, self.num_threads = session, model, num_threads
        self.resources: dict[Hashable, Any] = {}

    def variable(self, handle: Hashable) -> Variable:
        variable: Variable | None = self.resources.get(key := (Variable, handle))
        return variable or self.resources.setdefault(key, Variable())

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
    _open = False

    def __init__(
        self,
        model: Model,
        *,
        delegates: Sequence[Delegate] = (),
        registerers: Iterable[discovery.Registerer] = (),
        use_default_delegate: bool = False,
        num_threads: int = 1,
        preserve_all: bool = False,
        keep_order: bool = False,
        strict: bool = False,
        limits: Mapping[str, Limits] | None = None,
    ) -> None:
        self.model, self.preserve_all, self.strict, self.limits = model, preserve_all, strict, limits or {}
        self.keep_order = keep_order
        check_nesting(model)
        self.gate, proxy = Gate(), weakref.proxy(self)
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
        _living.add(self)
        try:
            for delegate in delegates:
                self._adopt(delegate)
            if use_default_delegate:
                for delegate in discovery.default_delegates(unless={named.name for named in delegates}):
                    self._adopt(delegate)
            if delegates:
                self._offer_to_named()
        except BaseException:
            self.close()
            raise

    def _adopt(self, delegate: Delegate) -> None:
        retain(delegate, self)
        self.delegates.append(delegate)

    def _offer_to_named(self) -> None:
        claims = [subgraph.draft(subgraph.stored_shapes).claims for subgraph in self.subgraphs]
        for place, delegate in enumerate(self.delegates[: self.named_count]):
            if not any(claim.has_claims(place) for claim in claims):
                reasons = Counter(reason for claim in claims for reason in claim.reasons(delegate.name))
                commonest = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(3))
                warn(
                    f"Delegate {delegate.name!r} takes no node of this model: {commonest or 'none was free'}."
                )

    def unresolved_error(self, nodes: list[Node], declined: Callable[[int], dict[str, str]]) -> RuntimeError:
        """Lists other subgraphs' unknown ops too, where no delegate might take them."""
        catalog, named = self.operators.catalog, {d.name for d in self.delegates[: self.named_count]}
        notes = {
            f"Delegate {name!r} did not take {node.op}: {reason}."
            for node in nodes
            for name, reason in declined(node.index).items()
            if name in named
        }
        others = (
            [] if named else [graph for graph in self.model.subgraphs if graph.index != nodes[0].subgraph]
        )
        nodes = nodes + [node for graph in others for node in graph.nodes if not catalog.find(node)]
        return catalog.unresolved_error(nodes, sorted(notes))

    @cached_property
    def bodies_are_plain(self) -> bool:
        """Whether the default delegate may take WHILE and IF whole: nobody else needs to see inside."""
        nodes = (node for graph in self.model.subgraphs[1:] for node in graph.nodes)
        watched = self.named_count or self.preserve_all or self.limits
        catalog = self.operators.catalog
        return not watched and all(catalog.owns(catalog.find(node)) for node in nodes)

    def reset_variables(self) -> None:
        for subgraph in self.subgraphs:
            subgraph.reset()
        self.operators.reset()

    def close(self) -> None:
        if not self._open:
            return
        self._open, self.gate.is_closed = False, True
        for subgraph in self.subgraphs:
            subgraph.close()
        self.operators.close()
        self.host.resources.clear()
        while self.delegates:
            release(self.delegates.pop(), self)
        record("interpreter", "destroyed")

    def __del__(self) -> None:
        self.close()


_living: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _close_living() -> None:
    for session in list(_living):
        with suppress(RuntimeError), session.gate:  # A daemon thread may still be inside its kernels.
            session.close()
