"""Calls, branches and loops.

Whatever is known while converting is settled then: calls are inlined, a constant condition picks its branch,
and a short loop is unrolled. A recurrent layer is a loop like any other. The format's fused LSTM is never
written, since it carries its state from one run into the next and fixes the batch size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from delegant import Shape
from delegant_convert.editing import Value
from delegant_convert.errors import ConverterError
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.passes.loops import Unrolling, weight_bytes
from delegant_convert.rules.lists import TensorList
from delegant_convert.sources.graph import Function, Resource, SourceNode

MOST_UNROLLED_STEPS, MOST_UNROLLED_NODES = 1024, 50_000
# Past these, a loop is the faster in LiteRT, which packs a copy of the weights for each node that uses them.
_SHORT_LOOP_STEPS, _SHORT_LOOP_BYTES = 32, 1 << 21


@rules.op("PartitionedCall", "StatefulPartitionedCall")
def call(graph: Emitter, node: SourceNode, *arguments: Any) -> list[Any]:
    return graph.lowering.call(graph, node["f"], arguments, _scope(graph, node))


def _scope(graph: Emitter, node: SourceNode) -> str:
    return graph.scope.rpartition("/")[0] if "PartitionedCall" in node.name else graph.scope


@rules.op("Switch")
def switch(graph: Emitter, node: SourceNode, x: Any, predicate: Value) -> list[Any]:
    return [x, x]  # It now sits inside one branch of an If.


def _is_fixed(argument: Any) -> bool:
    """Whether a subgraph can have its own copy, in place of an input."""
    return isinstance(argument, Resource) or (isinstance(argument, Value) and argument.data is not None)


def _tensor(graph: Emitter, argument: Any) -> Value:
    if isinstance(argument, Resource):
        raise ValueError("choosing among variables while the model runs is not supported")
    tensor: Value = argument.tensor(graph) if isinstance(argument, TensorList) else argument
    return tensor


def _like(graph: Emitter, argument: Any, tensor: Value) -> Any:
    return TensorList.of(graph, tensor) if isinstance(argument, TensorList) else tensor


def _subgraph(
    graph: Emitter, role: str, function: Function, arguments: Sequence[Any], passed: dict[int, Value]
) -> tuple[int, Emitter, list[Any]]:
    """Builds a function as a subgraph whose inputs are like the values in `passed`, by argument number."""
    index, inner = graph.lowering.new_graph(f"{graph.scope}/{role}")
    given = []
    for place, argument in enumerate(arguments):
        if place in passed:
            inner.draft.inputs.append(
                Value(passed[place].type, passed[place].shape, name=f"argument_{place}")
            )
            given.append(_like(inner, argument, inner.draft.inputs[-1]))
        else:
            given.append(
                inner.constant(argument.value, argument.type) if isinstance(argument, Value) else argument
            )
    return index, inner, graph.lowering.call(inner, function, given, graph.scope)


def _common(a: Shape | None, b: Shape | None) -> Shape | None:
    """What two shapes share, with -1 where they differ."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else -1 for m, n in zip(a, b, strict=True))


def _fresh(type: str, shape: Shape | None, name: str) -> Value:
    value = Value(type, name=name)
    value.refine(shape)
    return value


def _truth(graph: Emitter, x: Value) -> Value:
    return x if x.type == "BOOL" else graph.op("NOT_EQUAL", x, graph.like(x, 0))


@rules.op("If", "StatelessIf")
def if_else(graph: Emitter, node: SourceNode, condition: Value, *arguments: Any) -> list[Any]:
    return _branch(graph, _truth(graph, condition), node["then_branch"], node["else_branch"], arguments)


def _branch(
    graph: Emitter, condition: Value, then: Function, otherwise: Function, arguments: Sequence[Any]
) -> list[Any]:
    if condition.data is not None:
        return graph.lowering.call(graph, then if condition.data else otherwise, arguments, graph.scope)
    passed = {place: _tensor(graph, x) for place, x in enumerate(arguments) if not _is_fixed(x)}
    sides = [
        _subgraph(graph, role, f, arguments, passed) for role, f in (("then", then), ("else", otherwise))
    ]
    for _, inner, results in sides:
        inner.draft.outputs = [_tensor(inner, result) for result in results]
    pairs = zip(*(inner.draft.outputs for _, inner, _ in sides), strict=True)
    outputs = [_fresh(a.type, _common(a.shape, b.shape), graph.scope) for a, b in pairs]
    options = {"then_subgraph_index": sides[0][0], "else_subgraph_index": sides[1][0]}
    graph.draft.node("IF", [condition, *passed.values()], outputs, options)
    return [_like(graph, result, output) for result, output in zip(sides[0][2], outputs, strict=True)]


@rules.op("Case", "StatelessCase")
def case(graph: Emitter, node: SourceNode, index: Value, *arguments: Any) -> list[Any]:
    """A chain of branches. An index that is out of range takes the last."""
    first, *others = node["branches"]
    if not others:
        return graph.lowering.call(graph, first, arguments, graph.scope)
    rest = SourceNode("rest", "Case", [("", place) for place in range(len(arguments) + 1)])
    rest.attributes["branches"] = others
    otherwise = Function(
        {"rest": rest}, rest.inputs, [("rest", place) for place in range(len(first.results))]
    )
    then = replace(first, arguments=[("", 0), *first.arguments])
    return _branch(
        graph, graph.op("EQUAL", index, 0), then, otherwise, [graph.op("SUB", index, 1), *arguments]
    )


@rules.op("While", "StatelessWhile")
def loop(graph: Emitter, node: SourceNode, *arguments: Any) -> list[Any]:
    mark, unrolling = graph.mark(), graph.lowering.unrolling
    is_forced = unrolling is Unrolling.WHERE_POSSIBLE
    if unrolling is not Unrolling.NEVER and (results := _unrolled(graph, node, list(arguments), is_forced)):
        return results
    graph.undo(mark)
    try:
        return _kept(graph, node, list(arguments))
    except ConverterError:  # The body may need its counter to be a constant.
        graph.undo(mark)
        if is_forced or (results := _unrolled(graph, node, list(arguments), True)) is None:
            raise
        return results


def _unrolled(graph: Emitter, node: SourceNode, state: list[Any], is_forced: bool) -> list[Any] | None:
    """Unless it is forced, it gives up once the loop would be the faster."""
    most_steps = MOST_UNROLLED_STEPS if is_forced else _SHORT_LOOP_STEPS
    lengths = [x.length.data for x in state if isinstance(x, TensorList)]
    if (expected := max((int(length) for length in lengths if length is not None), default=0)) > most_steps:
        return None
    start = len(graph.draft.ops)
    for step in range(most_steps + 1):
        (goes_on,) = graph.lowering.call(graph, node["cond"], state, graph.scope)
        if goes_on.data is None or len(graph.draft.ops) - start > MOST_UNROLLED_NODES:
            break
        if not goes_on.data:
            return state
        each = weight_bytes(graph.draft.ops[start:]) / max(step, 1)
        if not is_forced and each * max(step + 1, expected) > _SHORT_LOOP_BYTES:
            break
        state = graph.lowering.call(graph, node["body"], state, f"{graph.scope}/{step}")
    return None


def _is_unchanged(body: Function, place: int) -> bool:
    port = body.results[place]
    while port not in body.arguments and body.nodes[port[0]].op == "Identity":
        port = body.nodes[port[0]].inputs[0]
    return port == body.arguments[place]


def _kept(graph: Emitter, node: SourceNode, state: list[Any]) -> list[Any]:
    body = node["body"]
    places = [
        p
        for p, x in enumerate(state)
        if not (_is_fixed(x) and (isinstance(x, Resource) or _is_unchanged(body, p)))
    ]
    _learn_elements(graph, body, state, places)
    initial = {place: _tensor(graph, state[place]) for place in places}
    carried = {place: Value(value.type, value.shape) for place, value in initial.items()}
    while True:  # Sizes that a step changes become unknown, until a step changes none.
        mark = graph.mark()
        body_index, inner, results = _subgraph(graph, "body", body, state, carried)
        inner.draft.outputs = [_tensor(inner, results[place]) for place in places]
        loosened = False
        for place, output in zip(places, inner.draft.outputs, strict=True):
            before = carried[place].shape
            if before is not None and (after := _common(before, output.shape)) != before:
                loosened |= after is None or any(
                    b == -1 and a in initial[place].dims for a, b in zip(before, after, strict=True)
                )
                carried[place] = _fresh(output.type, after, "")
        if not loosened:
            break
        graph.undo(mark)
    cond_index, inner, (goes_on,) = _subgraph(graph, "cond", node["cond"], state, carried)
    inner.draft.outputs = [_truth(inner, goes_on)]
    outputs = [Value(value.type, value.shape, name=graph.scope) for value in carried.values()]
    options = {"cond_subgraph_index": cond_index, "body_subgraph_index": body_index}
    graph.draft.node("WHILE", list(initial.values()), outputs, options)
    for place, output in zip(places, outputs, strict=True):
        state[place] = _like(graph, state[place], output)
    return state


def _learn_elements(graph: Emitter, body: Function, state: list[Any], places: list[int]) -> None:
    """An empty list often does not say what it will hold, so the body is tried once to see what it writes."""
    empty = [p for p in places if isinstance(x := state[p], TensorList) and not x.whole and not x.items]
    if not (vague := [p for p in empty if state[p].element is None or min(state[p].element, default=0) < 0]):
        return
    mark = graph.mark()
    passed = {p: Value(state[p].type) if p in vague else _tensor(graph, state[p]) for p in places}
    results = _subgraph(graph, "body", body, state, passed)[2]
    graph.undo(mark)
    shaped = [x for x in state if isinstance(x, Value) and x.shape]
    sources = {size: (x, axis) for x in shaped for axis, size in enumerate(x.dims) if size < 0}
    for place in vague:
        state[place] = replace(state[place], element=(element := results[place].element))
        if element and all(size >= 0 or size in sources for size in element):
            # Giving it its full size now spares each step a copy of the whole list.
            sizes = [n if n >= 0 else graph.sizes(sources[n][0])[sources[n][1]] for n in element]
            state[place] = state[place].of_zeros(graph, sizes)
