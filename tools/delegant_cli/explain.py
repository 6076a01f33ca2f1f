"""`delegant explain`: who runs each node, and why the others do not."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Unpack

import click

from delegant import Interpreter, Step, Tensor
from delegant_cli.console import json_option, note, print_json, print_table, say, write_file
from delegant_cli.loading import (
    ModelSource,
    Plugins,
    model_argument,
    open_interpreter,
    output_option,
    plugin_options,
)


@dataclass(frozen=True)
class TensorRow:
    index: int
    name: str
    type: str
    shape: Sequence[int] | None  # None if it is known only at run time.


@dataclass(frozen=True)
class NodeRow:
    index: int
    op: str
    owner: str
    partition: int | None
    declined: Mapping[str, str]
    inputs: list[TensorRow]
    outputs: list[TensorRow]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class PartitionRow:
    index: int
    owner: str
    nodes: list[int]
    boundary_bytes: int  # What enters and leaves it on each invoke.


@dataclass(frozen=True)
class Refusal:
    delegate: str
    reason: str
    ops: list[str]
    nodes: list[int]


@dataclass(frozen=True)
class GraphRow:
    index: int
    name: str
    inputs: list[TensorRow]
    outputs: list[TensorRow]
    owners: dict[str, int]
    partitions: list[PartitionRow]
    refusals: list[Refusal]  # The commonest first.
    nodes: list[NodeRow]


@dataclass(frozen=True)
class Explanation:
    problem: str | None  # Why the model cannot run.
    subgraphs: list[GraphRow]


def explain(model: ModelSource, **plugins: Unpack[Plugins]) -> Explanation:
    """Allocates `model` and reports how it was split. One that cannot run is explained as far as it got."""
    with open_interpreter(model, **plugins) as interpreter:
        try:
            interpreter.allocate_tensors()
            problem = None
        except (ValueError, RuntimeError) as error:
            problem = str(error)
        rows, taken_whole = [], set[int]()
        for graph in interpreter.model.subgraphs:
            steps = []
            if graph.index not in taken_whole:
                with suppress(ValueError, RuntimeError):  # Placement still says who would run its nodes.
                    steps = [step for step in interpreter.steps(graph.index) if step.is_partition]
            delegated = graph.nodes if graph.index in taken_whole else [n for s in steps for n in s.nodes]
            taken_whole.update(body for node in delegated for body in node.bodies)
            rows.append(_graph_row(interpreter, graph.index, steps))
        return Explanation(problem, rows)


def _tensor_rows(tensors: Iterable[Tensor]) -> list[TensorRow]:
    return [TensorRow(t.index, t.name, t.type.lower(), None if t.is_dynamic else t.shape) for t in tensors]


def _graph_row(interpreter: Interpreter, index: int, steps: Sequence[Step]) -> GraphRow:
    graph, placement = interpreter.graph(index), interpreter.placement(index)
    partitions = [
        PartitionRow(
            number,
            step.owner,
            [n.index for n in step.nodes],
            sum(t.nbytes for t in step.inputs + step.outputs),
        )
        for number, step in enumerate(steps)
    ]
    within = {node: partition.index for partition in partitions for node in partition.nodes}
    nodes = [
        NodeRow(
            row.index, row.op, row.owner, within.get(row.index), row.declined,
            _tensor_rows(node.present_inputs), _tensor_rows(node.outputs), dict(node.options),
        )
        for row, node in zip(placement, graph.nodes, strict=True)
    ]  # fmt: skip
    declined: dict[tuple[str, str], list[NodeRow]] = {}
    for node in nodes:
        for refusal in node.declined.items():
            declined.setdefault(refusal, []).append(node)
    refusals = [
        Refusal(*refusal, sorted({node.op for node in same}), [node.index for node in same])
        for refusal, same in sorted(declined.items(), key=lambda item: -len(item[1]))
    ]
    owners = dict(Counter(node.owner for node in nodes).most_common())
    ends = _tensor_rows(graph.inputs), _tensor_rows(graph.outputs)
    return GraphRow(index, graph.name, *ends, owners, partitions, refusals, nodes)


def spans(numbers: Iterable[int], most: int = 8) -> str:
    """Such as "0-4, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0])]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most))


def _describe(tensors: Iterable[TensorRow]) -> str:
    return ", ".join(f"{t.type} {'[?]' if t.shape is None else list(t.shape)}" for t in tensors)


def _print(graph: GraphRow) -> None:
    print_table(
        ["Node", "Op", "Owner", "Partition", "Outputs"],
        (
            [n.index, n.op, n.owner, "" if n.partition is None else n.partition, _describe(n.outputs)]
            for n in graph.nodes
        ),
        right=["Node", "Partition"],
    )
    if graph.partitions:
        say()
        print_table(
            ["Partition", "Owner", "Size", "Bytes in and out", "Nodes"],
            (
                [p.index, p.owner, len(p.nodes), f"{p.boundary_bytes:,}", spans(p.nodes)]
                for p in graph.partitions
            ),
            right=["Partition", "Size", "Bytes in and out"],
        )
    for refusal in graph.refusals:
        say()
        say(f"{refusal.delegate} declined {len(refusal.nodes)}: {refusal.reason}")
        say(f"  {', '.join(refusal.ops)} at {spans(refusal.nodes)}")
    say()
    say(f"{len(graph.nodes)} nodes: " + ", ".join(f"{n} {owner}" for owner, n in graph.owners.items()))


@click.command("explain")
@model_argument
@output_option("--html", help="Write a self-contained page that draws the graph, coloured by owner.")
@plugin_options
@json_option
def command(model: str, html: Path | None, plugins: Plugins, as_json: bool) -> None:
    """Show who runs each node of MODEL, the partitions, and every refusal grouped by its reason.

    A node is "folded" if it was computed once, at load. The exit status is 1 if the model cannot run.

    \b
    delegant explain model.tflite
    delegant explain model.tflite --delegate onnxruntime --html model.html
    """
    explanation = explain(model, **plugins)
    if html:
        from delegant_cli.page import render_page

        write_file(html, render_page(explanation, Path(model).name))
        note(f"Wrote {html}")
    if as_json:
        print_json(explanation)
    elif not html:
        for graph in explanation.subgraphs:
            if graph.index:
                say()
                say(f"Subgraph {graph.index}: {graph.name}")
            _print(graph)
    if explanation.problem:
        note(f"The model cannot run. {explanation.problem}")
        raise SystemExit(1)
