"""Settles which ops become integer, and the range of every tensor that they touch."""

import warnings
from collections.abc import Iterator

from delegant_convert.editing import Op, Program
from delegant_convert.errors import ConverterError
from delegant_convert.quantization import equalization, placement, stated
from delegant_convert.quantization.calibration import Calibration, calibrate
from delegant_convert.quantization.constraints import Kind, activations, kind_of
from delegant_convert.quantization.integer import Plan, missing_range
from delegant_convert.quantization.ranges import RangeChooser, affordable_headroom
from delegant_convert.quantization.samples import Sample
from delegant_convert.quantization.settings import Settings

_NO_RANGE = "the range of its values is not known"


def make_plan(
    program: Program, kept: set[Op], samples: Iterator[Sample] | None, settings: Settings
) -> tuple[Plan, set[Op], dict[Op, str]]:
    """The plan, the ops that become integer, and the reason for each that stays in float."""
    refused = placement.refusals(program, kept, settings)
    _check_integer_only(refused, settings)
    plan = Plan(settings.activation_type, input_grids=stated.input_grids(program, settings))
    plan.ranges = {value: grid.range for value, grid in plan.input_grids.items()}
    plan.ranges |= stated.trained_ranges(program)
    wanted = placement.integer_ops(program, refused, settings)
    if samples is not None:
        _measure(program, plan, wanted, samples, settings)
    elif plan.ranges or settings.default_range is not None:
        plan.ranges = stated.spread(program, plan.ranges, settings)
    else:
        inputs = ", ".join(repr(value.name) for value in activations(program.drafts[0].inputs))
        raise ValueError(
            f"Mode {settings.mode!r} needs the range of each tensor, from {inputs or 'the inputs'} on. "
            "Give a dataset, an input range or a default range."
        )
    is_strict = settings.integer_only or (settings.mode == "uint8" and not (samples or settings.input_range))
    for op in (op for draft in program.drafts for op in draft.ops if op in wanted):
        if unknown := [value for value in activations(op.inputs + op.outputs) if value not in plan.ranges]:
            if is_strict:
                raise ConverterError(missing_range(unknown[0]))
            refused[op] = _NO_RANGE
    integer = placement.integer_ops(program, refused, settings)
    return plan, integer, placement.reasons_for_float(program, refused, integer)


def _check_integer_only(refused: dict[Op, str], settings: Settings) -> None:
    allowed = (placement.KEPT, placement.MOVES_FLOATS)
    problems = {op.name: f"  {op}: {why}" for op, why in reversed(refused.items()) if why not in allowed}
    if settings.integer_only and problems:
        heading = "Only integer ops are allowed, and these cannot be quantized:"
        raise ConverterError("\n".join([heading, *sorted(problems.values())]))


def _measure(
    program: Program, plan: Plan, integer: set[Op], samples: Iterator[Sample], settings: Settings
) -> None:
    regions = equalization.find_regions(program, integer, plan.ranges) if settings.mode == "int8" else []
    weighted = [op for draft in program.drafts for op in draft.ops if kind_of(op) is Kind.WEIGHTED]
    channels = dict.fromkeys(placement.needing_ranges(program, integer, settings), 1)
    for op in (op for op in weighted if op in integer and op.inputs[1].data is not None):
        channels |= dict.fromkeys(activations(op.inputs), equalization.input_channels(op))
    for region in regions:
        channels |= {value: region.channels for value in region.values if value in channels}
    calibration = calibrate(program, samples, channels, settings)
    _check_coverage(program, plan, calibration, settings)
    settings.progress(0, "Choosing ranges")
    for region in reversed(regions):
        equalization.equalize(region, calibration.statistics)
    headroom = affordable_headroom(calibration, plan.type, sum(op not in integer for op in weighted))
    chooser = RangeChooser(calibration, integer, plan.ranges, plan.type, headroom)
    for draft in program.drafts:
        chooser.sweep(draft)
        plan.constant_bounds |= chooser.bound_constants(draft)
    plan.ranges, plan.limits, plan.statistics = chooser.ranges, chooser.limits, calibration.statistics


def _check_coverage(program: Program, plan: Plan, calibration: Calibration, settings: Settings) -> None:
    needs_all = settings.integer_only or {settings.stored_input_type, settings.stored_output_type} != {
        "FLOAT32"
    }
    for signature in (s for s in program.signatures if s.subgraph not in calibration.reached):
        problem = f"The dataset has no sample for signature {signature.key!r}"
        if needs_all:
            raise ValueError(f"{problem}. Give samples as (signature key, {{input name: array}}).")
        warnings.warn(f"{problem}, so its activations stay in float.", stacklevel=1)
    for value in (value for draft in placement.entry_drafts(program) for value in draft.inputs):
        found = calibration.statistics.get(value)
        if found and not found.extent.span and value not in plan.ranges:
            message = f"Input {value.name!r} is zero in every sample, so its range holds only zero."
            warnings.warn(message, stacklevel=1)
