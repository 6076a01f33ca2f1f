"""Variables, WHILE, IF and composites."""

from collections.abc import Hashable, Sequence

from delegant import Graph, Host, Node, Tensor
from delegant.conventions.tensor_lists import list_updates
from delegant_jit.fuse.values import Value
from delegant_jit.ir.stages import Control
from delegant_jit.ir.views import NAMES, View
from delegant_jit.lower.context import Context, refusal, rule
from delegant_jit.lower.indexing import checked, patched

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def _variable(context: Context, node: Node, like: Tensor) -> tuple[Hashable, View]:
    handle, lowered = node.inputs[0].value.item(), context.lowered
    if handle not in lowered.variables:
        lowered.variables[handle] = like, lowered.external(like)
    known, view = lowered.variables[handle]
    if (known.shape, known.type) != (like.shape, like.type):
        raise ValueError(f"one variable holds both {known} and {like}")
    return handle, view


def _refuse_variable(node: Node, host: Host) -> str | None:
    """Compiled code holds a variable's address, so its shape must be one that the file fixes."""
    tensor = node.outputs[0] if node.outputs else node.inputs[1]
    stored = host.model.subgraphs[node.subgraph].tensors[tensor.index]
    is_fixed = stored.shape == tensor.shape and -1 not in (stored.shape_signature or ())
    return None if is_fixed else "the variable's shape may change"


@rule("READ_VARIABLE", _refuse_variable, known=[0], constant_types=["RESOURCE"])
def _read_variable(context: Context, node: Node) -> Value:
    handle, view = _variable(context, node, node.outputs[0])
    if assigned := context.lowered.assigned.get(handle):
        return context.program.settle(assigned)
    return Value.at(node.outputs[0].shape, view)


@rule("ASSIGN_VARIABLE", _refuse_variable, known=[0], constant_types=["RESOURCE"])
def _assign_variable(context: Context, node: Node) -> list[Value]:
    """The store waits for the end of the partition, so that lazy readers still see the old value."""
    context.lowered.assigned[_variable(context, node, node.inputs[1])[0]] = context[node.inputs[1]]
    return []


def _arguments(node: Node) -> Sequence[Tensor]:
    return node.inputs[1:] if node.op == "IF" else node.inputs


def _bodies(node: Node, host: Host) -> list[Graph]:
    return [host.specialize(index, [tensor.shape for tensor in _arguments(node)]) for index in node.bodies]


def _plain_nodes(graph: Graph) -> list[Node]:
    replaced = {node.index for update in list_updates(graph).values() for node in update.nodes}
    return [node for node in graph.nodes if node.index not in replaced]


def _refuse_bodies(node: Node, host: Host) -> str | None:
    for graph in _bodies(node, host):
        if any(tensor.is_variable for tensor in graph.tensors) or any(n.op in _ACCESSES for n in graph.nodes):
            return "its subgraph has state"
        for inner in _plain_nodes(graph):
            if reason := refusal(inner, host):
                return f"in its subgraph, {reason}"
    return None


def _call(outer: Context, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    context, program = Context(outer.lowered), outer.program
    for tensor, value in zip(graph.inputs, arguments, strict=True):
        context.define(tensor, program.reshape(value, tensor.shape))
    updates = list_updates(graph)
    needed = [
        tensor for update in updates.values() for tensor in (update.items, update.item, update.position)
    ]
    context.run(_plain_nodes(graph), [*graph.outputs, *needed], {})
    for index, (items, item, position, nodes) in updates.items():
        start = checked(context, nodes[-1], context[position], items.shape[0])
        context.values[index] = patched(program, context[items], context[item], {0: start})
    outer.lowered.sources += [tensor.data for tensor in graph.outputs if tensor.data is not None]
    return [context[tensor] for tensor in graph.outputs]


def _settled_arguments(context: Context, node: Node) -> list[Value]:
    return [context.program.settle(context[tensor]) for tensor in _arguments(node)]


@rule("STABLEHLO_COMPOSITE", _refuse_bodies)
def _composite(context: Context, node: Node) -> list[Value]:
    return _call(context, _bodies(node, context.host)[0], _settled_arguments(context, node))


@rule("IF", _refuse_bodies)
def _if(context: Context, node: Node) -> list[Value]:
    program, arguments = context.program, _settled_arguments(context, node)
    flag = program.spill(program.reshape(context[node.inputs[0]], ()))
    results, blocks = [program.buffer("scratch", NAMES[t.dtype], t.shape) for t in node.outputs], []
    for graph in _bodies(node, context.host):
        with program.block() as block:
            program.commit(list(zip(results, _call(context, graph, arguments), strict=True)))
        blocks.append(tuple(block))
    program.items.append(Control("if", flag, tuple(blocks)))
    return [Value.at(tensor.shape, view) for tensor, view in zip(node.outputs, results, strict=True)]


@rule("WHILE", _refuse_bodies)
def _while(context: Context, node: Node) -> list[Value]:
    program, (condition, body) = context.program, _bodies(node, context.host)
    carried, changing = _settled_arguments(context, node), {}
    for place, tensor in enumerate(node.inputs):
        if body.outputs[place].index != body.inputs[place].index:
            changing[place] = program.buffer("scratch", NAMES[tensor.dtype], tensor.shape)
            program.store(carried[place], changing[place])
            carried[place] = Value.at(tensor.shape, changing[place])
    flag = program.buffer("scratch", "bool", ())
    with program.block() as test:
        program.store(program.reshape(_call(context, condition, carried)[0], ()), flag)
    with program.block() as step:
        results = _call(context, body, carried)
        program.commit([(view, results[place]) for place, view in changing.items()])
    program.items.append(Control("while", flag, (tuple(test), tuple(step))))
    return carried
