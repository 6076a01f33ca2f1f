"""The quantizer from end to end."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from delegant import Model, read_model, write_model
from delegant_convert.editing import Draft, Op, Program, Value
from delegant_convert.quantization import placement, preparation
from delegant_convert.quantization.compression import Compressor
from delegant_convert.quantization.integer import IntegerWriter, Plan
from delegant_convert.quantization.planning import make_plan
from delegant_convert.quantization.report import Report, measure
from delegant_convert.quantization.rewriting import Rewriter
from delegant_convert.quantization.samples import Sample, read_samples
from delegant_convert.quantization.settings import Dataset, Settings

_REPORT_SAMPLES = 8


def quantize(
    model_bytes: bytes,
    mode: str,
    *,
    dataset: Dataset | None = None,
    input_range: tuple[float, float] | None = None,
    **settings: Any,
) -> bytes:
    """The quantized file of a float .tflite file. `settings` are the other fields of `Settings`."""
    model = quantize_model(read_model(model_bytes), Settings(mode, dataset, input_range, **settings))
    return _with_packed_files(write_model(model), model_bytes)


def quantize_model(model: Model, settings: Settings) -> Model:
    return _Job(model, settings).run(_samples(model, settings)).to_model()


def quantize_with_report(model_bytes: bytes, settings: Settings) -> tuple[bytes, Report]:
    """Also measures each layer's error, on the first samples of the dataset if there is one."""
    model = read_model(model_bytes)
    job, samples = _Job(model, settings), _samples(model, settings)
    first = list(islice(samples or (), _REPORT_SAMPLES))
    result = job.run(samples and chain(first, samples))
    content = _with_packed_files(write_model(result.to_model()), model_bytes)
    settings.progress(0, "Measuring errors")
    return content, measure(job.program, result, job.rewriters, job.numbers, job.reasons, first, settings)


def _samples(model: Model, settings: Settings) -> Iterator[Sample] | None:
    return None if settings.dataset is None else read_samples(settings.dataset, model)


def _with_packed_files(content: bytes, original: bytes) -> bytes:
    """A model with metadata keeps its labels in a zip archive that follows it."""
    if not zipfile.is_zipfile(source := io.BytesIO(original)):
        return content
    try:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(file := io.BytesIO(content), "a") as new:
            for member in old.infolist():
                new.writestr(member, old.read(member))
    except zipfile.BadZipFile as error:
        raise ValueError(f"The files packed with the model are damaged: {error}.") from error
    return file.getvalue()


@dataclass
class _Job:
    model: Model
    settings: Settings
    rewriters: list[Rewriter] = field(default_factory=list)
    reasons: dict[Op, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.program = preparation.float_program(self.model, self.settings.mode)
        self.numbers = {op: number for draft in self.program.drafts for number, op in enumerate(draft.ops)}
        self._kept = preparation.chosen_ops(self.program, self.settings.keep_float)
        self._plan, self._integer = Plan(self.settings.activation_type), set[Op]()

    def run(self, samples: Iterator[Sample] | None) -> Program:
        program, settings = self.program, self.settings
        for draft in program.drafts:
            preparation.unpack_constants(draft)
            if settings.mode != "float16":
                preparation.use_dense_layers(draft, self._kept)
        self.reasons = dict.fromkeys(self._kept, placement.KEPT)
        if settings.activation_type != "FLOAT32":
            for draft in program.drafts:
                preparation.respell(draft, self._kept)
            self._plan, self._integer, self.reasons = make_plan(program, self._kept, samples, settings)
        settings.progress(0, "Quantizing weights")
        entries = placement.entry_drafts(program)
        self.rewriters = [self._rewrite(draft, draft in entries) for draft in program.drafts]
        return replace(program, drafts=[rewriter.draft for rewriter in self.rewriters])

    def _rewrite(self, source: Draft, is_entry: bool) -> Rewriter:
        rewriter, settings = Rewriter(source), self.settings
        integers, compressor = IntegerWriter(rewriter, self._plan), Compressor(rewriter)

        def is_stored(value: Value, type: str) -> bool:
            return is_entry and value.type == "FLOAT32" and type != "FLOAT32"

        for value in source.inputs:
            type = settings.stored_input_type
            grid = self._plan.grid(value).stored_as(type) if is_stored(value, type) else None
            rewriter.draft.inputs.append(rewriter.define(value, grid))
        for op in source.ops:
            if op in self._integer:
                integers.write(op)
            elif op in self._kept:
                rewriter.copy(op, rewriter.float_inputs(op))
            elif settings.mode == "float16":
                compressor.write_float16(op)
            else:
                compressor.write_dynamic(op)
        for value in source.outputs:
            type = settings.stored_output_type
            grid = integers.grid(value).stored_as(type) if is_stored(value, type) else None
            rewriter.draft.outputs.append(rewriter.converted(value, grid))
        return rewriter
