"""The table of rules, and the walk that applies them to a partition."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from delegant import DependsOnData, Host, Node, Partition, Tensor
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, constant, select
from delegant_jit.ir.views import NAMES, View
from delegant_jit.lower.tables import Chain, looked_up, with_chains
from delegant_jit.targets import Target

_TYPES = {"FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL"}
_MOST_NESTED = 32  # A producer calls those that it reads, on Python's stack.

Lowerer = Callable[["Context", Node], Value | Sequence[Value]]
Refuser = Callable[[Node, Host], str | None]


class Rule(NamedTuple):
    lower: Lowerer
    refuse: Refuser | None
    known: Sequence[int]
    elementwise: bool
    constant_types: Sequence[str]


RULES: dict[str, Rule] = {}


def rule(
    ops: str,
    refuse: Refuser | None = None,
    known: Sequence[int] = (),
    elementwise: bool = False,
    constant_types: Sequence[str] = (),
) -> Callable[[Lowerer], Lowerer]:
    """Declares how to lower `ops`.

    The inputs in `known` must be constant. Constants may have `constant_types` besides the usual ones, and
    `refuse` gives any other objection.
    """

    def declare(function: Lowerer) -> Lowerer:
        RULES.update(dict.fromkeys(ops.split(), Rule(function, refuse, known, elementwise, constant_types)))
        return function

    return declare


def refusal(node: Node, host: Host) -> str | None:
    """Why the node cannot be compiled, or None."""
    if (found := RULES.get(node.op)) is None:
        return f"{node.op} has no compiled form"
    if node.is_dynamic:
        return "its shapes are known only at run time"
    for position, tensor in enumerate((*node.inputs, *node.outputs)):
        is_known = position in found.known and position < len(node.inputs)
        if tensor is None:
            continue
        if is_known and tensor.data is None and tensor.size:
            return f"its input {position} is not a constant"
        if tensor.type not in _TYPES and (tensor.data is None or tensor.type not in found.constant_types):
            return f"type {tensor.type} has no compiled form"
        if not 0 < tensor.size < 2**31 and not is_known:
            return "it has a tensor that is empty, or has 2**31 elements or more"
    try:
        return found.refuse(node, host) if found.refuse else None
    except DependsOnData:
        return "an operand that must be constant is not"


class Lowered:
    """A partition as a program, and what its external buffers are to be bound to."""

    def __init__(self, target: Target, host: Host) -> None:
        self.program, self.host = Program(target), host
        self.status = self.program.buffer("external", "i32", ())
        self.problems: list[str] = []  # What a status of n means is entry n - 1.
        self.variables: dict[Hashable, tuple[Tensor, View]] = {}
        self.assigned: dict[Hashable, Value] = {}
        self.arguments: list[View] = []  # The partition's inputs, then its outputs.
        self.sources: list[np.ndarray] = []  # The model's arrays that constants are made from.

    def external(self, tensor: Tensor) -> View:
        return self.program.buffer("external", NAMES[tensor.dtype], tensor.shape)


class Context:
    """The values of one graph's tensors."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self.program, self.host = lowered, lowered.program, lowered.host
        self.values: dict[int, Value] = {}
        self.states: dict[int, View] = {}  # Variable tensors.

    def __getitem__(self, tensor: Tensor) -> Value:
        if tensor.index in self.states:
            # A later node may change it, so what is read must be copied now.
            self.program.spill(self.define(tensor, Value.at(tensor.shape, self.states[tensor.index])))
        elif tensor.index not in self.values:
            self.define(tensor, self.program.constant(tensor.value))
        return self.values[tensor.index]

    def define(self, tensor: Tensor, value: Value) -> Value:
        scales = tensor.quantization if tensor.type in ("INT8", "UINT8") else None
        value.zero = scales.zero_point if scales and abs(scales.zero_point) < 256 else None
        self.values[tensor.index] = value
        return value

    def map(self, function: Callable[..., Expr], *tensors: Tensor) -> Value:
        return self.program.map(function, *(self[tensor] for tensor in tensors))

    def require(self, holds: Value, node: Node, problem: str) -> None:
        """Makes the invoke raise unless all is true. The code runs on, so it must still stay in bounds."""
        lowered, program = self.lowered, self.program
        lowered.problems.append(f"in {node}, {problem}")
        codes = program.map(lambda ok: select(ok, constant(0, "i32"), len(lowered.problems)), holds)
        code, before = (
            program.reduction((), holds.shape, [program.conform(codes)], "max"),
            Value.at((), lowered.status),
        )
        first = program.map(lambda new, old: select(old.apply("!=", 0), old, new), code, before)
        program.store(first, lowered.status)

    def run(self, nodes: Sequence[Node], results: Iterable[Tensor], destinations: dict[int, View]) -> None:
        """Lowers `nodes`. `results` are needed afterwards, and those with a destination are stored there."""
        needed = [*destinations, *(tensor.index for tensor in results)]
        steps = with_chains(nodes, needed)
        uses = _uses(steps, needed)
        self.lowered.sources += [t.data for node in nodes for t in node.present_inputs if t.data is not None]
        depths: dict[int, int] = {}
        for step in steps:
            made = self._looked_up(step) if isinstance(step, Chain) else RULES[step.op].lower(self, step)
            depth = 1 + max(
                (depths.get(t.index, 0) for t in step.present_inputs if self._is_pending(t)), default=0
            )
            for tensor, value in zip(step.outputs, [made] if isinstance(made, Value) else made, strict=True):
                assert value.dtype == NAMES[tensor.dtype] and value.size == tensor.size, step
                value = self.define(tensor, self.program.reshape(value, tensor.shape))
                value.uses = uses.get(tensor.index, "once")
                depths[tensor.index] = depth
                if depth >= _MOST_NESTED:
                    self.program.settle(value)
                if tensor.index in destinations:
                    self.program.keep(value, destinations[tensor.index])

    def _is_pending(self, tensor: Tensor) -> bool:
        return tensor.index in self.values and self.values[tensor.index].producer is not None

    def _looked_up(self, chain: Chain) -> Value:
        source, inner = self[chain.source], Context(self.lowered)
        table = self.program.map(lambda i: i.cast(source.dtype), Value.positions((256,), 0))
        inner.define(chain.source, table)
        for node in chain.nodes:
            made = RULES[node.op].lower(inner, node)
            assert isinstance(made, Value)
            table = inner.define(node.outputs[0], self.program.reshape(made, (256,)))
        return looked_up(self.program, table, source)


def _uses(steps: Sequence[Node | Chain], results: Iterable[int]) -> dict[int, str]:
    """How each tensor with several readers is used: by nodes that fuse into one expression, or apart."""
    readers: dict[int, list[int | None]] = {}
    for index in results:
        readers.setdefault(index, []).append(None)
    for step in reversed(steps):
        group = None
        if isinstance(step, Node) and RULES[step.op].elementwise:
            groups = set(readers.get(step.outputs[0].index, ()))
            group = groups.pop() if len(groups) == 1 and None not in groups else step.index
        for tensor in step.present_inputs:
            is_inlined = group is not None and tensor.size == step.outputs[0].size
            readers.setdefault(tensor.index, []).append(group if is_inlined else None)
    return {
        index: "together" if None not in groups and len(set(groups)) == 1 else "apart"
        for index, groups in readers.items()
        if len(groups) > 1
    }


def lower(partition: Partition, target: Target) -> Lowered:
    lowered = Lowered(target, partition.host)
    context = Context(lowered)
    for tensor in partition.inputs:
        lowered.arguments.append(view := lowered.external(tensor))
        if tensor.is_variable:
            context.states[tensor.index] = view
        else:
            context.define(tensor, Value.at(tensor.shape, view))
    destinations = {tensor.index: lowered.external(tensor) for tensor in partition.outputs}
    lowered.arguments += destinations.values()
    context.run(partition.nodes, (), destinations)
    lowered.program.commit([(lowered.variables[name][1], value) for name, value in lowered.assigned.items()])
    return lowered
