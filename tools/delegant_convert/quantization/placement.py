"""Decides which ops run on integers, and why the others do not."""

from collections.abc import Container, Iterator, Mapping

from delegant_convert.editing import Draft, Op, Program, Value
from delegant_convert.quantization import constraints
from delegant_convert.quantization.constraints import Kind, activations, floats, kind_of
from delegant_convert.quantization.settings import Settings

KEPT = "kept in float, as asked"
MOVES_FLOATS = "it only moves float values"


def entry_drafts(program: Program) -> list[Draft]:
    """Those that users call. The others are bodies, which take and give floats."""
    return [program.drafts[index] for index in sorted({0, *(s.subgraph for s in program.signatures)})]


def reducers(program: Program) -> list[Draft]:
    """Bodies that only name an op for another to apply, and so must stay as they are."""
    callers = (op for draft in program.drafts for op in draft.ops if op.name not in constraints.CARRIERS)
    options = (item for op in callers if not op.is_custom for item in op.options.items())
    return [
        program.drafts[index]
        for name, index in options
        if name.endswith("_subgraph_index") and name != "init_subgraph_index"
    ]


def refusals(program: Program, kept: Container[Op], settings: Settings) -> dict[Op, str]:
    """The ops that stay in float whatever is around them."""
    reasons = {}
    for draft in program.drafts:
        for op in draft.ops:
            if op in kept:
                reasons[op] = KEPT
            elif op.name in constraints.CARRIERS and floats(op.inputs + op.outputs):
                reasons[op] = MOVES_FLOATS
            elif _handles_floats(op) and (
                reason := constraints.refusal(op, settings.activation_type, settings.integer_only)
            ):
                reasons[op] = reason
    for op in (op for draft in reducers(program) for op in draft.ops):
        reasons.setdefault(op, "it is part of another op")
    for op, reason in _float_loops(program, settings):
        reasons.setdefault(op, reason)
    return reasons


def _handles_floats(op: Op) -> bool:
    return op.name not in constraints.SHAPE_READERS and bool(floats(op.inputs + op.outputs))


def _float_loops(program: Program, settings: Settings) -> Iterator[tuple[Op, str]]:
    for loop in (op for draft in program.drafts for op in draft.ops if op.name == "WHILE"):
        condition, body = (
            program.drafts[loop.options[f"{part}_subgraph_index"]] for part in ("cond", "body")
        )
        if any(map(_handles_floats, condition.ops)):
            reason = "rounding could keep its loop from ending"
        elif settings.mode == "int8" and not settings.integer_only:
            reason = "in a loop, the errors of 8-bit state add up"
            yield from ((op, "its sums go on in a loop") for op in _projections(loop))
        else:
            continue
        yield from ((op, reason) for op in condition.ops + body.ops if _handles_floats(op))


def _projections(loop: Op) -> Iterator[Op]:
    """The dense layers that only do a recurrent cell's first half, for all of its steps at once."""
    for value in activations(loop.inputs):
        while len(value.consumers) == 1 and (op := value.producer):
            if op.name == "FULLY_CONNECTED":
                yield op
            if not passes_through(op):
                break
            [value] = floats(op.inputs)


def integer_ops(program: Program, refused: Mapping[Op, str], settings: Settings) -> set[Op]:
    """Float values are moved as floats, and are rounded only where an integer op computes on them."""
    integer, entries = set[Op](), entry_drafts(program)
    for draft in program.drafts:
        inputs = set(draft.inputs if draft in entries else ())
        # A float input or a constant can be had in either form. So can whatever is only moved from those.
        either = inputs if settings.stored_input_type == "FLOAT32" else set()
        undecided = []
        for op in draft.ops:
            if op in refused or not _handles_floats(op):
                continue
            sources = activations(op.inputs)
            if kind_of(op) in (Kind.MOVES, Kind.RANKS):
                if not all(value.producer in integer or value in inputs for value in sources):
                    continue
                if either.issuperset(sources):
                    either.update(op.outputs)
                    undecided.append(op)
            integer.add(op)
        for op in reversed(undecided):
            readers = [reader for value in op.outputs for reader in value.consumers]
            if any(reader not in integer and _handles_floats(reader) for reader in readers):
                integer.discard(op)
    return integer


def reasons_for_float(program: Program, refused: Mapping[Op, str], integer: Container[Op]) -> dict[Op, str]:
    ops = (op for draft in program.drafts for op in draft.ops)
    return {op: refused.get(op, MOVES_FLOATS) for op in ops if op not in integer and _handles_floats(op)}


def needing_ranges(program: Program, integer: Container[Op], settings: Settings) -> list[Value]:
    """The tensors whose own values settle a grid. One that is only moved takes the grid of where it goes."""
    found: list[Value] = []
    for draft in entry_drafts(program):
        found += activations(draft.inputs) if settings.stored_input_type != "FLOAT32" else []
        found += activations(draft.outputs) if settings.stored_output_type != "FLOAT32" else []
    for draft in program.drafts:
        for op in (op for op in draft.ops if op in integer):
            found += [value for value in floats(op.inputs) if value.is_variable]
            if not passes_through(op) and not (kind_of(op) is Kind.CLAMPS and draft.is_private(op.inputs[0])):
                found += activations(op.inputs)
            for value in floats(op.outputs):
                readers = value.consumers
                if value in draft.outputs or not readers or any(reader not in integer for reader in readers):
                    found.append(value)
    return list(dict.fromkeys(found))


def passes_through(op: Op) -> bool:
    """Whether the op's one float input needs no other grid than its outputs'."""
    return kind_of(op) is Kind.MOVES and len(floats(op.inputs)) == 1
