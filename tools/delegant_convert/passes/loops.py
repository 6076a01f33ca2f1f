"""Passes over WHILE loops, which is what a recurrent layer becomes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import wraps

import numpy as np

from delegant_convert.editing import Draft, Op, Program, Value, reference

# LiteRT packs a copy of the weights for each node that uses them, so repeating a step pays only while all
# the copies stay in the processor's cache.
_MOST_REPEATED_BYTES, _MOST_REPEATED_NODES = 1 << 19, 400

Copies = dict[Value, Value]  # What stands for each of a step's values in one copy of the step.


class Unrolling(Enum):
    NEVER = auto()
    WHERE_FASTER = auto()
    WHERE_POSSIBLE = auto()


@dataclass
class Loop:
    """A WHILE with its subgraphs. A "place" is the position of one carried tensor in all three."""

    op: Op
    outer: Draft
    cond: Draft
    body: Draft

    @property
    def places(self) -> range:
        return range(len(self.op.inputs))

    def is_invariant(self, place: int) -> bool:
        return self.body.inputs[place] is self.body.outputs[place]

    def counter(self, place: int) -> tuple[int, int] | None:
        """The first value and the increment, if the place counts the steps."""
        start, step = self.op.inputs[place], self.body.outputs[place].made_by("ADD")
        if start.data is None or start.shape != () or start.type not in ("INT32", "INT64") or not step:
            return None
        previous, increment = step.inputs
        if previous is not self.body.inputs[place] or increment.data is None or increment.shape != ():
            return None
        return int(start.data), int(increment.data)

    def steps(self, condition: Value) -> int | None:
        """For how many steps a value of the condition's subgraph is true, if that is known."""
        if both := condition.made_by("LOGICAL_AND"):
            first, second = map(self.steps, both.inputs)
            return None if first is None or second is None else min(first, second)
        if not (less := condition.made_by("LESS")) or less.inputs[0] not in self.cond.inputs:
            return None
        counter, limit = self.counter(self.cond.inputs.index(less.inputs[0])), less.inputs[1].data
        if not counter or counter[1] <= 0 or limit is None or limit.size != 1:
            return None
        return max(0, math.ceil((limit.item() - counter[0]) / counter[1]))

    def carry(self, value: Value) -> Value:
        """Passes a value of the outer graph into every step."""
        result, tested, inner = (Value(value.type, value.shape, name=value.name) for _ in range(3))
        self.op.set_input(len(self.op.inputs), value)
        result.producer = self.op
        self.op.outputs.append(result)
        self.cond.inputs.append(tested)
        self.body.inputs.append(inner)
        self.body.outputs.append(inner)
        return inner

    def drop(self, place: int) -> None:
        self.op.inputs[place].consumers.remove(self.op)
        for side in (self.op.inputs, self.op.outputs, self.cond.inputs, self.body.inputs, self.body.outputs):
            del side[place]


def _for_each_loop(change: Callable[[Loop], bool]) -> Callable[[Program], bool]:
    """Nodes that `change` appends to the outer graph land just before the loop. Inner loops go first."""

    @wraps(change)
    def run(program: Program) -> bool:
        changed = False
        for draft in reversed(program.drafts):
            pending, draft.ops = draft.ops, []
            for op in pending:
                if op.name == "WHILE" and not op.is_custom:
                    cond, body = (program.drafts[op.options[f"{n}_subgraph_index"]] for n in ("cond", "body"))
                    changed |= change(Loop(op, draft, cond, body))
                draft.ops.append(op)
        return changed

    return run


@_for_each_loop
def merge_counters(loop: Loop) -> bool:
    """TensorFlow adds a counter of its own to each loop, beside the program's."""
    first: dict[object, int] = {}
    changed = False
    for place in loop.places:
        if (counter := loop.counter(place)) is None:
            continue
        if (same := first.setdefault((counter, loop.op.inputs[place].type), place)) != place:
            loop.body.replace(loop.body.inputs[place], loop.body.inputs[same])
            loop.cond.replace(loop.cond.inputs[place], loop.cond.inputs[same])
            loop.outer.replace(loop.op.outputs[place], loop.op.outputs[same])
            changed = True
    if both := loop.cond.outputs[0].made_by("LOGICAL_AND"):
        a, b = (x.made_by("LESS") for x in both.inputs)
        loop.cond.outputs[0] = a.output if a and b and a.inputs == b.inputs else both.output
    return changed


@_for_each_loop
def hoist_input_weights(loop: Loop) -> bool:
    """Applies a recurrent layer's input weights to the whole sequence at once, before the loop."""

    def hoist(body: Draft, op: Op) -> Value | None:
        if op.name != "FULLY_CONNECTED" or not (pick := op.inputs[0].made_by("GATHER")):
            return None
        if any(x not in body.inputs for x in pick.inputs) or any(pick.options.values()):
            return None
        sequence, index = map(body.inputs.index, pick.inputs)
        whole, constants = loop.op.inputs[sequence], op.present_inputs[1:]
        if not loop.is_invariant(sequence) or not loop.counter(index) or len(whole.shape or ()) < 3:
            return None
        if any(x.data is None for x in constants) or len(op.output.shape or ()) != whole.rank - 1:
            return None
        options = op.options | {"keep_num_dims": True}
        products = loop.outer.op(op.name, whole, *map(_copy, constants), type=None, **options)
        return body.op("GATHER", loop.carry(products), pick.inputs[1])

    return loop.body.rewrite(hoist)


@_for_each_loop
def drop_unused_state(loop: Loop) -> bool:
    loop.cond.prune()
    used = [
        place
        for place, (result, tested) in enumerate(zip(loop.op.outputs, loop.cond.inputs, strict=True))
        if result.consumers or result in loop.outer.outputs or tested.consumers or tested in loop.cond.outputs
    ]
    effects = [x for op in loop.body.ops if not reference.is_pure(op) for x in op.present_inputs]
    pending, needed = [*effects, *(loop.body.outputs[place] for place in used)], set[Value]()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            if value.producer:
                pending += value.producer.present_inputs
            elif value in loop.body.inputs:
                used.append(place := loop.body.inputs.index(value))
                pending.append(loop.body.outputs[place])
    unused = [place for place in loop.places if place not in used]
    for place in reversed(unused):
        loop.drop(place)
    return loop.body.prune() or bool(unused)


def weight_bytes(ops: Iterable[Op]) -> int:
    layers = (op for op in ops if op.name in ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"))
    return sum(op.inputs[1].data.nbytes for op in layers if op.inputs[1].data is not None)


@_for_each_loop
def repeat_steps(loop: Loop) -> bool:
    """Runs several small steps in each pass of the loop, since LiteRT copies its state after each pass."""
    step = replace(loop.body, ops=list(loop.body.ops), outputs=list(loop.body.outputs))
    steps = loop.steps(loop.cond.outputs[0])
    if not steps or not all(reference.is_pure(op) for op in step.ops):
        return False
    by_weights = _MOST_REPEATED_BYTES // max(weight_bytes(step.ops), 1)
    # LiteRT also prepares the whole body again on each run, which a short loop cannot make up for.
    most = min(math.isqrt(steps), _MOST_REPEATED_NODES // len(step.ops), by_weights)
    if most < 2 or any(a.shape != b.shape for a, b in zip(step.inputs, step.outputs, strict=True)):
        return False
    count = min(range(most, most // 2, -1), key=lambda count: steps % count)
    counters = [step.inputs[place] for place in loop.places if (c := loop.counter(place)) and c[1] == 1]
    sequences = [step.inputs[place] for place in loop.places if loop.is_invariant(place)]
    for _ in range(steps % count):
        copies = _run_step(step, loop.outer, loop.op.inputs)
        for place, value in enumerate(step.outputs):
            loop.op.set_input(place, copies[value])
    rounds = [{value: value for op in step.ops for value in (*op.present_inputs, *op.outputs)}]
    for _ in range(count - 1):
        rounds.append(_run_step(step, loop.body, loop.body.outputs))
        loop.body.outputs = [rounds[-1][value] for value in step.outputs]
    for counter in counters:
        _write_together(loop.body, step, counter, rounds)
        _read_together(loop.body, step, counter, sequences, rounds)
        loop.body.outputs[step.inputs.index(counter)] = loop.body.op(
            "ADD", counter, counter.dtype.type(count)
        )
    return True


def _read_together(
    body: Draft, step: Draft, counter: Value, sequences: list[Value], rounds: list[Copies]
) -> None:
    """One GATHER fetches the items of all the rounds."""
    rest, body.ops = body.ops, []
    for op in step.ops:
        is_read = op.name == "GATHER" and op.inputs[0] in sequences and op.inputs[1] is counter
        if is_read and op.output.type == "FLOAT32" and not any(op.options.values()):
            places = body.op("ADD", counter, np.arange(len(rounds), dtype=counter.dtype))
            items = [_copy(op.output) for _ in rounds]
            body.node("UNPACK", [body.op("GATHER", op.inputs[0], places)], items, {"num": len(items)})
            for copies, item in zip(rounds, items, strict=True):
                body.replace(copies[op.output], item)
    body.ops += rest


def _write_together(body: Draft, step: Draft, counter: Value, rounds: list[Copies]) -> None:
    """One update stores the results of all the rounds, in a list that the steps do not read."""
    for place, (before, after) in enumerate(zip(step.inputs, step.outputs, strict=True)):
        if not (write := after.made_by("DYNAMIC_UPDATE_SLICE")) or write.inputs[0] is not before:
            continue
        uses = [x for op in step.ops for x in op.inputs if x is before or x is after]
        reshape, start = write.inputs[1].made_by("RESHAPE"), write.inputs[2].made_by("PACK")
        if len(uses) > 1 or not reshape or not start or start.inputs[0] is not counter:
            continue
        item, is_whole = reshape.inputs[0], all(x.data == 0 for x in start.inputs[1:])
        if is_whole and item.type == "FLOAT32" and item.shape and reshape.output.shape == (1, *item.shape):
            items = body.op("PACK", *(copies[item] for copies in rounds), values_count=len(rounds))
            body.outputs[place] = body.redo(write, [before, items, start.output])


def _copy(value: Value) -> Value:
    return Value(value.type, value.shape, value.data, value.name)


def _run_step(step: Draft, draft: Draft, state: Sequence[Value]) -> Copies:
    """Appends a copy of the step's nodes to a draft."""
    copies = dict(zip(step.inputs, state, strict=True))

    def copy(value: Value) -> Value:
        return copies.get(value) or copies.setdefault(value, _copy(value))

    for op in step.ops:
        inputs = [None if x is None else copy(x) for x in op.inputs]
        draft.node(op.name, inputs, [*map(copy, op.outputs)], op.options)
    return copies | {value: copy(value) for value in step.outputs}
