"""Operators that run other subgraphs."""

import math
from collections.abc import Sequence

import numpy as np

from delegant import Host, Node, PluginError, Registry, Shape, Tensor
from delegant.conventions.tensor_lists import list_updates
from delegant_builtins.checks import require
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import require_single


def types_of(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.type for tensor in tensors]


def shapes_of(tensors: Sequence[Tensor]) -> list[Shape]:
    return [tensor.shape for tensor in tensors]


class Caller:
    """A node that passes the same arguments to each of its bodies."""

    first_argument = 0

    def __init__(self, node: Node, host: Host) -> None:
        require(None not in node.inputs, "none of its inputs may be absent")
        require(node.bodies, "it calls no subgraph")
        self.host = host
        for position, index in enumerate(node.bodies):
            body = host.model.subgraphs[index]
            wanted = types_of(node.inputs[self.first_argument :]), self.result_types(node, position)
            if (found := (types_of(body.inputs), types_of(body.outputs))) != wanted:
                raise ValueError(
                    f"subgraph {index} maps {found[0]} to {found[1]}, and must map {wanted[0]} to {wanted[1]}"
                )

    def result_types(self, node: Node, position: int) -> list[str]:
        return types_of(node.outputs)

    def result_shapes(self, node: Node, body: int) -> list[Shape | None]:
        graph = self.host.specialize(body, shapes_of(node.inputs[self.first_argument :]))
        lists = {index: update.items.shape for index, update in list_updates(graph).items()}
        return [lists.get(tensor.index) if tensor.is_dynamic else tensor.shape for tensor in graph.outputs]

    def prepare(self, node: Node) -> None:
        for body in node.bodies:
            self.host.subgraph(body, shapes_of(node.inputs[self.first_argument :]))


class Composite(Caller):
    def shapes(self, node: Node) -> list[Shape | None]:
        return self.result_shapes(node, node.bodies[0])

    def __call__(self, node: Node, *arguments: np.ndarray) -> list[np.ndarray]:
        return self.host.subgraph(node.bodies[0])(*arguments)


class CallOnce(Composite):
    def shapes(self, node: Node) -> list[Shape | None]:
        require(not node.inputs and not node.outputs, "it may have neither inputs nor outputs")
        return super().shapes(node)

    def prepare(self, node: Node) -> None:
        """A subgraph that runs once is not worth compiling."""

    def __call__(self, node: Node, *_: np.ndarray) -> list[np.ndarray]:
        # Every signature has a CALL_ONCE of its own, and a later one must not undo the others' work.
        if (done := (CallOnce, node.bodies[0])) not in self.host.resources:
            self.host.resources[done] = super().__call__(node)
        return []


class Branch(Caller):
    first_argument = 1

    def shapes(self, node: Node) -> list[Shape | None] | None:
        require(node.inputs, "it needs an input that chooses the branch")
        require_single(node.inputs[0], "BOOL" if node.op == "IF" else "INT32")
        results, failures = [], []
        for body in node.bodies:
            try:
                results.append(self.result_shapes(node, body))
            except PluginError as failure:
                failures.append(failure)
        if not results:
            raise failures[0]
        if failures:  # The condition may be there to guard against just these shapes.
            return None
        return [shapes[0] if len(set(shapes)) == 1 else None for shapes in zip(*results, strict=True)]

    def __call__(self, node: Node, selector: np.ndarray, *arguments: np.ndarray) -> list[np.ndarray]:
        if node.op == "IF":
            body = node.options["then_subgraph_index" if selector.item() else "else_subgraph_index"]
        else:  # An index out of range is defined to mean the last branch.
            body = node.bodies[selector.item() if 0 <= selector.item() < len(node.bodies) else -1]
        return self.host.subgraph(body)(*arguments)


class While(Caller):
    def result_types(self, node: Node, position: int) -> list[str]:
        return types_of(node.inputs) if position else ["BOOL"]

    def shapes(self, node: Node) -> list[Shape | None] | None:
        require(types_of(node.outputs) == types_of(node.inputs), "its outputs must match its inputs in type")
        [verdict] = self.result_shapes(node, node.options["cond_subgraph_index"])
        require(verdict is None or math.prod(verdict) == 1, "its condition must give one value")
        try:
            carried = self.result_shapes(node, node.options["body_subgraph_index"])
        except PluginError:  # The body may never run, as in a loop over an empty sequence.
            return None
        return carried if carried == shapes_of(node.inputs) else None

    def __call__(self, node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
        condition, body = map(self.host.subgraph, node.bodies)
        state = list(inputs)
        while True:
            [verdict] = condition(*state)
            require(verdict.size == 1, "its condition must give one value")
            if not verdict.item():
                return state
            state = body(*state)


class Callers(Family):
    """These shape rules need the host, so they are methods, and check their own inputs."""

    def register(self, registry: Registry) -> None:
        for name, caller in (
            ("CALL_ONCE", CallOnce),
            ("IF", Branch),
            ("STABLEHLO_CASE", Branch),
            ("STABLEHLO_COMPOSITE", Composite),
            ("WHILE", While),
        ):
            registry.op(name, versions=range(1, 2), uses_host=True, once=caller is CallOnce)(caller)


family = Callers()
