"""Resource variables and hash tables. A RESOURCE tensor holds one handle, which names the host's state."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from delegant import Host, Node, Shape
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import ANY_VALUE, require_shape, require_single

KEYED = "INT64 STRING"

family = Family()


class Stateful:
    def __init__(self, node: Node, host: Host) -> None:
        self.host = host


def handle_tensor(node: Node, handle: Hashable) -> np.ndarray:
    tensor = np.empty(node.outputs[0].shape, object)
    tensor.fill(handle)
    return tensor


def var_handle_shapes(node: Node) -> list[Shape]:
    require_single(node.outputs[0], "RESOURCE")
    return [node.outputs[0].shape]


@family.op("VAR_HANDLE", shapes=var_handle_shapes, inputs=0)
def var_handle(node: Node) -> np.ndarray:
    return handle_tensor(node, (node.options["container"], node.options["shared_name"]))


def assign_shapes(node: Node) -> list[Shape]:
    require_single(node.inputs[0], "RESOURCE INT32")
    return []


@family.op(
    "ASSIGN_VARIABLE",
    has_outputs=False,
    shapes=assign_shapes,
    inputs=2,
    types=ANY_VALUE,
    typed_input=1,
    pure=False,
    uses_host=True,
)
class AssignVariable(Stateful):
    def __call__(self, node: Node, handle: np.ndarray, value: np.ndarray) -> None:
        self.host.variable(handle.item()).assign(value)


def read_shapes(node: Node) -> list[Shape | None]:
    require_single(node.inputs[0])
    output = node.outputs[0]
    is_stated = (output.has_rank or output.shape) and -1 not in (output.shape_signature or ())
    return [output.shape if is_stated else None]


@family.op("READ_VARIABLE", shapes=read_shapes, types="RESOURCE INT32", pure=False, uses_host=True)
class ReadVariable(Stateful):
    def __call__(self, node: Node, handle: np.ndarray) -> np.ndarray:
        value, output = self.host.variable(handle.item()).value, node.outputs[0]
        if value is None:
            raise ValueError(f"variable {handle.item()} is read before anything is assigned to it")
        if value.dtype != output.dtype or not (output.is_dynamic or value.size == output.size):
            raise ValueError(f"the variable holds {value.dtype} {list(value.shape)}, and is read as {output}")
        return value if output.is_dynamic else value.reshape(output.shape)


class TableHandle(NamedTuple):
    table_id: int
    key_type: str
    value_type: str


def require_table_types(key_type: str, value_type: str) -> None:
    if {key_type, value_type} != {"INT64", "STRING"}:
        raise ValueError(f"a table maps INT64 to STRING or STRING to INT64, not {key_type} to {value_type}")


def hashtable_shapes(node: Node) -> list[Shape]:
    require_table_types(node.options["key_dtype"], node.options["value_dtype"])
    require_type(node.outputs[0], "RESOURCE")
    return [(1,)]


@family.op("HASHTABLE", shapes=hashtable_shapes, inputs=0)
def hashtable(node: Node) -> np.ndarray:
    options = node.options
    return handle_tensor(node, TableHandle(options["table_id"], options["key_dtype"], options["value_dtype"]))


def table_handle(node: Node, handle: np.ndarray) -> TableHandle:
    """The host keeps a table under its handle, as its sorted keys and their values."""
    table = handle.item()
    if not isinstance(table, TableHandle):
        raise ValueError("its first input is not a hash table")
    if len(node.inputs) == 3 and node.inputs[1].type != table.key_type:
        raise ValueError(f"the table's keys are {table.key_type}, unlike {node.inputs[1]}")
    return table


def import_shapes(node: Node) -> list[Shape]:
    handle, keys, values = node.inputs
    require_single(handle, "RESOURCE")
    require_table_types(keys.type, values.type)
    require_shape(values, keys.shape)
    return []


@family.op(
    "HASHTABLE_IMPORT",
    shapes=import_shapes,
    has_outputs=False,
    inputs=3,
    types=KEYED,
    typed_input=1,
    pure=False,
    uses_host=True,
)
class HashtableImport(Stateful):
    def __call__(self, node: Node, handle: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
        """Only the first import counts, and in it the first value of each key."""
        if (table := table_handle(node, handle)) not in self.host.resources:
            ordered, firsts = np.unique(keys, return_index=True)
            self.host.resources[table] = ordered, values.ravel()[firsts]


def find_shapes(node: Node) -> list[Shape]:
    handle, keys, default = node.inputs
    require_single(handle, "RESOURCE")
    require_table_types(keys.type, default.type)
    require_type(node.outputs[0], default.type)
    require(default.size or not keys.size, f"{default} must hold a default value")
    return [keys.shape]


@family.op(
    "HASHTABLE_FIND", shapes=find_shapes, inputs=3, types=KEYED, typed_input=1, pure=False, uses_host=True
)
class HashtableFind(Stateful):
    def __call__(self, node: Node, handle: np.ndarray, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        table = table_handle(node, handle)
        require(table in self.host.resources, "the table is read before anything is imported into it")
        known, values = self.host.resources[table]
        wanted, found = keys.ravel(), default.ravel()[:1].repeat(keys.size)
        if known.size:
            nearest = known.searchsorted(wanted).clip(max=known.size - 1)
            found = np.where(known[nearest] == wanted, values[nearest], found)
        return found.reshape(keys.shape)


def size_shapes(node: Node) -> list[Shape]:
    require_single(node.inputs[0])
    require_type(node.outputs[0], "INT64")
    return [(1,)]


@family.op("HASHTABLE_SIZE", shapes=size_shapes, types="RESOURCE", pure=False, uses_host=True)
class HashtableSize(Stateful):
    def __call__(self, node: Node, handle: np.ndarray) -> np.ndarray:
        keys, _ = self.host.resources.get(table_handle(node, handle), ((), ()))
        return np.array([len(keys)], np.int64)
