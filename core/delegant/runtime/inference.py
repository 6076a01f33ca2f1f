"""Works out every shape of a subgraph from its inputs' shapes, and folds what is already known."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from delegant.model.graph import Graph, Node, Tensor, altered
from delegant.model.types import Shape
from delegant.plugins.delegate import Delegate
from delegant.plugins.errors import PluginError, describe, failure
from delegant.plugins.registry import Operator
from delegant.runtime.limits import check_shape
from delegant.runtime.operators import Operators, checked_shapes, with_shape

# A fold may expand 2-bit weights to float32, but must not turn a few numbers into a huge constant.
_FOLD_GROWTH, _FOLD_ALLOWANCE, _GRAPH_ALLOWANCE = 16, 1 << 20, 64 << 20

# Constants that follow from the file's alone, by tensor index. All interpreters of a model share them.
_derived: WeakKeyDictionary[Graph, dict[int, Tensor]] = WeakKeyDictionary()

Corrections = Mapping[int, Sequence[Shape | None]]  # Output shapes by node index, in place of the file's.


class Inference:
    def __init__(
        self,
        source: Graph,
        graph: Graph,
        operators: list[Operator | None],
        folded: set[int],
        problems: dict[int, str],
        corrections: Corrections,
    ) -> None:
        self.source, self.operators, self.folded, self.corrections = source, operators, folded, corrections
        self.graph = graph  # Every node, with true shapes. A folded node's outputs have data.
        self.problems = problems  # They wait for `allocate_tensors`, since a resize may yet mend them.
        self.results = {tensor.index for tensor in graph.outputs}
        is_static = not any(tensor.is_dynamic for tensor in graph.tensors)
        self.dynamic = set() if is_static else {node.index for node in graph.nodes if node.is_dynamic}

    @cached_property
    def remaining(self) -> Graph:
        """The graph without its folded nodes."""
        nodes = [node for node in self.graph.nodes if node.index not in self.folded]
        return _graph(self.graph, self.graph.tensors, nodes)

    @cached_property
    def unfolded(self) -> Graph:
        """The file's own nodes and constants, with true shapes."""
        tensors = [
            altered(tensor, data=stored.data, sparsity=stored.sparsity) if tensor.data is not None else tensor
            for tensor, stored in zip(self.graph.tensors, self.source.tensors, strict=True)
        ]
        return rewired(self.graph, tensors)

    def is_ordered(self, node: Node) -> bool:
        """Whether the node has an effect besides its outputs, and so must keep its place among such nodes."""
        op = self.operators[node.index]
        return not (op and op.pure) or any(tensor.is_variable for tensor in node.present_inputs)

    def raise_problem(self) -> None:
        for problem in self.problems.values():
            raise PluginError(problem)


def rewired(graph: Graph, tensors: Sequence[Tensor]) -> Graph:
    """The graph with other tensors in place of its own."""
    return _graph(graph, tensors, [_rewired_node(node, tensors) for node in graph.nodes])


def _rewired_node(node: Node, tensors: Sequence[Tensor]) -> Node:
    inputs = tuple([tensor and tensors[tensor.index] for tensor in node.inputs])
    outputs = tuple([tensors[tensor.index] for tensor in node.outputs])
    unchanged = inputs == node.inputs and outputs == node.outputs
    return node if unchanged else altered(node, inputs=inputs, outputs=outputs)


def _graph(graph: Graph, tensors: Sequence[Tensor], nodes: Sequence[Node]) -> Graph:
    inputs, outputs = (tuple(tensors[t.index] for t in side) for side in (graph.inputs, graph.outputs))
    return Graph(graph.index, graph.name, tuple(tensors), tuple(nodes), inputs, outputs)


def infer(
    source: Graph,
    input_shapes: Sequence[Shape],
    operators: Operators,
    delegates: Sequence[Delegate],
    corrections: Corrections,
) -> Inference:
    if len(input_shapes) != len(source.inputs):
        raise ValueError(
            f"subgraph {source.index} takes {len(source.inputs)} inputs, not {len(input_shapes)}"
        )
    folder = _Folder(source, operators)
    tensors = folder.tensors
    for tensor, shape in zip(source.inputs, input_shapes, strict=True):
        tensor = tensor if tensor.data is None else altered(tensor, data=None)
        tensors[tensor.index] = with_shape(tensor, _checked_input(tensor, shape))
    known = {t.index for t in tensors if t.data is not None or t.is_variable}
    known.update(tensor.index for tensor in source.inputs)
    ops = [operators.catalog.find(node) for node in source.nodes]
    nodes, folded, problems = [], set(), {}
    for stored, op in zip(source.nodes, ops, strict=True):
        node = _rewired_node(stored, tensors)
        try:
            _check_wiring(node, known)
            if op and op.output_types:
                node = _retyped(node, op.output_types(node))
            if node.index in corrections:
                shapes = checked_shapes(corrections[node.index], node)
            else:
                shapes = _output_shapes(node, stored, op, operators, delegates)
            outputs = tuple(map(with_shape, node.outputs, shapes))
            node = node if outputs == node.outputs else altered(node, outputs=outputs)
            if op and op.pure and (constants := folder.fold(node, op)):
                node = altered(node, outputs=constants)
                folded.add(node.index)
        except Exception as error:
            problems[node.index] = str(failure(op.owner if op else "delegant", "prepare", node, error))
            node = altered(node, outputs=tuple(with_shape(tensor, None) for tensor in node.outputs))
        for tensor in node.outputs:
            tensors[tensor.index] = tensor
            known.add(tensor.index)
        nodes.append(node)
    return Inference(source, _graph(source, tensors, nodes), ops, folded, problems, corrections)


def _checked_input(tensor: Tensor, shape: Shape) -> Shape:
    try:
        return check_shape(shape, tensor.dtype)
    except ValueError as error:
        raise ValueError(f"Input {tensor.index} ({tensor.name!r}) cannot be allocated: {error}.") from None


def _retyped(node: Node, types: Sequence[str]) -> Node:
    if [tensor.type for tensor in node.outputs] == list(types) or len(types) != len(node.outputs):
        return node
    return altered(
        node, outputs=tuple(altered(t, type=type) for t, type in zip(node.outputs, types, strict=True))
    )


def _check_wiring(node: Node, known: set[int]) -> None:
    for tensor in node.inputs:
        if tensor is not None and tensor.index not in known and tensor.size:
            raise ValueError(f"input {tensor} lacks data: no earlier node writes it")
    for tensor in node.outputs:
        if tensor.index in known:
            raise ValueError(f"it writes {tensor}, which already has a value")
        known.add(tensor.index)


def _output_shapes(
    node: Node, stored: Node, op: Operator | None, operators: Operators, delegates: Sequence[Delegate]
) -> list[Shape | None]:
    if True in [tensor.is_dynamic for tensor in node.inputs if tensor is not None]:
        return [None] * len(node.outputs)
    if op and operators.has_rule(op):
        return operators.shapes(node, op)
    for delegate in () if op else delegates:
        if (shapes := delegate.shapes(node)) is not None:
            return checked_shapes(shapes, node)
    resized = any(a.shape != b.shape for a, b in zip(node.present_inputs, stored.present_inputs, strict=True))
    return [check_shape(t.shape, t.dtype) if t.has_rank and not resized else None for t in node.outputs]


class _Folder:
    def __init__(self, source: Graph, operators: Operators) -> None:
        self._operators, self._derived = operators, _derived.setdefault(source, {})
        self.tensors = [t if t.sparsity is None else self._dense(t) for t in source.tensors]
        self._lasting = {tensor for tensor in self.tensors if tensor.data is not None}
        stored = sum(tensor.data.nbytes for tensor in self._lasting if tensor.data is not None)
        self._budget = _GRAPH_ALLOWANCE + _FOLD_GROWTH * stored

    def _dense(self, tensor: Tensor) -> Tensor:
        if tensor.sparsity and tensor.data is not None and tensor.index not in self._derived:
            try:
                dense = tensor.sparsity.densify(tensor.data, check_shape(tensor.shape, tensor.dtype))
            except (ValueError, MemoryError) as error:
                raise ValueError(f"Cannot expand {tensor}: {describe(error)}.") from None
            self._derived[tensor.index] = altered(tensor, data=dense, sparsity=None)
        return tensor if tensor.data is None else self._derived[tensor.index]

    def fold(self, node: Node, op: Operator) -> tuple[Tensor, ...]:
        """The outputs of a pure node as constants, or none if it has to run at each invoke."""
        size = 0
        for tensor in (inputs := node.present_inputs):
            if (
                tensor.is_dynamic
                or tensor.is_variable
                or (tensor.data is None and op.reads_data and tensor.size)
            ):
                return ()
            size += 0 if tensor.data is None else tensor.data.nbytes
        if (cost := sum(t.nbytes for t in node.outputs)) > min(
            _FOLD_ALLOWANCE + _FOLD_GROWTH * size, self._budget
        ):
            return ()
        self._budget -= cost
        if not (self._lasting.issuperset(inputs) and self._operators.catalog.owns(op)):
            return self._constants(node, op)
        if not all(tensor.index in self._derived for tensor in node.outputs):
            for tensor in self._constants(node, op):
                self._derived.setdefault(tensor.index, tensor)
        constants = tuple(self._derived[tensor.index] for tensor in node.outputs)
        self._lasting.update(constants)
        return constants

    def _constants(self, node: Node, op: Operator) -> tuple[Tensor, ...]:
        inputs = [None if tensor is None else _known_values(tensor) for tensor in node.inputs]
        constants = []
        for tensor, result in zip(node.outputs, self._operators.call(node, op, inputs), strict=True):
            values = np.asarray(result, order="C").view()
            values.flags.writeable = False
            constants.append(altered(tensor, shape=values.shape, data=values, is_dynamic=False))
        return tuple(constants)


def _known_values(tensor: Tensor) -> np.ndarray:
    """A constant's values, or zeros for an operator that looks only at the shape."""
    return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape) if tensor.data is None else tensor.data
