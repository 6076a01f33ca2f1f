"""Turns an immutable Model into drafts, and back."""

from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from delegant import Graph, Model, Node, Signature, Tensor
from delegant_convert.editing.draft import Draft
from delegant_convert.editing.values import Op, Value, unknown_size
from delegant_convert.versions import lowest_version


@dataclass(eq=False)
class Program:
    """A model's drafts. Signatures here name places in a draft's inputs and outputs, not tensor indices."""

    drafts: list[Draft] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""

    @classmethod
    def of(cls, model: Model) -> "Program":
        def places(names: Any, tensors: tuple[Tensor, ...]) -> dict[str, int]:
            indices = [tensor.index for tensor in tensors]
            return {name: indices.index(index) for name, index in names.items()}

        signatures = []
        for signature in model.signatures:
            graph = model.subgraphs[signature.subgraph]
            inputs, outputs = places(signature.inputs, graph.inputs), places(signature.outputs, graph.outputs)
            signatures.append(replace(signature, inputs=inputs, outputs=outputs))
        return cls(
            [thaw(graph)[0] for graph in model.subgraphs], signatures, dict(model.metadata), model.description
        )

    def to_model(self) -> Model:
        """The model, with only the tensors in use, unique names, and the lowest op versions that suffice."""
        graphs = tuple(_freeze(draft, index) for index, draft in enumerate(self.drafts))
        signatures = tuple(
            replace(
                signature,
                inputs={
                    name: graphs[signature.subgraph].inputs[i].index for name, i in signature.inputs.items()
                },
                outputs={
                    name: graphs[signature.subgraph].outputs[i].index for name, i in signature.outputs.items()
                },
            )
            for signature in self.signatures
        )
        return Model(graphs, signatures, MappingProxyType(dict(self.metadata)), self.description)


def thaw(graph: Graph) -> tuple[Draft, list[Value]]:
    """A draft of the graph, and the value that stands for each of its tensors."""
    values = [_value(tensor) for tensor in graph.tensors]

    def mapped(tensors: tuple[Tensor, ...]) -> list[Any]:
        return [tensor and values[tensor.index] for tensor in tensors]

    draft = Draft(graph.name, mapped(graph.inputs), mapped(graph.outputs))
    draft.output_names = [tensor.name for tensor in graph.outputs]
    for node in graph.nodes:
        op = Op(node.op, mapped(node.inputs), mapped(node.outputs), dict(node.options), node.is_custom)
        op.raw_options, op.intermediates = node.raw_options, tuple(mapped(node.intermediates))
        op.version = node.version if node.is_custom else 1
        draft.attach(op)
    return draft, values


def _value(tensor: Tensor) -> Value:
    sizes = tensor.shape_signature or tensor.shape
    shape = tuple(unknown_size() if size < 0 else size for size in sizes)
    is_ranked = tensor.has_rank or sizes or tensor.data is not None
    return Value(
        tensor.type, shape if is_ranked else None, tensor.data, tensor.name, tensor.quantization,
        tensor.is_variable, tensor.sparsity, tensor.shape,
    )  # fmt: skip


def _freeze(draft: Draft, index: int) -> Graph:
    # The interface's names are settled first, so that they never get a suffix.
    names = dict(zip(draft.outputs, draft.output_names, strict=False)) | {v: v.name for v in draft.inputs}
    taken = dict.fromkeys(names.values(), 0)
    tensors: dict[Value, Tensor] = {}

    def unique(name: str) -> str:
        found = name
        while found in taken:
            taken[name] += 1
            found = f"{name}_{taken[name]}"
        taken[found] = 0
        return found

    def tensor(value: Any, fallback: str = "tensor") -> Any:
        if value is not None and value not in tensors:
            tensors[value] = _tensor(value, len(tensors), names.get(value) or unique(value.name or fallback))
        return tensors.get(value)

    inputs = tuple(tensor(value, "input") for value in draft.inputs)
    nodes: list[Node] = []
    for op in draft.ops:
        label = (op.output.name if op.outputs else "") or op.name
        node = Node(
            len(nodes),
            op.name,
            tuple(tensor(value, f"{label}/constant") for value in op.inputs),
            tuple(tensor(value, label) for value in op.outputs),
            MappingProxyType(op.options),
            op.version,
            index,
            op.is_custom,
            op.raw_options,
            tuple(map(tensor, op.intermediates)),
        )
        version = lowest_version(node)
        nodes.append(replace(node, version=version) if version > op.version else node)
    outputs = tuple(map(tensor, draft.outputs))
    return Graph(index, draft.name, tuple(tensors.values()), tuple(nodes), inputs, outputs)


def _tensor(value: Value, index: int, name: str) -> Tensor:
    shape, signature = value.shape or (), None
    if not value.is_static and shape:
        signature = tuple(max(size, -1) for size in shape)
        stored = value.stored_shape if len(value.stored_shape or ()) == len(shape) else None
        shape = stored or tuple(1 if size < 0 else size for size in shape)
    return Tensor(
        index, name, shape, value.type, value.quantization, value.data, signature, value.is_variable,
        value.sparsity, has_rank=value.shape is not None,
    )  # fmt: skip
