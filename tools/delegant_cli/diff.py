"""`delegant diff`: where a delegate's results depart from the reference kernels'."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Unpack

import click
import numpy as np

from delegant import Interpreter, Tensor
from delegant_cli.console import json_option, print_json, print_table, say
from delegant_cli.data.inputs import Scaling, tensor_names
from delegant_cli.loading import (
    ModelSource,
    Plugins,
    load_choice,
    model_argument,
    open_interpreter,
    plugin_options,
)
from delegant_cli.samples import sample_inputs, sample_options
from delegant_conformance.comparison import FLOAT_TOLERANCE, allowance, compare, with_bodies
from delegant_conformance.nodewise import NodeDifference, invoke, node_differences

_SHOWN_NODES = 20


@dataclass(frozen=True)
class NodeError:
    """Errors are the largest absolute ones, in stored units: steps, for a quantized tensor."""

    index: int
    op: str
    owner: str
    type: str
    own: float  # Against what the reference makes of the very inputs that this node was given.
    allowed: float
    inherited: float  # In its inputs, against a run on the reference alone.
    total: float  # In its output, against that run.
    departs: bool
    detail: str


@dataclass(frozen=True)
class OutputError:
    name: str
    node_by_node: float  # Against the reference, with every tensor kept, which stops a delegate from fusing.
    fused: float  # Against the reference, in an ordinary run.
    between: float  # Between those two runs.
    departs: bool  # Fusing adds an error that no node accounts for.


@dataclass(frozen=True)
class Diff:
    ok: bool
    first_departure: int | None
    nodes: list[NodeError]
    outputs: list[OutputError]


def diff(
    model: ModelSource,
    *inputs: Any,
    tolerance: float = FLOAT_TOLERANCE,
    seed: int = 0,
    scaling: Scaling | None = None,
    **plugins: Unpack[Plugins],
) -> Diff:
    """Compares each node of the `delegates` (by default, the JIT) with the reference, on one invoke."""
    delegates = [load_choice(choice) for choice in plugins.get("delegates") or ["jit"]]
    tested: Plugins = {**plugins, "delegates": delegates, "use_jit": False}

    def reference(source: ModelSource, preserve: bool = False) -> Interpreter:
        registerers = plugins.get("registerers", ())
        return open_interpreter(source, preserve=preserve, use_jit=False, registerers=registerers)

    with (
        reference(model, preserve=True) as plain,
        open_interpreter(model, preserve=True, strict=True, **tested) as apart,
        open_interpreter(model, strict=True, **tested) as ordinary,
    ):
        values = sample_inputs(plain, inputs, seed, scaling)
        runs = [invoke(interpreter, values) for interpreter in (plain, apart, ordinary)]
        owners = _owners(apart, [delegate.name for delegate in delegates])
        differences = node_differences(plain.model, apart, set(owners.values()), values, reference, tolerance)
        nodes = [
            _node_error(same, owners[node.index], apart, plain)
            for node, same in groupby(differences, lambda found: found.node)
            if node.index in owners
        ]
        graph = plain.graph()
        every = list(with_bodies(plain.model, graph.nodes))
        outputs = [
            _output_error(name, allowance(tensor, expected, every, 0, tolerance), expected, *actual)
            for name, tensor, expected, *actual in zip(
                tensor_names(plain.model, "outputs"), graph.outputs, *runs, strict=True
            )
        ]
    first = next((node.index for node in nodes if node.departs), None)
    return Diff(first is None and not any(output.departs for output in outputs), first, nodes, outputs)


def _owners(interpreter: Interpreter, names: Collection[str]) -> dict[int, str]:
    """The owner of each node to compare. One that calls subgraphs answers for what is delegated in them."""
    graphs = interpreter.model.subgraphs
    placements = [interpreter.placement(graph.index) for graph in graphs]
    if not any(row.owner in names for rows in placements for row in rows):
        raise ValueError(f"{' and '.join(names)} took no node. `delegant explain` gives the reasons.")
    calls = {node.index for node in graphs[0].nodes if node.bodies}
    return {row.index: row.owner for row in placements[0] if row.owner in names or row.index in calls}


def _node_error(
    outputs: Iterable[NodeDifference], owner: str, apart: Interpreter, plain: Interpreter
) -> NodeError:
    def drift(tensor: Tensor) -> float:
        if tensor.data is not None or tensor.is_variable or tensor.type in ("RESOURCE", "VARIANT"):
            return 0.0
        return compare(apart.get_tensor(tensor.index), plain.get_tensor(tensor.index), np.inf).error

    node, tensor, own = max(outputs, key=lambda found: (not found.difference.ok, found.difference.error))
    inherited = max(map(drift, node.present_inputs), default=0.0)
    errors = own.error, own.allowed, inherited, drift(tensor)
    return NodeError(node.index, node.op, owner, tensor.type, *errors, not own.ok, own.detail)


def _output_error(
    name: str, allowed: float, expected: np.ndarray, apart: np.ndarray, fused: np.ndarray
) -> OutputError:
    stepwise, whole = compare(apart, expected).error, compare(fused, expected).error
    # A fused run rounds elsewhere, so it may drift about as far as the other does, but not much further.
    return OutputError(name, stepwise, whole, compare(fused, apart).error, whole > allowed + 4 * stepwise)


def _print(found: Diff, show_all: bool) -> None:
    ranked = sorted(found.nodes, key=lambda n: (n.departs, n.own / (n.allowed or 1)), reverse=True)
    shown = {node.index for node in ranked[: None if show_all else _SHOWN_NODES]} | {found.first_departure}
    numbers = ["Own error", "Allowed", "Inherited", "Total"]
    rows = []
    for node in (node for node in found.nodes if node.index in shown):
        errors = (f"{error:.3g}" for error in (node.own, node.allowed, node.inherited, node.total))
        rows.append([node.index, node.op, node.owner, node.type.lower(), *errors, "DEPARTS" * node.departs])
    print_table(["Node", "Op", "Owner", "Type", *numbers, ""], rows, right=["Node", *numbers])
    if hidden := sum(node.index not in shown for node in found.nodes):
        say(f"and {hidden} nodes with errors no larger, which --all shows")
    say()
    print_table(
        ["Output", "Error, node by node", "Error, fused", ""],
        ([o.name, f"{o.node_by_node:.3g}", f"{o.fused:.3g}", "DEPARTS" * o.departs] for o in found.outputs),
        right=["Error, node by node", "Error, fused"],
    )
    say()
    if departing := [node for node in found.nodes if node.departs]:
        first = departing[0]
        say(f"The first to depart is node {first.index} ({first.op}): {first.detail}.")
        say(f"In all, {len(departing)} of {len(found.nodes)} nodes depart.")
    elif not found.ok:
        say("No node departs on its own, but an ordinary run does: look at what the delegate fuses.")
    else:
        say(f"None of the {len(found.nodes)} nodes departs from the reference.")


@click.command("diff")
@model_argument
@sample_options
@click.option(
    "--tolerance", type=click.FloatRange(0), default=FLOAT_TOLERANCE, show_default=True,
    help="The error allowed in floats, as a share of a tensor's largest value.",
)  # fmt: skip
@click.option("--all", "show_all", is_flag=True, help=f"List every node, not the {_SHOWN_NODES} worst.")
@plugin_options
@json_option
def command(
    model: str,
    inputs: Sequence[str],
    seed: int,
    tolerance: float,
    show_all: bool,
    plugins: Plugins,
    as_json: bool,
    **scaling: Any,
) -> None:
    """Compare a delegate (by default, the JIT) with the reference kernels, node by node.

    A node's own error is measured on the very inputs that it was given, so the drift that it inherits is not
    held against it. The exit status is 1 if a node departs.

    \b
    delegant diff model.tflite --delegate onnxruntime
    delegant diff mobilenet.tflite parrot.jpg --delegate ./libnpu.so -O precision=high
    """
    found = diff(model, *inputs, tolerance=tolerance, seed=seed, scaling=Scaling(**scaling), **plugins)
    if as_json:
        print_json(found)
    else:
        _print(found, show_all)
    if not found.ok:
        raise SystemExit(1)
