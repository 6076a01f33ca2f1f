"""Rewrites TensorFlow 1's control flow (Switch, Merge and frames) as the While and If nodes of version 2."""

from collections import defaultdict

from delegant_convert.errors import ConverterError
from delegant_convert.sources.graph import Function, Port, SourceNode

Conditions = frozenset[tuple[Port, int]]  # The predicates, with their values, under which a tensor exists.


def make_functional(nodes: dict[str, SourceNode]) -> None:
    frames = defaultdict(list)
    users = defaultdict(list)
    for node in nodes.values():
        if node.op == "Enter":
            frames[node["frame_name"]].append(node)
        for port in node.inputs:
            users[port[0]].append(node)
    for name, enters in frames.items():
        _rewrite_loop(nodes, name, enters, users)
    if any(node.op == "Merge" for node in nodes.values()):
        _rewrite_branches(nodes)


def _rewrite_loop(
    nodes: dict[str, SourceNode], frame: str, enters: list[SourceNode], users: dict[str, list[SourceNode]]
) -> None:
    def following(node: SourceNode, op: str) -> list[SourceNode]:
        return [user for user in users[node.name] if user.op == op]

    fixed = [enter for enter in enters if enter["is_constant"]]
    varying = [enter for enter in enters if not enter["is_constant"] and following(enter, "Merge")]
    merges = [following(enter, "Merge")[0] for enter in varying]
    switches = [
        next((s for s in following(merge, "Switch") if nodes[s.inputs[1][0]].op == "LoopCond"), merge)
        for merge in merges
    ]
    if (switch := next((node for node in switches if node.op == "Switch"), None)) is None:
        return
    invariants = [(enter.name, 0) for enter in fixed]
    steps = [
        next(nodes[name] for name, _ in merge.inputs if nodes[name].op == "NextIteration") for merge in merges
    ]
    cond = Function(
        nodes, [*((merge.name, 0) for merge in merges), *invariants], nodes[switch.inputs[1][0]].inputs
    )
    body = Function(
        nodes,
        [*((switch.name, 1) for switch in switches), *invariants],
        [*(step.inputs[0] for step in steps), *invariants],
    )
    inputs = [enter.inputs[0] for enter in (*varying, *fixed)]
    loop = SourceNode(f"{frame}:loop", "While", inputs, attributes={"cond": cond, "body": body})
    loop.controls = [name for enter in varying for name in enter.controls]
    nodes[loop.name] = loop
    for index, switch in enumerate(switches):
        for node in following(switch, "Exit"):
            nodes[node.name] = SourceNode(node.name, "Identity", [(loop.name, index)])
    for node in (*fixed, *merges, *switches):
        nodes[node.name] = SourceNode(node.name, "Placeholder")


def _rewrite_branches(nodes: dict[str, SourceNode]) -> None:
    found: dict[str, Conditions] = {}

    def conditions(port: Port) -> Conditions:
        node = nodes[port[0]]
        return found[node.name] | {(node.inputs[1], port[1])} if node.op == "Switch" else found[node.name]

    def branch_inputs(port: Port, condition: tuple[Port, int]) -> list[Port]:
        seen, stack = {}, [port]
        while stack:
            if (port := stack.pop()) not in seen:
                seen[port] = condition in conditions(port)
                stack += nodes[port[0]].inputs if seen[port] else []
        return [port for port, is_inside in seen.items() if not is_inside]

    for node in Function(nodes, [], [], list(nodes)).reached:
        each = [*map(conditions, node.inputs), *(found[name] for name in node.controls)]
        if node.op != "Merge":
            found[node.name] = frozenset().union(*each)
            continue
        deciding = [
            (port, side) for port, side in each[0] if len(node.inputs) == 2 and (port, 1 - side) in each[1]
        ]
        if not deciding:
            raise ConverterError(f"Merge node {node.name!r} does not join the two sides of a condition.")
        predicate, side = min(deciding)
        true, false = node.inputs if side else node.inputs[::-1]
        inputs = list(
            dict.fromkeys(branch_inputs(true, (predicate, 1)) + branch_inputs(false, (predicate, 0)))
        )
        branches = {
            "then_branch": Function(nodes, inputs, [true]),
            "else_branch": Function(nodes, inputs, [false]),
        }
        nodes[node.name] = SourceNode(node.name, "If", [predicate, *inputs], attributes=branches)
        found[node.name] = (each[0] | each[1]) - {(predicate, 0), (predicate, 1)}
