"""Ranges that are known without a dataset: from the settings, from FAKE_QUANT, and from what ops can give."""

import math

import numpy as np

from delegant import dtype_of
from delegant_convert.editing import Draft, Op, Program, Value
from delegant_convert.quantization import constraints
from delegant_convert.quantization.constraints import Kind, activations, floats, kind_of
from delegant_convert.quantization.grids import Grid, Range
from delegant_convert.quantization.placement import entry_drafts, passes_through
from delegant_convert.quantization.settings import Settings


def input_grids(program: Program, settings: Settings) -> dict[Value, Grid]:
    type, grids = settings.activation_type, {}
    entries = entry_drafts(program)
    if settings.input_range is not None:
        grid = Grid.over(Range(*map(float, settings.input_range)), type)
        grids = {value: grid for draft in entries for value in activations(draft.inputs)}
    named = [(value.name, value) for draft in entries for value in draft.inputs]
    for signature in program.signatures:
        named += [
            (name, program.drafts[signature.subgraph].inputs[i]) for name, i in signature.inputs.items()
        ]
    stored = type if settings.stored_input_type == "FLOAT32" else settings.stored_input_type
    for name, (mean, std) in (settings.input_stats or {}).items():
        if not (values := [value for known, value in named if known == name]):
            raise ValueError(f"There are stats for {name!r}, and the inputs are {sorted(dict(named))}.")
        zero, limits = math.floor(mean + 0.5), np.iinfo(dtype_of(stored))
        if not limits.min <= zero <= limits.max or (stored == "INT16" and zero):
            raise ValueError(
                f"The mean of input {name!r} is its zero point, and {stored.lower()} cannot have {mean}."
            )
        grids |= dict.fromkeys(floats(values), Grid(stored, float(np.float32(1 / std)), zero).stored_as(type))
    return grids


def trained_ranges(program: Program) -> dict[Value, Range]:
    fakes = (op for draft in program.drafts for op in draft.ops if op.name == "FAKE_QUANT")
    return {op.output: Range(op.options["min"], op.options["max"]) for op in fakes}


def spread(program: Program, stated: dict[Value, Range], settings: Settings) -> dict[Value, Range]:
    """The ranges of all tensors that have one."""
    ranges = dict(stated)
    for draft in program.drafts:
        _pull_back(draft, ranges)
        worst_cases = _behind_outputs(draft) if settings.knows_only_inputs else set()
        for value in activations(draft.inputs):
            if settings.default_range is not None:
                ranges.setdefault(value, Range(*settings.default_range))
        for op in draft.ops:
            if (found := _result_range(op, ranges, settings, op not in worst_cases)) and found.is_finite:
                ranges |= {value: found for value in floats(op.outputs) if value not in ranges}
    return ranges


def _pull_back(draft: Draft, ranges: dict[Value, Range]) -> None:
    """A tensor that is only clamped or moved into a stated range needs no more than that range."""
    for op in reversed(draft.ops):
        if kind_of(op) in (Kind.CLAMPS, Kind.MOVES) and all(value in ranges for value in op.outputs):
            for value in filter(draft.is_private, activations(op.inputs)):
                ranges.setdefault(value, Range.union(*(ranges[output] for output in op.outputs)))


def _behind_outputs(draft: Draft) -> set[Op]:
    """The ops whose results reach the outputs as they are."""
    values, ops = set(draft.outputs), set()
    for op in reversed(draft.ops):
        if values.intersection(op.outputs):
            ops.add(op)
            values.update(op.inputs if kind_of(op) is Kind.MOVES else ())
    return ops


def _result_range(op: Op, ranges: dict[Value, Range], settings: Settings, may_round: bool) -> Range | None:
    if kind_of(op) is Kind.MOVES or (kind_of(op) is Kind.BLENDS and may_round):
        parts = [ranges.get(v) if v.data is None else Range.of(v.data) for v in floats(op.inputs)]
        if parts and all(parts) and (may_round or passes_through(op)):
            return Range.union(*filter(None, parts))
    if not may_round:
        return None
    bounds = constraints.output_bounds(op)
    if bounds.is_finite or settings.default_range is None:
        return bounds
    return Range(*settings.default_range).within(*bounds)
