"""Places a graph's nodes in rows, so that data flows down the page."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from delegant_cli.explain import GraphRow


class Layout(NamedTuple):
    """Boxes are numbered thus: the nodes, then the graph's inputs, then its outputs."""

    places: list[tuple[float, int]]  # Each box's column and row.
    edges: list[tuple[int, int]]


def lay_out(graph: GraphRow) -> Layout:
    first_output = len(graph.nodes) + len(graph.inputs)
    writers = {tensor.index: box for box, tensor in enumerate(graph.inputs, len(graph.nodes))}
    sources: dict[int, list[int]] = {box: [] for box in range(len(graph.nodes), first_output)}
    for node in graph.nodes:
        sources[node.index] = sorted({writers[t.index] for t in node.inputs if t.index in writers})
        writers.update((tensor.index, node.index) for tensor in node.outputs)
    for box, tensor in enumerate(graph.outputs, first_output):
        sources[box] = [writers[tensor.index]] if tensor.index in writers else []
    edges = [(source, box) for box, above in sources.items() for source in above]
    readers: dict[int, list[int]] = {box: [] for box in sources}
    for source, box in edges:
        readers[source].append(box)
    rows = _rows(sources, readers)
    columns = _columns(rows, sources, readers)
    return Layout([(round(columns[box], 2), rows[box]) for box in sorted(sources)], edges)


def _rows(sources: dict[int, list[int]], readers: dict[int, list[int]]) -> dict[int, int]:
    """Each box just above its first reader, which keeps weights and unrolled steps beside their use."""
    rows: dict[int, int] = {}
    for box, above in sources.items():
        rows[box] = max((rows[source] + 1 for source in above), default=0)
    for box in reversed(sources):
        rows[box] = min((rows[reader] - 1 for reader in readers[box]), default=rows[box])
    return rows


def _columns(
    rows: dict[int, int], sources: dict[int, list[int]], readers: dict[int, list[int]]
) -> dict[int, float]:
    """From the bottom up, each box as near as it can be to the middle of its closest readers."""
    by_row: dict[int, list[int]] = {}
    for box in sources:
        by_row.setdefault(rows[box], []).append(box)
    columns: dict[int, float] = {}
    for row in sorted(by_row, reverse=True):
        wanted = {
            box: fmean([columns[r] for r in readers[box] if rows[r] == row + 1] or [0]) for box in by_row[row]
        }
        # A box that nothing feeds, such as a folded weight, steps aside and leaves the main line straight.
        fed = sorted((box for box in wanted if sources[box]), key=wanted.__getitem__)
        columns.update(zip(fed, _spread([wanted[box] for box in fed]), strict=True))
        edge = max((columns[box] for box in fed), default=float("-inf"))
        for box in sorted((box for box in wanted if not sources[box]), key=wanted.__getitem__):
            edge = columns[box] = max(edge + 1, wanted[box])
    return columns


def _spread(wanted: Sequence[float]) -> list[float]:
    """The nearest places to the sorted `wanted` that are a column apart. Crowded ones move as a block."""
    blocks: list[tuple[float, int]] = []  # The middle of each, and its width.
    for middle in wanted:
        width = 1
        while blocks and middle - blocks[-1][0] < (width + blocks[-1][1]) / 2:
            other, more = blocks.pop()
            middle, width = (middle * width + other * more) / (width + more), width + more
        blocks.append((middle, width))
    return [middle + place - (width - 1) / 2 for middle, width in blocks for place in range(width)]
