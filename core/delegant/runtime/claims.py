"""Asks delegates, in order, which nodes of a subgraph they take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from delegant.model.graph import Graph, Node, Tensor
from delegant.model.types import Shape
from delegant.plugins.delegate import Accept, Decline, Delegate, Offer, Partition, Verdict
from delegant.plugins.errors import failure
from delegant.plugins.lifecycle import OwnedKernel
from delegant.runtime.inference import Inference
from delegant.runtime.partitioner import Claim, partition

if TYPE_CHECKING:
    from delegant.runtime.session import Session


class Placement(NamedTuple):
    index: int  # type: ignore[assignment]
    op: str
    owner: str  # A delegate's or a registerer's name, "folded", or "unresolved".
    declined: dict[str, str]


class Limits(NamedTuple):
    """What the user keeps from a delegate. Past `max_partitions`, the smallest partitions are given up."""

    skip_ops: Sequence[str] = ()
    skip_nodes: Sequence[int] = ()  # Of the main subgraph.
    max_partitions: int | None = None


class Share(NamedTuple):
    """A partition, its delegate, and its kernel if the delegate gave one with its claim."""

    delegate: Delegate
    partition: Partition
    kernel: OwnedKernel | None


class Claims:
    def __init__(self, inference: Inference, session: "Session") -> None:
        self._inference, self._session = inference, session
        self._asked = 0
        self.corrections: dict[int, Sequence[Shape | None]] = {}  # Output shapes that delegates have told.
        self._claims: dict[int, Claim] = {}  # An owner is (the delegate's place in line, its kernel's id).
        self._declined: dict[int, dict[str, str]] = {}
        self._ready_made: dict[tuple[int, ...], OwnedKernel] = {}

    def ask(self, count: int) -> None:
        """Lets the first `count` delegates in line claim, unless they already have."""
        while self._asked < count:
            self._ask(self._asked)
            self._asked += 1

    def _ask(self, place: int) -> None:
        delegate = self._session.delegates[place]
        graph = self._graph_for(delegate)
        nodes = [node for node in graph.nodes if node.index not in self._claims]
        if not nodes and place >= self._session.named_count:
            return
        withheld = {node.index: Decline(why) for node in nodes if (why := self._withheld(node, place))}
        offered = tuple(node for node in nodes if node.index not in withheld)

        def preview(indices: Iterable[int], fixed: Iterable[Iterable[int]] = ()) -> list[Partition]:
            held = {index: Claim((place, -2 - n), n) for n, group in enumerate(fixed) for index in group}
            free = {node.index for node in offered} - held.keys()
            wanted = dict.fromkeys(free.intersection(indices), Claim((place, -1)))
            runs = self._runs(self._claims | held | wanted)
            return [self._partition(run, graph) for run in runs if run[0].index in wanted]

        verdicts = _verdicts(delegate, Offer(offered, graph, self._session.host, preview)) | withheld
        plain = Claim((place, 0))
        for index, verdict in verdicts.items():
            if isinstance(verdict, Decline):
                self._declined.setdefault(index, {})[delegate.name] = str(verdict.reason)
                continue
            if verdict.shapes is not None and not self._inference.operators[index]:
                self.corrections[index] = verdict.shapes
            if verdict.kernel is None:
                self._claims[index] = plain if verdict.group is None else Claim(plain.owner, verdict.group)
            else:
                owner = (place, id(verdict.kernel))
                self._claims[index] = Claim(owner, owner)
                if owner not in self._ready_made:
                    self._ready_made[owner] = OwnedKernel(delegate.name, verdict.kernel)
        self._check_partitions(place)

    def _graph_for(self, delegate: Delegate) -> Graph:
        return self._inference.unfolded if delegate.unfolded else self._inference.remaining

    def _withheld(self, node: Node, place: int) -> str | None:
        session, delegate = self._session, self._session.delegates[place]
        limits = session.limits.get(delegate.name)
        if limits and (node.op in limits.skip_ops or (node.index in limits.skip_nodes and not node.subgraph)):
            return "kept off by delegate_limits"
        if node.index in self._inference.problems:
            return "its shapes, types or options do not fit"
        is_dynamic = node.index in self._inference.dynamic
        if is_dynamic and not delegate.dynamic_shapes and self._inference.operators[node.index]:
            return "its shapes are known only at run time"
        if place >= session.named_count:
            if not session.operators.catalog.owns(self._inference.operators[node.index]):
                return "its operator is not one of Delegant's own"
            if node.bodies and not session.bodies_are_plain:
                return "its subgraphs are delegated on their own"
        return None

    def _check_partitions(self, place: int) -> None:
        delegate = self._session.delegates[place]
        limit = self._session.limits.get(delegate.name, Limits()).max_partitions
        if limit is None and all(claim.group is None for claim in self._claims.values()):
            return
        try:
            runs = [run for run in self._runs(self._claims) if self._place_of(run[0].index) == place]
        except ValueError as error:
            self._withdraw([index for index in self._claims if self._place_of(index) == place])
            raise failure(
                delegate.name, "claim", "a group", error, "Claim the nodes between them too."
            ) from None
        if limit is not None:
            excess = [node.index for run in sorted(runs, key=len, reverse=True)[limit:] for node in run]
            self._withdraw(excess, delegate.name, f"past the {limit} partitions that delegate_limits allows")

    def _place_of(self, index: int) -> int | None:
        claim = self._claims.get(index)
        return None if claim is None else claim.owner[0]

    def _withdraw(self, indices: Iterable[int], name: str = "", reason: str = "") -> None:
        for index in indices:
            if kernel := self._ready_made.pop(self._claims.pop(index).owner, None):
                kernel.close()
            if name:
                self._declined.setdefault(index, {})[name] = reason

    def roll_back(self, failed: Partition, reason: str) -> None:
        """Takes all nodes from the partition's delegate. Those after it in line will be asked again."""
        places = {index: claim.owner[0] for index, claim in self._claims.items()}
        place = places[failed.nodes[0].index]
        name = self._session.delegates[place].name
        self._withdraw([index for index, at in places.items() if at == place], name, reason)
        self._withdraw([index for index, at in places.items() if at > place])
        self._asked = place + 1

    def _runs(self, claims: Mapping[int, Claim]) -> list[list[Node]]:
        folded = self._inference.folded
        nodes = [
            node for node in self._inference.graph.nodes if node.index in claims or node.index not in folded
        ]
        return partition(
            nodes, claims, (lambda _: True) if self._session.keep_order else self._inference.is_ordered
        )

    def _partition(self, run: Sequence[Node], graph: Graph) -> Partition:
        """The partition of `run`, in the view of the graph that its delegate sees."""
        inference, inside = self._inference, {node.index for node in run}
        nodes = tuple(run if graph is inference.remaining else (graph.nodes[node.index] for node in run))
        written = {tensor.index: tensor for node in nodes for tensor in node.outputs}
        read = {tensor.index: tensor for node in nodes for tensor in node.inputs if tensor is not None}
        inputs = (t for t in read.values() if t.index not in written and (t.data is None or t.is_variable))
        wanted = written.keys() if self._session.preserve_all else inference.results
        is_whole = len(inside) == len(inference.remaining.nodes) and graph is inference.remaining

        def leaves(tensor: Tensor) -> bool:
            readers = () if is_whole else inference.remaining.consumers(tensor)
            is_needed = tensor.index in wanted or any(node.index not in inside for node in readers)
            return is_needed and inference.graph.tensors[tensor.index].data is None

        return Partition(
            nodes, tuple(inputs), tuple(filter(leaves, written.values())), graph, self._session.host
        )

    def in_order(self) -> list[Node | Share]:
        """In execution order: each node left to its operator, and each delegate's partitions."""
        found: list[Node | Share] = []
        for run in self._runs(self._claims):
            if claim := self._claims.get(run[0].index):
                delegate = self._session.delegates[claim.owner[0]]
                part = self._partition(run, self._graph_for(delegate))
                found.append(Share(delegate, part, self._ready_made.get(claim.owner)))
            else:
                found.append(run[0])
        return found

    def has_claims(self, place: int) -> bool:
        return any(claim.owner[0] == place for claim in self._claims.values())

    def declined(self, index: int) -> dict[str, str]:
        return dict(self._declined.get(index, {}))

    def reasons(self, name: str) -> list[str]:
        return [declined[name] for declined in self._declined.values() if name in declined]

    def placement(self) -> list[Placement]:
        def owner(index: int) -> str:
            if (place := self._place_of(index)) is not None:
                return self._session.delegates[place].name
            op = self._inference.operators[index]
            return "folded" if index in self._inference.folded else op.owner if op else "unresolved"

        nodes = self._inference.graph.nodes
        return [Placement(n.index, n.op, owner(n.index), self.declined(n.index)) for n in nodes]

    def reset(self) -> None:
        for kernel in self._ready_made.values():
            kernel.reset()

    def close(self) -> None:
        while self._ready_made:
            self._ready_made.popitem()[1].close()


def _verdicts(delegate: Delegate, offer: Offer) -> dict[int, Verdict]:
    place: object = f"nodes of subgraph {offer.graph.index}"
    verdicts = {}
    try:
        selected = delegate.select(offer)
        for node in offer.nodes:
            place = node
            verdict = (
                delegate.claim(node) if selected is None else selected.get(node.index, Decline("not claimed"))
            )
            if not isinstance(verdict, (Accept, Decline)):
                raise ValueError(f"it answered {verdict!r}, and not ACCEPT or Decline(reason)")
            verdicts[node.index] = verdict
    except Exception as error:
        raise failure(
            delegate.name, "claim", place, error, "Mend the delegate, or run without it."
        ) from error
    return verdicts
