"""Tells each delegated node's own error from the drift that it inherits."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from delegant import Interpreter, Model, Node, Tensor, write_model
from delegant_conformance.comparison import FLOAT_TOLERANCE, Difference, allowance, compare, peak, with_bodies

Arrays = Sequence[np.ndarray]


class NodeDifference(NamedTuple):
    node: Node
    tensor: Tensor
    difference: Difference


def feed(interpreter: Interpreter, inputs: Arrays) -> None:
    """Resizes the interpreter's inputs to fit these arrays, allocates, and sets them."""
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)


def read(interpreter: Interpreter, index: int) -> np.ndarray:
    """A tensor's value as an array, even where it is a scalar."""
    value = interpreter.get_tensor(index)
    return np.asarray(value, object if isinstance(value, bytes) else None)


def results(interpreter: Interpreter) -> list[np.ndarray]:
    return [read(interpreter, detail["index"]) for detail in interpreter.get_output_details()]


def invoke(interpreter: Interpreter, inputs: Arrays) -> list[np.ndarray]:
    feed(interpreter, inputs)
    interpreter.invoke()
    return results(interpreter)


def node_differences(
    model: Model,
    preserving: Interpreter,
    owners: Collection[str],
    inputs: Arrays,
    reference: Callable[[bytes], Interpreter],
    tolerance: float = FLOAT_TOLERANCE,
) -> Iterator[NodeDifference]:
    """Holds each node of `owners` to what the reference makes of the very inputs that the node was given.

    `preserving` keeps all its tensors, and has been invoked once, on `inputs`. `reference` makes an
    interpreter for a model's bytes.
    """
    graph = model.subgraphs[0]
    nodes = [graph.nodes[row.index] for row in preserving.placement() if row.owner in owners]
    written = [tensor for node in nodes for tensor in node.outputs if _is_plain(tensor)]
    observed = {tensor.index: read(preserving, tensor.index) for tensor in written}
    with reference(write_model(_cut(model, written, observed))) as interpreter:
        expected = dict(zip(observed, invoke(interpreter, [*inputs, *observed.values()]), strict=True))
    for node in nodes:
        floats = (t.index for t in node.present_inputs if t.type == "FLOAT32" and t.data is None)
        input_peak = peak(*(read(preserving, index) for index in floats))
        for tensor in filter(_is_plain, node.outputs):
            within = with_bodies(model, [node])
            allowed = allowance(tensor, expected[tensor.index], within, input_peak, tolerance)
            yield NodeDifference(
                node, tensor, compare(observed[tensor.index], expected[tensor.index], allowed)
            )


def _is_plain(tensor: Tensor) -> bool:
    return tensor.type not in ("RESOURCE", "VARIANT")


def _cut(model: Model, written: Sequence[Tensor], observed: Mapping[int, np.ndarray]) -> Model:
    """The model with `written` as its outputs, and with new inputs in their place wherever they were read."""
    graph = model.subgraphs[0]
    stand_ins: dict[Any, Tensor] = {
        tensor: replace(
            tensor, index=index, shape=observed[tensor.index].shape, shape_signature=None, has_rank=True
        )
        for index, tensor in enumerate(written, len(graph.tensors))
    }
    cut = replace(
        graph,
        tensors=(*graph.tensors, *stand_ins.values()),
        nodes=tuple(replace(n, inputs=tuple(stand_ins.get(t, t) for t in n.inputs)) for n in graph.nodes),
        inputs=(*graph.inputs, *stand_ins.values()),
        outputs=tuple(written),
    )
    return Model((cut, *model.subgraphs[1:]))
