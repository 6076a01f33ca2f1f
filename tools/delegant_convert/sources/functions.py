"""TensorFlow 2's concrete functions. Their variables are read in place, with no freezing of the graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from delegant_convert.sources.graph import Entry, Resource, port_of
from delegant_convert.sources.graph_defs import entry_of, nodes_of, plain_name
from delegant_convert.sources.tensorflow import eagerly, tensorflow

DEFAULT_KEY = "serving_default"


def function_entries(functions: Mapping[str, Any]) -> list[Entry]:
    resources: dict[int, Resource] = {}
    return [_entry(key, function, resources) for key, function in functions.items()]


def keyed(functions: Sequence[Any]) -> dict[str, Any]:
    """Signature keys: the default one for a single function, and otherwise the functions' names."""
    concrete = tensorflow().types.experimental.ConcreteFunction
    if not isinstance(functions, list | tuple) or not functions:
        raise ValueError("from_concrete_functions takes a list of at least one concrete function.")
    for function in functions:
        if not isinstance(function, concrete):
            raise ValueError(
                "This function takes in a list of ConcreteFunction. "
                "To get the ConcreteFunction from a Function, call get_concrete_function."
            )
    if len(functions) == 1:
        return {DEFAULT_KEY: functions[0]}
    found: dict[str, Any] = {}
    for place, function in enumerate(functions):
        name = function.graph.name
        found[f"{name}_{place}" if name in found else name] = function
    return found


def _entry(key: str, function: Any, resources: dict[int, Resource]) -> Entry:
    handles, graph = function.captured_inputs, function.graph
    count = len(function.inputs) - len(handles)
    names = [[tensor.name for tensor in side] for side in (function.inputs[:count], function.outputs)]
    entry = entry_of(nodes_of(graph.as_graph_def(add_shapes=True)), *names)
    for handle, placeholder in zip(handles, function.inputs[count:], strict=True):
        if not hasattr(handle, "numpy"):
            raise ValueError(
                "The function uses tensors of a TensorFlow 1 graph. Convert it with from_session."
            )
        if handle.dtype.name == "resource":
            resource = resources.setdefault(id(handle), Resource(partial(_read, handle)))
        entry.captured[port_of(placeholder.name)] = (
            resource if handle.dtype.name == "resource" else _array(handle)
        )
    entry.targets = [op.name for op in graph.control_outputs]
    entry.key = key
    entry.input_keys = [entry.nodes[i.port[0]].get("_user_specified_name", i.name) for i in entry.inputs]
    if len(set(entry.input_keys)) < count:
        entry.input_keys = [plain_name(name) for name in names[0]]
    entry.output_keys = _output_keys(function.structured_outputs, len(function.outputs))
    return entry


def _output_keys(structure: Any, count: int) -> list[str]:
    if isinstance(structure, Mapping) and len(structure) == count:
        return [str(key) for key in sorted(structure)]
    return [f"output_{place}" for place in range(count)]


def _array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.numpy(), object) if tensor.dtype.name == "string" else np.asarray(tensor)


def _read(handle: Any, *types: str) -> Any:
    ops, names = tensorflow().raw_ops, [type.lower() for type in types]
    with eagerly():
        if len(names) == 1:
            return _array(ops.ReadVariableOp(resource=handle, dtype=names[0]))
        return [
            _array(part)
            for part in ops.LookupTableExportV2(table_handle=handle, Tkeys=names[0], Tvalues=names[1])
        ]
