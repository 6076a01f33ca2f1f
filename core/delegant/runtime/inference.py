"""Works out every shape of a subgraph from its inputs' shapes, and folds what is already known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from delegant.model.graph import Graph, Node, Tensor, frozen
from delegant.model.types import Shape
from delegant.plugins.delegate import Delegate
from delegant.plugins.errors import PluginError, failure
from delegant.plugins.registry import Operator
from delegant.runtime.operators import Operators, check_shape, with_shape

# A fold may expand 2-bit weights to float32, but must not turn a few numbers into a huge constant.
_FOLD_GROWTH, _FOLD_ALLOWANCE = 16, 1 << 20


@dataclass(frozen=True, eq=False)
class Inference:
    source: Graph
    graph: Graph  # Every node, with true shapes. A folded node's outputs have data.
    operators: list[Operator | None]
    folded: frozenset[int]
    problems: dict[int, PluginError]  # They wait for `allocate_tensors`, since a resize may yet mend them.

    @cached_property
    def remaining(self) -> Graph:
        """The graph without its folded nodes."""
        return replace(
            self.graph, nodes=tuple(node for node in self.graph.nodes if node.index not in self.folded)
        )

    @cached_property
    def unfolded(self) -> Graph:
        """The file's own nodes and constants, with true shapes."""
        tensors = [
            replace(tensor, data=stored.data, sparsity=stored.sparsity)
            for tensor, stored in zip(self.graph.tensors, self.source.tensors, strict=True)
        ]
        return _rewired(self.graph, tensors, [_rewired_node(node, tensors) for node in self.graph.nodes])

    def is_ordered(self, node: Node) -> bool:
        """Whether the node has an effect besides its outputs, and so must keep its place among such nodes."""
        op = self.operators[node.index]
        return not (op and op.pure) or any(tensor.is_variable for tensor in node.present_inputs)

    def raise_problem(self) -> None:
        for problem in self.problems.values():
            raise PluginError(*problem.args)


def _rewired_node(node: Node, tensors: Sequence[Tensor]) -> Node:
    inputs = tuple(tensor and tensors[tensor.index] for tensor in node.inputs)
    outputs = tuple(tensors[tensor.index] for tensor in node.outputs)
    unchanged = inputs == node.inputs and outputs == node.outputs
    return node if unchanged else replace(node, inputs=inputs, outputs=outputs)


def _rewired(graph: Graph, tensors: Sequence[Tensor], nodes: Sequence[Node]) -> Graph:
    inputs, outputs = (tuple(tensors[t.index] for t in side) for side in (graph.inputs, graph.outputs))
    return Graph(graph.index, graph.name, tuple(tensors), tuple(nodes), inputs, outputs)


def infer(
    source: Graph, input_shapes: Sequence[Shape], operators: Operators, delegates: Sequence[Delegate]
) -> Inference:
    tensors = [_dense(tensor) for tensor in source.tensors]
    if len(input_shapes) != len(source.inputs):
        raise ValueError(
            f"subgraph {source.index} takes {len(source.inputs)} inputs, not {len(input_shapes)}"
        )
    for tensor, shape in zip(source.inputs, input_shapes, strict=True):
        tensor = tensor if tensor.data is None else replace(tensor, data=None)
        tensors[tensor.index] = with_shape(tensor, check_shape(shape, tensor.dtype))
    known = {t.index for t in source.inputs} | {
        t.index for t in tensors if t.data is not None or t.is_variable
    }
    ops = [operators.catalog.find(node) for node in source.nodes]
    nodes, folded, problems = [], set(), {}
    for stored, op in zip(source.nodes, ops, strict=True):
        node = _rewired_node(stored, tensors)
        try:
            _check_wiring(node, known)
            for tensor, shape in zip(
                node.outputs, _output_shapes(node, stored, op, operators, delegates), strict=True
            ):
                tensors[tensor.index] = with_shape(tensor, shape)
            node = _rewired_node(node, tensors)
            if op and _folds(node, op):
                for tensor, values in zip(node.outputs, _fold(node, op, operators), strict=True):
                    tensors[tensor.index] = replace(tensor, shape=values.shape, data=values, is_dynamic=False)
                folded.add(node.index)
        except Exception as error:
            problems[node.index] = failure(op.owner if op else "delegant", "prepare", node, error)
            for tensor in node.outputs:
                tensors[tensor.index] = with_shape(tensor, None)
        known.update(tensor.index for tensor in node.outputs)
        nodes.append(_rewired_node(node, tensors))
    return Inference(source, _rewired(source, tensors, nodes), ops, frozenset(folded), problems)


def _dense(tensor: Tensor) -> Tensor:
    if tensor.sparsity is None or tensor.data is None:
        return tensor
    dense = tensor.sparsity.densify(tensor.data, check_shape(tensor.shape, tensor.dtype))
    return replace(tensor, data=dense, sparsity=None)


def _check_wiring(node: Node, known: set[int]) -> None:
    for tensor in node.present_inputs:
        if tensor.index not in known and tensor.size:
            raise ValueError(f"input {tensor} lacks data: no earlier node writes it")
    for tensor in node.outputs:
        if tensor.index in known or node.outputs.count(tensor) > 1:
            raise ValueError(f"it writes {tensor}, which already has a value")


def _output_shapes(
    node: Node, stored: Node, op: Operator | None, operators: Operators, delegates: Sequence[Delegate]
) -> Sequence[Shape | None]:
    if any(tensor.is_dynamic for tensor in node.present_inputs):
        return [None] * len(node.outputs)
    if op and operators.has_rule(op):
        return operators.shapes(node, op)
    for delegate in () if op else delegates:
        if (shapes := delegate.shapes(node)) is not None:
            return [check_shape(shape, t.dtype) for shape, t in zip(shapes, node.outputs, strict=True)]
    resized = any(a.shape != b.shape for a, b in zip(node.present_inputs, stored.present_inputs, strict=True))
    return [check_shape(t.shape, t.dtype) if t.has_rank and not resized else None for t in node.outputs]


def _folds(node: Node, op: Operator) -> bool:
    inputs = node.present_inputs
    if not op.pure or any(t.is_dynamic or t.is_variable for t in inputs):
        return False
    if op.reads_data and any(t.data is None and t.size for t in inputs):
        return False
    limit = _FOLD_ALLOWANCE + _FOLD_GROWTH * sum(t.nbytes for t in inputs if t.data is not None)
    return sum(t.nbytes for t in node.outputs) <= limit


def _fold(node: Node, op: Operator, operators: Operators) -> list[np.ndarray]:
    inputs = [
        t and (np.broadcast_to(np.zeros((), t.dtype), t.shape) if t.data is None else t.data)
        for t in node.inputs
    ]
    return [frozen(values) for values in operators.call(node, op, inputs)]
