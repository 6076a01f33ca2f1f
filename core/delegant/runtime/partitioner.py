"""Orders claimed nodes into few partitions, with no cycle between them."""

import heapq
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from delegant.model.graph import Node


class Claim(NamedTuple):
    """Nodes with equal `owner` may share a partition, and those that also have equal `group` must."""

    owner: tuple[int, ...]
    group: Hashable | None = None


def partition(
    nodes: Sequence[Node], claims: Mapping[int, Claim], is_ordered: Callable[[Node], bool]
) -> list[list[Node]]:
    """Runs of nodes in an order in which they can execute. An unclaimed node is a run of its own.

    Unclaimed nodes go as soon as they can, since they cost no partition and may unblock claimed ones. Then
    one owner takes all that it can reach. With a single owner this gives the fewest partitions possible.
    """
    if not claims:
        return [[node] for node in nodes]
    if len(claims) == len(nodes) and len({claim.owner for claim in claims.values()}) == 1:
        return [list(nodes)]
    units = _units(nodes, claims)
    successors, waiting = _edges(nodes, units, is_ordered)
    members: dict[int, list[Node]] = {}
    for node in nodes:
        members.setdefault(units[node.index], []).append(node)

    unclaimed: list[int] = []
    ready: dict[tuple[int, ...], list[int]] = {}
    earliest: list[int] = []  # Claimed units that became ready; those already placed are skipped.

    def unblock(unit: int) -> None:
        if unit in claims:
            ready.setdefault(claims[unit].owner, []).append(unit)
        heapq.heappush(earliest if unit in claims else unclaimed, unit)

    def place(unit: int) -> list[Node]:
        for successor in successors[unit]:
            waiting[successor] -= 1
            if not waiting[successor]:
                unblock(successor)
        return members.pop(unit)

    for unit in members:
        if not waiting[unit]:
            unblock(unit)
    runs = []
    while unclaimed or earliest:
        if unclaimed:
            runs.append(place(heapq.heappop(unclaimed)))
        elif (first := heapq.heappop(earliest)) in members:
            queue, run = ready[claims[first].owner], []
            while queue:
                run += place(queue.pop())
            runs.append(sorted(run, key=lambda node: node.index))
    if members:
        stuck = next(group for group in members.values() if len(group) > 1)
        indices = [node.index for node in stuck]
        raise ValueError(f"nodes {indices} cannot stay together: a path between them leaves the group")
    return runs


def _units(nodes: Sequence[Node], claims: Mapping[int, Claim]) -> dict[int, int]:
    """For each node, the first node of the group that it moves with."""
    first: dict[Claim, int] = {}
    units = {}
    for node in nodes:
        claim = claims.get(node.index)
        units[node.index] = (
            first.setdefault(claim, node.index) if claim and claim.group is not None else node.index
        )
    return units


def _edges(
    nodes: Sequence[Node], units: Mapping[int, int], is_ordered: Callable[[Node], bool]
) -> tuple[dict[int, set[int]], dict[int, int]]:
    successors: dict[int, set[int]] = {unit: set() for unit in units.values()}
    waiting = dict.fromkeys(successors, 0)
    writer: dict[int, int] = {}
    last_ordered = None
    for node in nodes:
        unit = units[node.index]
        before = [writer.get(tensor.index) for tensor in node.present_inputs]
        if is_ordered(node):
            before.append(last_ordered)
            last_ordered = unit
        for other in before:
            if other is not None and other != unit and unit not in successors[other]:
                successors[other].add(unit)
                waiting[unit] += 1
        writer.update((tensor.index, unit) for tensor in node.outputs)
    return successors, waiting
