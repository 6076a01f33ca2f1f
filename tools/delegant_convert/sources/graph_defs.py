"""Graphs in TensorFlow 1's style: GraphDefs, sessions and frozen files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from delegant import Shape
from delegant_convert.sources.frames import make_functional
from delegant_convert.sources.graph import Entry, Input, Library, Resource, SourceNode, port_of
from delegant_convert.sources.tensorflow import require, tensorflow

InputShapes = Mapping[str, Sequence[int | None] | None]


def plain_name(name: str) -> str:
    return name.removesuffix(":0")


def sizes_of(shape: Any) -> Shape | None:
    """A TensorShape or a list, with -1 for each unknown size."""
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    sizes = shape.as_list() if hasattr(shape, "as_list") else shape
    return tuple(-1 if size is None else int(size) for size in sizes)


def nodes_of(graph_def: Any) -> dict[str, SourceNode]:
    nodes = Library(graph_def).nodes(graph_def.node)
    make_functional(nodes)
    return nodes


def entry_of(nodes: dict[str, SourceNode], input_names: Sequence[str], output_names: Sequence[str]) -> Entry:
    if isinstance(input_names, str) or isinstance(output_names, str):
        raise ValueError("The inputs and the outputs are each a list of names, not one name.")
    if missing := [name for name in (*input_names, *output_names) if port_of(name)[0] not in nodes]:
        raise ValueError(f"Invalid tensors '{','.join(missing)}' were found.")
    if not output_names:
        raise ValueError("A model needs at least one output.")
    inputs = [_input(nodes, name) for name in dict.fromkeys(map(plain_name, input_names))]
    return Entry(nodes, inputs, [(plain_name(name), port_of(name)) for name in output_names])


def graph_entry(
    graph_def: Any, input_names: Sequence[str] | None, output_names: Sequence[str] | None
) -> Entry:
    nodes = nodes_of(graph_def)
    if output_names is None:
        used = {port_of(name.removeprefix("^"))[0] for proto in graph_def.node for name in proto.input}
        ends = (nodes[proto.name] for proto in graph_def.node if proto.name not in used and proto.input)
        output_names = [node.name for node in ends if node.inputs and node.output_types]
    if input_names is None:
        needed = {node.name for node in entry_of(nodes, [], output_names).function().schedule}
        input_names = [p.name for p in graph_def.node if p.op == "Placeholder" and p.name in needed]
    return entry_of(nodes, input_names, output_names)


def _input(nodes: dict[str, SourceNode], name: str) -> Input:
    node, index = nodes[port_of(name)[0]], port_of(name)[1]
    if index >= len(node.output_types):
        raise ValueError(f"Invalid tensors '{name}' were found.")
    recorded = node.output_shapes[index] if index < len(node.output_shapes) else None
    shape = node.get("shape") if recorded is None and node.op.startswith("Placeholder") else recorded
    return Input(name, (node.name, index), node.output_types[index], shape)


def check_shape_names(input_shapes: InputShapes, names: Sequence[str]) -> dict[str, Shape]:
    """The shapes that are given, by plain name."""
    shapes = {}
    for name, shape in input_shapes.items():
        if plain_name(name) not in names:
            raise ValueError(f"Invalid tensor '{name}' found in tensor shapes map.")
        if (sizes := sizes_of(shape)) is not None:
            if min(sizes, default=0) < -1:
                raise ValueError(f"The shape {list(sizes)} of '{name}' has a negative size.")
            shapes[plain_name(name)] = sizes
    return shapes


def apply_shapes(entries: Sequence[Entry], input_shapes: InputShapes | None) -> None:
    shapes = check_shape_names(
        input_shapes or {}, [input.name for entry in entries for input in entry.inputs]
    )
    for entry in entries:
        for place, input in enumerate(entry.inputs):
            if (shape := shapes.get(input.name)) is not None:
                entry.trusts_shapes &= _fits(shape, input.shape)
                entry.inputs[place] = replace(input, shape=shape)


def _fits(shape: Shape, declared: Shape | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(b in (a, -1) for a, b in zip(shape, declared, strict=True))


def read_graph_def(path: str | os.PathLike[str]) -> Any:
    """A GraphDef from its binary or its text form."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"File '{path}' does not exist.")
    content, graph_def = Path(path).read_bytes(), tensorflow().compat.v1.GraphDef()
    text_format = require("google.protobuf.text_format")
    try:
        graph_def.ParseFromString(content)
    except require("google.protobuf.message").DecodeError:
        graph_def.Clear()
    try:
        if not graph_def.node:
            text_format.Parse(content.decode("utf-8-sig"), graph_def)
    except (UnicodeDecodeError, text_format.ParseError) as error:
        raise OSError(
            f"Unable to parse input file '{path}'. It is not a binary or a text GraphDef."
        ) from error
    if not graph_def.node:
        raise OSError(f"Unable to parse input file '{path}'. It holds no nodes.")
    return graph_def


def session_entry(session: Any, input_names: Sequence[str], output_names: Sequence[str]) -> Entry:
    """The variables are read now, so the session may be closed afterwards."""
    entry = entry_of(nodes_of(session.graph.as_graph_def(add_shapes=True)), input_names, output_names)
    fetches, graph = {}, session.graph
    for node in entry.function().schedule:
        if node.op in ("Variable", "VariableV2"):
            fetches[node.name] = graph.get_tensor_by_name(f"{node.name}:0")
        elif node.op == "VarHandleOp":
            users = graph.get_tensor_by_name(f"{node.name}:0").consumers()
            fetches[node.name] = next(op for op in users if op.type == "ReadVariableOp").outputs[0]
    try:
        values = session.run(fetches)
    except tensorflow().errors.FailedPreconditionError as error:
        cause = next(line for line in error.message.splitlines() if line and not line.endswith(":"))
        raise ValueError(f"The session has a variable that is not initialized: {cause}") from error
    for name, value in values.items():
        array = np.asarray(value)
        is_resource = entry.nodes[name].op == "VarHandleOp"
        entry.captured[name, 0] = Resource(lambda _, array=array: array, name) if is_resource else array
    return entry
