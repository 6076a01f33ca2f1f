"""The quantizer's entry points."""

import io
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from delegant import Model, read_model, write_model
from delegant_convert.quantization.job import Job
from delegant_convert.quantization.report import Report, measure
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
    return Job(model, settings).run(_samples(model, settings)).to_model()


def quantize_with_report(model_bytes: bytes, settings: Settings) -> tuple[bytes, Report]:
    """Also measures each layer's error, on the first samples of the dataset if there is one."""
    model = read_model(model_bytes)
    job, samples = Job(model, settings), _samples(model, settings)
    first = list(islice(samples or (), _REPORT_SAMPLES))
    result = job.run(samples and chain(first, samples))
    content = _with_packed_files(write_model(result.to_model()), model_bytes)
    settings.progress(0, "Measuring errors")
    return content, measure(job, result, first)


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
