"""Binds kernels to the arrays that they read and write."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from delegant.model.graph import Node, Tensor
from delegant.plugins.delegate import Kernel, Partition
from delegant.plugins.registry import Operator
from delegant.runtime.operators import Operators, checked_results

Values = list[Any]  # An array for each tensor that has one. A dynamic tensor's is replaced at each run.


class Step(NamedTuple):
    owner: str
    nodes: tuple[Node, ...]
    run: Callable[[], object]
    once: bool = False


def node_step(node: Node, op: Operator, operators: Operators, values: Values) -> Step:
    kernel = operators.kernel(node, op)
    if not node.is_dynamic and hasattr(kernel, "prepare"):
        kernel.prepare(node)
    call = operators.evaluate if node.is_dynamic else operators.call
    run = _copying(lambda inputs: call(node, op, inputs), node.inputs, node.outputs, values)
    return Step(op.owner, (node,), run, op.once)


def partition_step(owner: str, partition: Partition, kernel: Kernel, values: Values) -> Step:
    inputs, outputs = partition.inputs, partition.outputs
    if hasattr(kernel, "bind") and not any(tensor.is_dynamic for tensor in (*inputs, *outputs)):
        run = kernel.bind([_argument(t, values) for t in inputs], [values[t.index] for t in outputs])
        if not callable(run):
            raise ValueError(f"bind returned {run!r}, and not a function")
    elif callable(kernel):
        run = _copying(lambda arrays: checked_results(kernel(*arrays), outputs), inputs, outputs, values)
    else:
        raise ValueError(f"compile returned {kernel!r}, and not a kernel")
    return Step(owner, partition.nodes, run)


def _argument(tensor: Tensor | None, values: Values) -> np.ndarray | None:
    """A kernel's view of an input. Other steps read the same memory, so only a variable's is writable."""
    if tensor is None:
        return None
    view: np.ndarray = values[tensor.index].view()
    view.flags.writeable = tensor.is_variable
    return view


def _copying(
    call: Callable[[Sequence[np.ndarray | None]], list[np.ndarray]],
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
    values: Values,
) -> Callable[[], None]:
    fixed = None if any(t and t.is_dynamic for t in inputs) else [_argument(t, values) for t in inputs]

    def run() -> None:
        results = call([_argument(t, values) for t in inputs] if fixed is None else fixed)
        for tensor, result in zip(outputs, results, strict=True):
            if tensor.is_dynamic:
                values[tensor.index] = np.array(result, order="C")  # It may be a view of the arena.
            else:
                values[tensor.index][...] = result

    return run
