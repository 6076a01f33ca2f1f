"""TensorFlow's graphs and functions in one plain form, read straight from their protocol buffers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from delegant import Shape
from delegant_convert.errors import ConverterError
from delegant_convert.sources.tensorflow import definition, tensorflow, type_name

Port = tuple[str, int]  # A node's name, and which of its outputs.

# LiteRT has few kernels for these, so a model in mixed precision is computed in float32.
_WIDENED = {"FLOAT16": "FLOAT32", "BFLOAT16": "FLOAT32"}
_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign", "ResourceApply", "LookupTableInsert")


def port_of(name: str) -> Port:
    node, _, index = name.rpartition(":")
    return (node, int(index)) if node and index.isdecimal() else (name, 0)


def shape_of(proto: Any) -> Shape | None:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


@dataclass(eq=False)
class SourceNode:
    """A TensorFlow node. `node["strides"]` is an attribute, as plain data, with the op's default applied."""

    name: str
    op: str
    inputs: list[Port] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)  # Attributes as yet undecoded.
    library: "Library | None" = None

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name, self)) is self:
            raise ValueError(f"it lacks the attribute {name!r}")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            stored = self.stored[name] if name in self.stored else _defaults(self.op).get(name)
            if stored is None:
                return default
            self.attributes[name] = self._decode(stored)
        return self.attributes[name]

    def declared_type(self, name: str) -> str:
        """A type attribute as TensorFlow has it, where `node[name]` gives FLOAT32 for a 16-bit float."""
        return type_name(self.stored[name].type)

    def _decode(self, stored: Any) -> Any:
        if (kind := stored.WhichOneof("value")) != "list":
            return self._item(kind, getattr(stored, kind)) if kind else None
        return [self._item(member.name, item) for member, items in stored.list.ListFields() for item in items]

    def _item(self, kind: str, item: Any) -> Any:
        match kind:
            case "s":
                return item.decode(errors="surrogateescape")
            case "type":
                return _WIDENED.get(name := type_name(item), name)
            case "shape":
                return shape_of(item)
            case "tensor":
                return tensorflow().make_ndarray(item)
            case "func" if self.library:
                return self.library.function(item.name)
        return item

    @cached_property
    def output_shapes(self) -> list[Shape | None]:
        """What TensorFlow recorded of the outputs' shapes, with -1 for unknown sizes. May be empty."""
        return list(self.get("_output_shapes", ()))

    def output_groups(self) -> dict[str, list[str]]:
        """The types of the outputs that each of the op's named results stands for."""
        if (known := definition(self.op)) is None:
            return {"output": self.get("_output_types") or [self.get("T", "FLOAT32")]}
        return {
            result.name: self[result.type_list_attr]
            if result.type_list_attr
            else [self[result.type_attr] if result.type_attr else type_name(result.type)]
            * (self[result.number_attr] if result.number_attr else 1)
            for result in known.output_arg
        }

    @property
    def output_types(self) -> list[str]:
        return [type for group in self.output_groups().values() for type in group]

    @cached_property
    def functions(self) -> "list[Function]":
        """Those that the node calls."""
        names = ("f", "cond", "body", "then_branch", "else_branch")
        found = [self[name] for name in names if name in self.stored or name in self.attributes]
        found += self["branches"] if "branches" in self.stored else []
        return [function for function in found if isinstance(function, Function)]

    @property
    def has_effect(self) -> bool:
        return self.op.startswith(_WRITES) or any(function.has_effect for function in self.functions)


@cache
def _defaults(op: str) -> dict[str, Any]:
    attributes = known.attr if (known := definition(op)) else ()
    return {
        attribute.name: attribute.default_value
        for attribute in attributes
        if attribute.HasField("default_value")
    }


@dataclass(eq=False)
class Function:
    """The part of a graph between some tensors and others. `targets` run for their effects alone."""

    nodes: dict[str, SourceNode]
    arguments: list[Port]
    results: list[Port]
    targets: list[str] = field(default_factory=list)

    @cached_property
    def schedule(self) -> list[SourceNode]:
        """The nodes that matter, in an order in which they can run. Assertions and printing do not."""
        given = set(self.arguments)
        needed = {port[0] for port in self.results if port not in given}
        for node in reversed(self.reached):
            if node.name in needed or node.has_effect:
                needed.add(node.name)
                needed.update(port[0] for port in node.inputs if port not in given)
        return [node for node in self.reached if node.name in needed]

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.schedule)

    @cached_property
    def reached(self) -> list[SourceNode]:
        """Every node that the results and targets wait for, each after those that it waits for."""
        given = set(self.arguments)
        roots = [*(port[0] for port in self.results if port not in given), *self.targets]
        cut = {name for name, _ in given}
        finished: dict[str, bool] = {}
        order: list[SourceNode] = []
        stack: list[tuple[SourceNode | None, Iterator[str]]] = [(None, iter(roots))]
        while stack:
            current, rest = stack[-1]
            if (name := next(rest, None)) is None:
                stack.pop()
                if current:
                    finished[current.name] = True
                    order.append(current)
            elif name not in finished:
                if (node := self.nodes.get(name)) is None:
                    raise ConverterError(f"The graph refers to a node {name!r} that it does not have.")
                finished[name] = False
                before = [port[0] for port in node.inputs if port not in given]
                stack.append((node, iter([*before, *(other for other in node.controls if other not in cut)])))
            elif not finished[name]:
                raise ConverterError(f"The graph has a cycle through {name!r}.")
        return order


class Library:
    """A GraphDef's functions, each read when first used."""

    def __init__(self, graph_def: Any) -> None:
        self._stored = {function.signature.name: function for function in graph_def.library.function}
        self._functions: dict[str, Function] = {}

    def function(self, name: str) -> Function:
        if name not in self._functions:
            if name not in self._stored:
                raise ConverterError(f"The graph calls a function {name!r} that it does not have.")
            self._functions[name] = self._read(self._stored[name])
        return self._functions[name]

    def nodes(self, protos: Iterable[Any]) -> dict[str, SourceNode]:
        nodes = {
            proto.name: SourceNode(proto.name, proto.op, stored=proto.attr, library=self) for proto in protos
        }
        for proto in protos:
            node = nodes[proto.name]
            for name in proto.input:
                if name.startswith("^"):
                    node.controls.append(name[1:])
                else:
                    node.inputs.append(_port(name, nodes))
            if node.op in self._stored:  # The oldest way to call a function is to name it as an op.
                node.attributes["f"], node.op = self.function(node.op), "PartitionedCall"
        return nodes

    def _read(self, stored: Any) -> Function:
        nodes, signature = self.nodes(stored.node_def), stored.signature
        arguments = [(argument.name, 0) for argument in signature.input_arg]
        results = [_port(stored.ret[result.name], nodes) for result in signature.output_arg]
        return Function(nodes, arguments, results, sorted(stored.control_ret.values()))


def _port(name: str, nodes: dict[str, SourceNode]) -> Port:
    """Inside a function, a tensor is written `node:result:index`."""
    if name.count(":") < 2:
        return port_of(name)
    node, result, index = name.split(":")
    offset = 0
    if (known := definition(nodes[node].op)) and known.output_arg[0].name != result:
        for group, types in nodes[node].output_groups().items():
            if group == result:
                break
            offset += len(types)
    return node, offset + int(index)


@dataclass(eq=False)
class Resource:
    """A variable or a lookup table. `read` takes the type of a variable, or those of keys and values."""

    read: Callable[..., Any]
    name: str = ""


@dataclass(frozen=True)
class Input:
    name: str
    port: Port
    type: str
    shape: Shape | None


@dataclass(eq=False)
class Entry:
    """One way into a model. It becomes one subgraph, and a signature if it has a `key`."""

    nodes: dict[str, SourceNode]
    inputs: list[Input]
    outputs: list[tuple[str, Port]]
    captured: dict[Port, Resource | np.ndarray] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)
    key: str | None = None
    input_keys: list[str] = field(default_factory=list)
    output_keys: list[str] = field(default_factory=list)
    trusts_shapes: bool = True  # False once an input has a shape that the graph was not built for.

    def select(self, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
        """Keeps the named outputs, for a source that can be cut only at its own inputs and outputs."""
        pairs = list(enumerate(zip(self.outputs, self.output_keys, strict=True)))
        places = {key: place for place, (_, key) in pairs} | {name: place for place, ((name, _), _) in pairs}
        unknown = [
            name for name in inputs or () if name not in (*(i.name for i in self.inputs), *self.input_keys)
        ]
        if unknown := unknown + [name for name in outputs or () if name not in places]:
            raise ValueError(f"Invalid tensors '{','.join(unknown)}' were found.")
        if outputs:
            self.outputs = [self.outputs[places[name]] for name in outputs]
            self.output_keys = [self.output_keys[places[name]] for name in outputs]

    def function(self) -> Function:
        arguments = [*(input.port for input in self.inputs), *self.captured]
        return Function(self.nodes, arguments, [port for _, port in self.outputs], self.targets)
