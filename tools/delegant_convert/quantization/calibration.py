"""Streams a dataset through the float model, and gathers statistics of the tensors that need a range."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from delegant_convert.editing import Program, Value
from delegant_convert.quantization.probe import Probe
from delegant_convert.quantization.samples import Sample
from delegant_convert.quantization.settings import Settings
from delegant_convert.quantization.statistics import Statistics, Tally

# Fewer samples are through the reference kernels before the JIT has compiled the model.
_WORTH_COMPILING = 20
_MASKED = -1e3  # A row of logits that lies below this is all padding.


@dataclass
class Calibration:
    statistics: dict[Value, Statistics] = field(default_factory=dict)
    lowest_peaks: dict[Value, float] = field(default_factory=dict)  # The least of any row's highest logit.


def calibrate(
    program: Program, samples: Iterator[Sample], channels: Mapping[Value, int], settings: Settings
) -> Calibration:
    """`channels` names the tensors to watch, each with the number of channels to tell apart."""
    tallies, result = {value: Tally(count) for value, count in channels.items()}, Calibration()
    logits = {value for value in channels if any(op.name == "SOFTMAX" for op in value.consumers)}

    def listen(value: Value, array: np.ndarray) -> None:
        tallies[value].add(array)
        if value in logits and array.size:
            peaks = array.max(axis=-1)
            lowest = float(peaks.min(initial=np.inf, where=peaks > _MASKED))
            result.lowest_peaks[value] = min(result.lowest_peaks.get(value, np.inf), lowest)

    settings.progress(0, "Calibrating")
    ahead = list(islice(samples, _WORTH_COMPILING))
    is_long = len(ahead) == _WORTH_COMPILING
    everything: Iterable[Sample] = chain(iter(ahead), samples)
    del ahead
    with closing(Probe(program, tallies, listen, is_long, settings.registerers)) as probe:
        for sample in everything:
            probe.run(*sample)
            settings.progress(1)
    with np.errstate(all="ignore"):
        result.statistics = {value: found for value, tally in tallies.items() if (found := tally.finish())}
    return result
