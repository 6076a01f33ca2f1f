"""Variables and lookup tables. A variable that the model never writes is simply a constant."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from delegant_convert.editing import Value
from delegant_convert.sources.graph import Resource

if TYPE_CHECKING:
    from delegant_convert.lowering.emitter import Emitter


class BecameMutable(Exception):
    def __init__(self, resource: Resource) -> None:
        self.resource = resource


class State:
    def __init__(self, mutable: Sequence[Resource]) -> None:
        self._mutable = list(mutable)
        self._values: dict[Resource, np.ndarray] = {}
        self._tables: dict[Resource, tuple[str, str]] = {}

    def _initial(self, variable: Resource, type: str) -> np.ndarray:
        if variable not in self._values:
            self._values[variable] = variable.read(type)
        return self._values[variable]

    def _handle(self, graph: "Emitter", variable: Resource) -> Value:
        if (key := ("handle", variable)) not in graph.known:
            name = f"variable_{self._mutable.index(variable)}"
            graph.known[key] = graph.op("VAR_HANDLE", type="RESOURCE", shared_name=name)
            graph.known[key].shape = ()
        handle: Value = graph.known[key]
        return handle

    def read(self, graph: "Emitter", variable: Resource, type: str) -> Value:
        initial = self._initial(variable, type)
        if variable in self._mutable:
            value = graph.op("READ_VARIABLE", self._handle(graph, variable), type=type)
            value.refine(initial.shape)
            return value
        if variable not in graph.known:
            graph.known[variable] = graph.constant(initial, type)
        constant: Value = graph.known[variable]
        return constant

    def write(self, graph: "Emitter", variable: Resource, value: Value) -> None:
        if variable not in self._mutable:
            raise BecameMutable(variable)
        self._initial(variable, value.type)
        graph.ops("ASSIGN_VARIABLE", [self._handle(graph, variable), value], [])

    def table(self, graph: "Emitter", table: Resource, key_type: str, value_type: str) -> Value:
        self._tables[table] = key_type, value_type
        number = list(self._tables).index(table)
        handle = graph.op(
            "HASHTABLE", type="RESOURCE", table_id=number, key_dtype=key_type, value_dtype=value_type
        )
        handle.shape = (1,)
        return handle

    def initialize(self, graphs: Sequence["Emitter"]) -> None:
        """Makes whichever entry runs first give the variables and tables their contents."""
        if not self._mutable and not self._tables:
            return
        index, setup = graphs[0].lowering.new_graph("initialize")
        for variable in self._mutable:
            self.write(setup, variable, setup.constant(self._values[variable]))
        for table, types in self._tables.items():
            keys, values = table.read(*types)
            order = np.argsort(keys)  # TensorFlow exports them in an order that varies from run to run.
            setup.ops("HASHTABLE_IMPORT", [self.table(setup, table, *types), keys[order], values[order]], [])
        for graph in graphs:
            graph.ops("CALL_ONCE", [], [], init_subgraph_index=index)
            graph.draft.ops.insert(0, graph.draft.ops.pop())
