"""Binds kernels to the arrays that they read and write."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from delegant.model.graph import Node, Tensor
from delegant.plugins.delegate import Kernel, Partition, name_nodes
from delegant.plugins.registry import Operator
from delegant.runtime.operators import Operators, checked_results

Values = list[Any]  # An array for each tensor that has one. A dynamic tensor's is replaced at each run.


class Step(NamedTuple):
    """What invoke runs as one call: a delegate's partition, or one node on its registered kernel."""

    owner: str
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    is_partition: bool

    def __str__(self) -> str:
        return name_nodes(self.nodes)


class BoundStep(NamedTuple):
    step: Step
    run: Callable[[], object]
    in_place: bool = False  # The kernel's own function, with no copies or checks around it.
    once: bool = False


def node_step(node: Node, op: Operator, operators: Operators, values: Values) -> BoundStep:
    kernel = operators.kernel(node, op)
    step = Step(op.owner, (node,), tuple(node.present_inputs), node.outputs, False)
    if node.is_dynamic:
        return BoundStep(step, _dynamic(node, op, operators, values), once=op.once)
    if hasattr(kernel, "prepare"):
        kernel.prepare(node)
    if hasattr(kernel, "bind"):
        run = _bound(partial(kernel.bind, node), node.inputs, node.outputs, values)
        return BoundStep(step, run, in_place=not op.once, once=op.once)
    return BoundStep(step, _copying(partial(kernel, node), node.inputs, node.outputs, values), once=op.once)


def partition_step(owner: str, partition: Partition, kernel: Kernel, values: Values) -> BoundStep:
    inputs, outputs = partition.inputs, partition.outputs
    step = Step(owner, partition.nodes, inputs, outputs, True)
    is_dynamic = any(tensor.is_dynamic for tensor in (*inputs, *outputs))
    if hasattr(kernel, "bind") and not is_dynamic:
        return BoundStep(step, _bound(kernel.bind, inputs, outputs, values), in_place=True)
    if not callable(kernel):
        raise ValueError(f"compile returned {kernel!r}, and not a kernel")
    if not is_dynamic:
        return BoundStep(step, _copying(kernel, inputs, outputs, values))
    return BoundStep(
        step, lambda: _store(checked_results(kernel(*_arguments(inputs, values)), outputs), outputs, values)
    )


def _arguments(inputs: Sequence[Tensor | None], values: Values) -> list[Any]:
    """A kernel's views of its inputs. Other steps read the same memory, so only a variable's is writable."""
    views: list[Any] = []
    for tensor in inputs:
        views.append(None if tensor is None else values[tensor.index].view())
        if tensor is not None and not tensor.is_variable:
            views[-1].setflags(False)
    return views


def _bound(
    bind: Callable[..., object], inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], values: Values
) -> Callable[[], object]:
    run = bind(_arguments(inputs, values), [values[tensor.index] for tensor in outputs])
    if not callable(run):
        raise ValueError(f"bind returned {run!r}, and not a function")
    return run


def _store(results: Sequence[np.ndarray], outputs: Sequence[Tensor], values: Values) -> None:
    for tensor, result in zip(outputs, results, strict=True):
        if tensor.is_dynamic:
            values[tensor.index] = result.copy()  # It may be a view of the arena.
        else:
            values[tensor.index][...] = result


def _copying(
    kernel: Callable[..., Any], inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], values: Values
) -> Callable[[], None]:
    call = partial(kernel, *_arguments(inputs, values))
    if len(outputs) != 1 or outputs[0].dtype.hasobject:
        return lambda: _store(checked_results(call(), outputs), outputs, values)
    target, shape, dtype = values[outputs[0].index], outputs[0].shape, outputs[0].dtype

    def run() -> None:
        result = call()
        if type(result) is not np.ndarray or result.dtype != dtype or result.shape != shape:
            (result,) = checked_results(result, outputs)
        target[...] = result

    return run


def _dynamic(node: Node, op: Operator, operators: Operators, values: Values) -> Callable[[], None]:
    """Asks the shape rule again when the inputs' shapes change, and at each run if it needs their values."""
    kernel, known_shapes, known = operators.kernel(node, op), None, node
    varying = [tensor.index for tensor in node.present_inputs if tensor.is_dynamic]
    needs_values = False

    def run() -> None:
        nonlocal known_shapes, known, needs_values
        inputs, shapes = _arguments(node.inputs, values), [values[index].shape for index in varying]
        if shapes != known_shapes:
            known = operators.specialized(node, op, inputs, with_values=False)
            known_shapes, needs_values = shapes, known.is_dynamic and operators.has_rule(op)
        actual = operators.specialized(node, op, inputs) if needs_values else known
        _store(checked_results(kernel(actual, *inputs), actual.outputs), node.outputs, values)

    return run
