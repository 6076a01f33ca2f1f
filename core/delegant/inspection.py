"""What tools ask about a model or an interpreter without running it."""

from collections.abc import Iterable, Sequence

from delegant.model.graph import Graph, Model
from delegant.model.types import Shape
from delegant.plugins.catalog import Catalog
from delegant.plugins.discovery import Registerer
from delegant.plugins.registry import Operator
from delegant.runtime.access import Access
from delegant.runtime.claims import Placement
from delegant.runtime.session import Session


def registered_operators(registerers: Iterable[Registerer] = (), installed: bool = False) -> list[Operator]:
    """Those of `registerers`, then Delegant's own, then, if asked, those of other installed packages."""
    return Catalog(registerers).operators(installed)


def specialize(
    model: Model,
    subgraph: int = 0,
    input_shapes: Sequence[Shape] | None = None,
    *,
    registerers: Iterable[Registerer] = (),
    fold: bool = True,
) -> Graph:
    """A subgraph with its true shapes. Raises PluginError if a node does not fit its shape rule.

    With `fold`, nodes whose results are known are left out, and their outputs have `data`; the others keep
    their indices. An unknown op is no error: the file's shapes stand in behind it.
    """
    session = Session(model, registerers=registerers)
    try:
        body = session.subgraphs[subgraph]
        inference = body.inference(body.stored_shapes if input_shapes is None else input_shapes)
        inference.raise_problem()
        return inference.remaining if fold else inference.unfolded
    finally:
        session.close()


def placement(session: Session, accesses: Sequence[Access], index: int) -> list[Placement]:
    access, graph = accesses[index], session.model.subgraphs[index]
    if plan := access.allocated_plan:
        return plan.claims.placement()
    callers = (node for other in session.model.subgraphs for node in other.nodes if index in node.bodies)
    if caller := next(callers, None):
        row = placement(session, accesses, caller.subgraph)[caller.index]
        if any(delegate.name == row.owner for delegate in session.delegates):
            return [Placement(node.index, node.op, row.owner, {}) for node in graph.nodes]
    claims = access.subgraph.draft(access.input_shapes).claims
    claims.ask(len(session.delegates))
    return claims.placement()
