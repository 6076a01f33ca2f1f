"""Decides which operator serves each node of one interpreter."""

from collections.abc import Iterable
from functools import cache, cached_property

from delegant.model.graph import Node
from delegant.model.schema import BUILTIN_OPS
from delegant.plugins import discovery
from delegant.plugins.errors import PluginError
from delegant.plugins.registry import Operator


@cache
def _own_operators() -> dict[str, Operator]:
    points = discovery.own_entry_points(discovery.REGISTERERS)
    return {op.name: op for point in points for op in discovery.operators_of(point)}


class Catalog:
    """Operators in order of precedence: the user's, Delegant's own, then other installed packages'."""

    def __init__(self, registerers: Iterable[discovery.Registerer] = ()) -> None:
        self._own = _own_operators()
        self._named: dict[str, list[Operator]] = {}
        self._broken: list[str] = []
        self._found: dict[tuple[str, int, bool], Operator | None] = {}
        for registerer in registerers:
            for op in discovery.run_registerer(registerer):
                self._add(op)

    def _add(self, op: Operator) -> None:
        others = self._named.setdefault(op.name, [])
        rivals = [rival for rival in (*others, self._own.get(op.name)) if rival and _overlap(rival, op)]
        if rivals and not op.override and rivals[0].owner != op.owner:
            raise ValueError(
                f"{op.owner!r} registers {op.name}, which {rivals[0].owner!r} already offers. "
                "Pass override=True to registry.op to replace it."
            )
        others.insert(0, op)

    @cached_property
    def _installed(self) -> dict[str, list[Operator]]:
        found: dict[str, list[Operator]] = {}
        for point in discovery.entry_points(discovery.REGISTERERS):
            try:
                for op in discovery.operators_of(point):
                    found.setdefault(op.name, []).append(op)
            except PluginError as error:
                self._broken.append(str(error))
        return found

    def _candidates(self, node: Node) -> list[Operator]:
        own = self._own.get(node.op)
        if own is None or (node.is_custom and node.op in BUILTIN_OPS):
            return self._named.get(node.op) or ([] if own else self._installed.get(node.op, []))
        return [*self._named.get(node.op, ()), own]

    def find(self, node: Node) -> Operator | None:
        """The node's operator, or None when none or several offer it."""
        if (key := (node.op, node.version, node.is_custom)) not in self._found:
            offers = self._candidates(node)
            fitting = [op for op in offers if op.versions is None or node.version in op.versions]
            contested = node.op not in self._named and len({op.owner for op in fitting}) > 1
            self._found[key] = fitting[0] if fitting and not contested else None
        return self._found[key]

    def owns(self, op: Operator | None) -> bool:
        """Whether the operator is Delegant's own, so that its name tells what it computes."""
        return op is not None and op is self._own.get(op.name)

    def operators(self, installed: bool) -> list[Operator]:
        others = (
            [op for ops in self._installed.values() for op in ops if not self.owns(op)] if installed else []
        )
        return [*(op for ops in self._named.values() for op in ops), *self._own.values(), *others]

    def check_version(self, node: Node) -> None:
        if node.is_custom or self.find(node):
            return
        offers = self._candidates(node)
        if offers and all(op.versions and node.version not in op.versions for op in offers):
            raise ValueError(self._version_problem(node))

    def _version_problem(self, node: Node) -> str:
        versions = [version for op in self._candidates(node) for version in op.versions or ()]
        return (
            f"Didn't find op {node.op} in version {node.version}, which {node} needs: versions "
            f"{min(versions)} to {max(versions)} are supported. "
            "Upgrade, or convert the model for an older runtime."
        )

    def unresolved_error(self, nodes: Iterable[Node], notes: Iterable[str] = ()) -> RuntimeError:
        by_op: dict[str, list[Node]] = {}
        for node in nodes:
            by_op.setdefault(node.op, []).append(node)
        lines = [self._unresolved_line(same) for same in by_op.values()] + [*notes]
        lines.append(
            "Install a package that registers each op, pass a registerer in "
            "InterpreterWithCustomOps(custom_op_registerers=[...]), or pass a delegate that takes it."
        )
        return RuntimeError("\n".join([*lines, *self._broken]))

    def _unresolved_line(self, nodes: list[Node]) -> str:
        node = nodes[0]
        places = ", ".join(map(str, nodes[:5])) + (f" and {len(nodes) - 5} more" if len(nodes) > 5 else "")
        line = (
            f"Encountered unresolved {'custom' if node.is_custom else 'builtin'} op: {node.op}, at {places}."
        )
        offers = self._candidates(node)
        if len(owners := sorted({op.owner for op in offers})) > 1:
            return (
                f"{line} Both {' and '.join(map(repr, owners))} offer it; name one in custom_op_registerers."
            )
        if offers and offers[0].versions:
            return f"{line} {self._version_problem(node)}"
        if node.op.startswith("Flex"):
            return f"{line} It is a TensorFlow (Flex) op; converting with builtins alone avoids it."
        return line


def _overlap(first: Operator, second: Operator) -> bool:
    return (
        first.versions is None
        or second.versions is None
        or not set(first.versions).isdisjoint(second.versions)
    )
