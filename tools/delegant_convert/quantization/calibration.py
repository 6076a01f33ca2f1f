"""Streams a dataset through the float model, and gathers statistics of the tensors that need a range."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from delegant_convert.editing import Program, Value
from delegant_convert.quantization.constraints import output_bounds
from delegant_convert.quantization.probe import Probe
from delegant_convert.quantization.samples import Sample
from delegant_convert.quantization.settings import Settings
from delegant_convert.quantization.statistics import Statistics, Tally

# Rough seconds: to compile a kind of node, and what that saves on each node and each element of a run.
_COMPILING, _SAVED_ON_NODE, _SAVED_ON_ELEMENT = 12e-3, 50e-6, 4e-9
_LIKELY_ROUNDS, _MOST_AHEAD = 16, 64
_MASKED = -1e3  # A row of logits that lies below this is all padding.


@dataclass
class Calibration:
    reached: set[int] = field(default_factory=set)  # The subgraphs that samples were for.
    statistics: dict[Value, Statistics] = field(default_factory=dict)
    lowest_peaks: dict[Value, float] = field(default_factory=dict)  # The least of any row's highest logit.


def _worth_compiling(program: Program) -> int:
    """From how many samples on the JIT is quicker. A clock would make the result differ between runs."""
    ops = [(op, draft is program.drafts[0]) for draft in program.drafts for op in draft.ops if op.outputs]
    kinds = {(op.name, (op.output.shape or ())[1:]) for op, _ in ops}
    saved = sum(
        (_SAVED_ON_NODE + _SAVED_ON_ELEMENT * math.prod(max(n, 1) for n in op.output.shape or ()))
        * (1 if is_main else _LIKELY_ROUNDS)
        for op, is_main in ops
    )
    return min(2 + int(_COMPILING * len(kinds) / (saved or 1)), _MOST_AHEAD)


def _may_be_negative(value: Value) -> bool:
    return not value.producer or output_bounds(value.producer).low < 0


def calibrate(
    program: Program, samples: Iterator[Sample], channels: Mapping[Value, int], settings: Settings
) -> Calibration:
    """`channels` names the tensors to watch, each with the number of channels to tell apart."""
    tallies = {value: Tally(count, _may_be_negative(value)) for value, count in channels.items()}
    result = Calibration()
    logits = {value for value in channels if any(op.name == "SOFTMAX" for op in value.consumers)}

    def listen(value: Value, array: np.ndarray) -> None:
        tallies[value].add(array)
        if value in logits and array.size:
            peaks = array.max(axis=-1)
            lowest = float(peaks.min(initial=np.inf, where=peaks > _MASKED))
            result.lowest_peaks[value] = min(result.lowest_peaks.get(value, np.inf), lowest)

    settings.progress(0, "Calibrating")
    ahead = list(islice(samples, enough := _worth_compiling(program)))
    is_long = len(ahead) == enough
    everything: Iterable[Sample] = chain(iter(ahead), samples)
    del ahead
    with closing(Probe(program, tallies, listen, is_long, settings.registerers)) as probe:
        for sample in everything:
            probe.run(*sample)
            result.reached.add(sample.subgraph)
            settings.progress(1)
    with np.errstate(all="ignore"):
        result.statistics = {value: found for value, tally in tallies.items() if (found := tally.finish())}
    return result
