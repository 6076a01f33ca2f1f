"""Variables, WHILE, IF and composites."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from delegant import Graph, Host, Node, Shape, Tensor
from delegant.conventions.tensor_lists import list_updates
from delegant_jit.fuse.values import Value
from delegant_jit.ir.stages import Control
from delegant_jit.ir.views import NAMES, View
from delegant_jit.lower.context import Context, refusal, rule
from delegant_jit.lower.indexing import checked, patched

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def _variable(context: Context, node: Node) -> tuple[Hashable, View]:
    handle, like, lowered = node.inputs[0].value.item(), _accessed(node), context.lowered
    if handle not in lowered.variables:
        lowered.variables[handle] = like, lowered.external(like)
    known, view = lowered.variables[handle]
    if (known.shape, known.type) != (like.shape, like.type):
        raise ValueError(f"one variable holds both {known} and {like}")
    return handle, view


def _accessed(access: Node) -> Tensor:
    return access.outputs[0] if access.outputs else access.inputs[1]


def _name_and_shape(graph: Graph, access: Node) -> tuple[Hashable, Shape | None]:
    """As the file has them. Either is None where only a run would tell."""
    tensor, handle = _accessed(access), graph.producer(access.inputs[0])
    is_named = handle and handle.op == "VAR_HANDLE"
    name = (handle.options["container"], handle.options["shared_name"]) if handle and is_named else None
    return name, None if -1 in (tensor.shape_signature or ()) else tensor.shape


def _refuse_variable(node: Node, host: Host) -> str | None:
    """Compiled code holds a variable's address, so every access in the file must give it the one shape."""
    if _name_and_shape not in host.resources:
        host.resources[_name_and_shape] = found = defaultdict(set)
        for graph in host.model.subgraphs:
            for access in (
                n for n in graph.nodes if n.op in _ACCESSES and len(n.present_inputs) + len(n.outputs) > 1
            ):
                name, shape = _name_and_shape(graph, access)
                found[name].add(shape)
    graph, shapes = host.model.subgraphs[node.subgraph], host.resources[_name_and_shape]
    name = _name_and_shape(graph, graph.nodes[node.index])[0]
    possible = shapes[name] | shapes[None] if name else set().union(*shapes.values())
    is_fixed = possible == {_accessed(node).shape}
    return None if is_fixed else "the variable's shape may change"


@rule("READ_VARIABLE", _refuse_variable, known=[0], constant_types=["RESOURCE"])
def _read_variable(context: Context, node: Node) -> Value:
    handle, view = _variable(context, node)
    if assigned := context.lowered.assigned.get(handle):
        return context.program.settle(assigned)
    return Value.at(node.outputs[0].shape, view)


@rule("ASSIGN_VARIABLE", _refuse_variable, known=[0], constant_types=["RESOURCE"])
def _assign_variable(context: Context, node: Node) -> list[Value]:
    """The store waits for the end of the partition, so that lazy readers still see the old value."""
    context.lowered.assigned[_variable(context, node)[0]] = context[node.inputs[1]]
    return []


def _arguments(node: Node) -> Sequence[Tensor]:
    return node.inputs[1:] if node.op == "IF" else node.inputs


def _with_constants(graph: Graph, constants: dict[int, Tensor]) -> Graph:
    """The graph, with its nodes reading the `constants` in place of the inputs at those positions."""
    known = {
        graph.inputs[place].index: replace(graph.inputs[place], data=t.data) for place, t in constants.items()
    }
    nodes = (replace(n, inputs=tuple(t and known.get(t.index, t) for t in n.inputs)) for n in graph.nodes)
    return replace(graph, nodes=tuple(nodes)) if known else graph


def _bodies(node: Node, host: Host) -> list[Graph]:
    """Converters pass weights to a body as arguments, but only constants can be packed ahead."""
    arguments = _arguments(node)
    graphs = [host.specialize(index, [tensor.shape for tensor in arguments]) for index in node.bodies]
    constants = {
        place: tensor
        for place, tensor in enumerate(arguments)
        if tensor.data is not None
        and tensor.type in ("FLOAT32", "INT8")
        and (node.op != "WHILE" or _is_kept(graphs[1], place))
    }
    return [_with_constants(graph, constants) for graph in graphs]


def _is_kept(body: Graph, place: int) -> bool:
    return body.outputs[place].index == body.inputs[place].index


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
        if not _is_kept(body, place):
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
