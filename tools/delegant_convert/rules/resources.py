"""Variables and lookup tables."""

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.rules.indexing import gather, gather_nd
from delegant_convert.sources.graph import Resource, SourceNode


@rules.op("Variable", "VariableV2", "VarHandleOp")
def unfrozen(graph: Emitter, node: SourceNode) -> None:
    raise ValueError(
        "the graph has a variable but not its value; freeze it, or convert its session or SavedModel"
    )


@rules.op("ReadVariableOp")
def read(graph: Emitter, node: SourceNode, variable: Resource) -> Value:
    return graph.cast(graph.lowering.state.read(graph, variable, node.declared_type("dtype")), node["dtype"])


@rules.op("ResourceGather")
def resource_gather(graph: Emitter, node: SourceNode, variable: Resource, indices: Value) -> Value:
    return gather(graph, node, read(graph, node, variable), indices)


@rules.op("ResourceGatherNd")
def resource_gather_nd(graph: Emitter, node: SourceNode, variable: Resource, indices: Value) -> Value:
    return gather_nd(graph, node, read(graph, node, variable), indices)


@rules.op("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign(graph: Emitter, node: SourceNode, variable: Resource, value: Value) -> tuple[()]:
    if change := node.op.removeprefix("Assign").removesuffix("VariableOp"):
        value = graph.op(change.upper(), read(graph, node, variable), value)
    graph.lowering.state.write(graph, variable, graph.cast(value, node.declared_type("dtype")))
    return ()


@rules.op("LookupTableFindV2")
def look_up(graph: Emitter, node: SourceNode, table: Resource, keys: Value, default: Value) -> Value:
    if {keys.type, default.type} != {"STRING", "INT64"}:
        raise ValueError("a table must map strings to int64, or int64 to strings")
    handle = graph.lowering.state.table(graph, table, keys.type, default.type)
    found = graph.op("HASHTABLE_FIND", handle, keys, default, type=default.type)
    found.refine(keys.shape)
    return found
