"""`delegant demo`: one small model, split across the JIT, a Python delegate and a custom op."""

import gc
from collections.abc import Callable
from dataclasses import dataclass

import click
import numpy as np

from delegant import (
    ACCEPT,
    Counts,
    Decline,
    Delegate,
    GraphBuilder,
    Node,
    Partition,
    Placement,
    Registry,
    Verdict,
    counters,
)
from delegant_cli.console import json_option, print_json, print_table, say
from delegant_cli.loading import open_interpreter


class Negate(Delegate):
    """A whole delegate: it says which nodes it takes, and returns a function for each partition."""

    name = "negate"

    def claim(self, node: Node) -> Verdict:
        return ACCEPT if node.op == "NEG" else Decline("only NEG")

    def compile(self, partition: Partition) -> Callable[..., tuple[np.ndarray, ...]]:
        def kernel(*inputs: np.ndarray) -> tuple[np.ndarray, ...]:
            values = {tensor.index: array for tensor, array in zip(partition.inputs, inputs, strict=True)}
            for node in partition.nodes:
                values[node.outputs[0].index] = -values[node.inputs[0].index]
            return tuple(values[tensor.index] for tensor in partition.outputs)

        return kernel


def trigonometry(registry: Registry) -> None:
    """A whole registerer."""

    @registry.op("Atan")
    def atan(node: Node, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.arctan(x))


@dataclass(frozen=True)
class Demo:
    input: np.ndarray
    output: np.ndarray
    expected: np.ndarray  # The same sum, in plain NumPy.
    placement: list[Placement]
    counters: dict[str, Counts]  # What this run added to each.


def demo() -> Demo:
    """Builds softmax(atan(-relu(x W + b))), runs it, and closes it."""
    x = np.array([[1, 2, 3, 4]], np.float32)
    weights, bias = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4), np.array([9, 0, -6], np.float32)
    builder = GraphBuilder()
    dense = builder.op(
        "FULLY_CONNECTED",
        builder.input(x.shape),
        weights,
        bias,
        shape=(1, 3),
        fused_activation_function="RELU",
    )
    model = builder.to_bytes(result := builder.op("SOFTMAX", builder.op("Atan", builder.op("NEG", dense))))

    gc.collect()  # What the caller has dropped would otherwise be counted as destroyed by this run.
    before, delegate = counters(), Negate()
    with open_interpreter(model, delegates=[delegate], registerers=[trigonometry]) as interpreter:
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        output, placement = interpreter.get_tensor(result.index), interpreter.placement()
    delegate.close()
    added = {name: Counts(*np.subtract(after, before[name]).tolist()) for name, after in counters().items()}

    powers = np.exp(np.arctan(-np.maximum(x @ weights.T + bias, 0)))
    return Demo(
        x, output, powers / powers.sum(), placement, {n: c for n, c in sorted(added.items()) if any(c)}
    )


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Run a small model that is split across the JIT, a Python delegate and a custom op.

    Shows the result, who ran each node, and what was created and destroyed.
    """
    shown = demo()
    if as_json:
        print_json(shown)
        return
    say("y = softmax(atan(-relu(x W + b)))")
    for title, values in (("x", shown.input), ("y", shown.output), ("y by NumPy", shown.expected)):
        say(f"  {title:<11}" + " ".join(f"{value:.6g}" for value in values.flat))
    say()
    print_table(
        ["Node", "Op", "Run by", "Declined by"],
        (
            [row.index, row.op, row.owner, "; ".join(f"{name} ({why})" for name, why in row.declined.items())]
            for row in shown.placement
        ),
        right=["Node"],
    )
    say()
    headings = ["Created", "Destroyed", "Kernels created", "Kernels destroyed"]
    print_table(["Counters", *headings], ([n, *c] for n, c in shown.counters.items()), right=headings)
