"""Measures how far each quantized layer departs from the float one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from delegant.conventions.quantization import dequantize
from delegant_convert.editing import Op, Program, Value, reference
from delegant_convert.quantization.constraints import floats
from delegant_convert.quantization.grids import UNBOUNDED, Grid, Range
from delegant_convert.quantization.job import Job
from delegant_convert.quantization.placement import entry_drafts, reducers
from delegant_convert.quantization.probe import Probe
from delegant_convert.quantization.rewriting import Rewriter
from delegant_convert.quantization.samples import Sample
from delegant_convert.quantization.settings import Settings

Trace = dict[Value, list[np.ndarray]]  # What each tensor held; inside a loop, once for each round.


@dataclass(frozen=True)
class Layer:
    """Each figure is a signal-to-noise ratio against float, in decibels, or None if it does not apply."""

    subgraph: int
    node: int | None  # Its number in the float model.
    op: str
    name: str
    type: str  # Of its result.
    weights_snr: float | None
    own_snr: float | None  # The layer alone, given the float model's inputs to it.
    snr: float | None  # With the errors of all layers before it.
    reason: str  # Why it stays in float.


@dataclass(frozen=True)
class Report:
    layers: list[Layer]
    outputs: dict[str, float | None]  # The signal-to-noise ratio of each float output.
    samples: int  # How many the figures were measured on.


class _Ratio:
    def __init__(self) -> None:
        self._signal = self._noise = 0.0
        self._is_used = False

    def add(self, exact: np.ndarray, rounded: np.ndarray) -> None:
        if exact.shape == rounded.shape:  # Shapes that depend on data may differ.
            self._signal += float(np.square(exact, dtype=np.float64).sum())
            self._noise += float(np.square(exact - rounded, dtype=np.float64).sum())
            self._is_used = True

    @property
    def decibels(self) -> float | None:
        if not self._is_used:
            return None
        if not self._noise or not self._signal:
            return -math.inf if self._noise else math.inf
        return 10 * (math.log10(self._signal) - math.log10(self._noise))


def _real(array: np.ndarray, value: Value) -> np.ndarray:
    if value.quantization:
        return dequantize(array, reference.tensor_like(value, array.shape))
    return array.astype(np.float32, copy=False)


def _stored(array: np.ndarray, value: Value) -> np.ndarray:
    return Grid.of(value).store(array) if value.quantization else array


def _stored_constant(value: Value) -> Value | None:
    """The constant itself, or the one that it is dequantized from."""
    source = op.inputs[0] if (op := value.made_by("DEQUANTIZE")) else value
    return source if source.data is not None else None


class _Tracer:
    def __init__(self, program: Program, settings: Settings) -> None:
        trace: Trace = defaultdict(list)
        drafts = set(program.drafts).difference(reducers(program))
        values = {v for d in drafts for v in (*d.inputs, *(v for op in d.ops for v in op.outputs))}
        watched = {value for value in values if not value.dtype.hasobject and not _stored_constant(value)}
        self._probe = Probe(
            program, watched, lambda v, a: trace[v].append(a.copy()), False, settings.registerers
        )
        self._program, self._trace = program, trace

    def run(self, sample: Sample) -> Trace:
        self._trace.clear()
        inputs = self._program.drafts[sample.subgraph].inputs
        self._probe.run(sample.subgraph, list(map(_stored, sample.arrays, inputs)))
        return self._trace

    def close(self) -> None:
        self._probe.close()


def _add_own_error(ratio: _Ratio, op: Op, rewriter: Rewriter, exact: Trace, limits: Range) -> None:
    """Inside a loop, the last round stands for all."""
    if not (written := rewriter.counterparts.get(op)) or not exact[op.output]:
        return
    arrays: list[np.ndarray | None] = []
    for value in written.inputs:
        if value is None or value.data is not None:
            arrays.append(value.data if value else None)
        elif constant := _stored_constant(value):
            arrays.append(_real(constant.value, constant))
        elif held := exact[rewriter.meanings[value]]:
            arrays.append(_stored(held[-1], value))
        else:
            return
    if results := reference.evaluate(written, arrays):
        ratio.add(exact[op.output][-1], np.clip(_real(results[0], written.output), *limits))


def _weights_snr(op: Op, written: Op | None) -> float | None:
    """That of the op's largest constant."""
    pairs = zip(op.inputs, written.inputs if written else (), strict=False)
    stored = [(a.data, c) for a, b in pairs if a and a.data is not None and (c := _stored_constant(b))]
    if not (narrowed := [pair for pair in stored if pair[0].dtype != pair[1].dtype]):
        return None
    exact, rounded = max(narrowed, key=lambda pair: pair[0].size)
    (ratio := _Ratio()).add(exact, _real(rounded.value, rounded))
    return ratio.decibels


@np.errstate(all="ignore")
def measure(job: Job, result: Program, samples: Sequence[Sample]) -> Report:
    source, rewriters, settings = job.program, job.rewriters, job.settings
    layers = [(i, r, op) for i, r in enumerate(rewriters) for op in r.source.ops if floats(op.outputs[:1])]
    totals, owns = defaultdict[Value, _Ratio](_Ratio), defaultdict[Op, _Ratio](_Ratio)
    pairs = [(a, b) for r in rewriters for a, b in r.written.items() if a.type == "FLOAT32"]
    ends = [
        (name, exact, rounded)
        for old, new in zip(entry_drafts(source), entry_drafts(result), strict=True)
        for name, exact, rounded in zip(old.output_names, old.outputs, new.outputs, strict=True)
        if exact.type == "FLOAT32"
    ]
    outputs = {name: _Ratio() for name, _, _ in ends}
    compared = [(totals[a], a, b) for a, b in pairs] + [(outputs[name], a, b) for name, a, b in ends]
    if samples:
        with closing(_Tracer(source, settings)) as before, closing(_Tracer(result, settings)) as after:
            for sample in samples:
                exact, rounded = before.run(sample), after.run(sample)
                for value, limits in job.plan.limits.items():
                    exact[value] = [np.clip(array, *limits) for array in exact[value]]
                for ratio, a, b in compared:
                    for wanted, got in zip(exact[a], rounded[b], strict=False):
                        ratio.add(wanted, np.clip(_real(got, b), *job.plan.limits.get(a, UNBOUNDED)))
                for _, rewriter, op in layers:
                    _add_own_error(owns[op], op, rewriter, exact, job.plan.limits.get(op.output, UNBOUNDED))
    rows = [
        Layer(
            index, job.numbers.get(op), op.name, op.output.name, rewriter.written[op.output].type.lower(),
            _weights_snr(op, rewriter.counterparts.get(op)), owns[op].decibels, totals[op.output].decibels,
            job.reasons.get(op, ""),
        )
        for index, rewriter, op in layers
    ]  # fmt: skip
    return Report(rows, {name: ratio.decibels for name, ratio in outputs.items()}, len(samples))
