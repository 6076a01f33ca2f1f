"""`delegant quantize`: a float .tflite file becomes a smaller and faster one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import click

from delegant import read_model
from delegant_cli.console import json_option, print_json, print_table, progress, say, write_file
from delegant_cli.data.datasets import FileDataset
from delegant_cli.data.inputs import Scaling, scaling_options
from delegant_cli.loading import Location, model_argument
from delegant_convert.quantization import MODES, Layer, SampleError, Settings, quantize_with_report

_WORST_SHOWN = 5
_END_TYPES = click.Choice(["float32", "int8", "uint8", "int16"])


@dataclass(frozen=True)
class Quantized:
    path: str
    mode: str
    bytes_before: int
    bytes: int
    samples_measured: int
    outputs: dict[str, float | None]  # Each one's signal-to-noise ratio against float, in decibels.
    layers: list[Layer]


def quantize(
    model: Location,
    output: Location,
    mode: str | None = None,
    *,
    dataset: Sequence[Location | tuple[str, Location]] = (),
    samples: int | None = None,
    scaling: Scaling | None = None,
    **settings: Any,
) -> Quantized:
    """Writes `output` only if all goes well. `settings` are fields of the quantizer's `Settings`."""
    sources = [source[1] if isinstance(source, tuple) else source for source in dataset]
    if os.path.exists(output) and any(os.path.samefile(output, path) for path in (model, *sources)):
        raise ValueError(f"Writing {output} would overwrite the model or its dataset.")
    parsed, content = read_model(model), Path(model).read_bytes()
    files = FileDataset(parsed, dataset, scaling) if dataset else None
    mode = mode or (
        "int8" if files or settings.get("input_range") or settings.get("default_range") else "dynamic"
    )
    with progress("Reading") as advance:
        chosen = Settings(mode, files and islice(files, samples), progress=advance, **settings)
        try:
            quantized, report = quantize_with_report(content, chosen)
        except SampleError as error:
            raise ValueError(f"{error} It is in {files and files.current}.") from error
    write_file(output, quantized)
    sizes = len(content), len(quantized)
    return Quantized(os.fspath(output), mode, *sizes, report.samples, report.outputs, report.layers)


def _sources(
    context: click.Context, parameter: click.Parameter, given: Sequence[str]
) -> list[str | tuple[str, str]]:
    sources: list[str | tuple[str, str]] = []
    for text in given:
        key, _, path = text.partition("=")
        if not os.path.exists(text) and not os.path.exists(path):
            raise click.BadParameter(f"{text!r} does not exist")
        sources.append(text if os.path.exists(text) else (key, path))
    return sources


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _print_layers(layers: Sequence[Layer]) -> None:
    def number(layer: Layer) -> str:
        return f"{layer.subgraph}:" * bool(layer.subgraph) + ("" if layer.node is None else str(layer.node))

    columns = {
        "Node": list(map(number, layers)),
        "Op": [layer.op for layer in layers],
        "Type": [layer.type for layer in layers],
        "Weights dB": [_decibels(layer.weights_snr) for layer in layers],
        "Own dB": [_decibels(layer.own_snr) for layer in layers],
        "Total dB": [_decibels(layer.snr) for layer in layers],
        "Output": [layer.name.partition(";")[0] for layer in layers],
        "In float because": [layer.reason for layer in layers],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    if layers:
        numbers = ("Node", "Weights dB", "Own dB", "Total dB")
        print_table(list(columns), zip(*columns.values(), strict=True), right=numbers)
        say()


def _noisiest(layers: Sequence[Layer]) -> list[Layer]:
    rated = [
        (snr, x) for x in layers if (snr := x.weights_snr if x.own_snr is None else x.own_snr) is not None
    ]
    return [layer for _, layer in sorted(rated, key=lambda pair: pair[0])[:_WORST_SHOWN]]


def _print_summary(result: Quantized, shows_all: bool) -> None:
    shown = result.layers if shows_all else _noisiest(result.layers)
    if shown and not shows_all:
        say("The layers with the lowest signal-to-noise ratio (--layers lists all):")
    _print_layers(shown)
    floats = {(layer.op, layer.reason): None for layer in result.layers if layer.reason and not shows_all}
    for op, reason in floats:
        say(f"{op} stays in float: {reason}.")
    for name, snr in result.outputs.items():
        if snr is not None:
            say(f"Output {name}: {snr:.1f} dB against float, on {result.samples_measured} samples")
    say(f"Wrote {result.path} ({result.mode}): {result.bytes:,} bytes, from {result.bytes_before:,}")


@click.command("quantize")
@model_argument
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The file to write.")
@click.option(
    "--mode", type=click.Choice(MODES), help="By default int8 with a dataset or a range, else dynamic."
)
@click.option(
    "--dataset", multiple=True, callback=_sources, metavar="[SIGNATURE=]PATH",
    help="Typical inputs: a .npy or .npz file, or a folder of those, of pictures or of recordings.",
)  # fmt: skip
@click.option("--samples", type=click.IntRange(1), help="Use only this many samples, the first.")
@click.option(
    "--input-range", type=(float, float), metavar="LOW HIGH", help="Take integer inputs over this range."
)
@click.option(
    "--default-range", type=(float, float), metavar="LOW HIGH",
    help="Without a dataset, the range of each tensor that has no other.",
)  # fmt: skip
@click.option("--input-type", type=_END_TYPES, help="The type in which inputs arrive.")
@click.option("--output-type", type=_END_TYPES, help="The type of the outputs.")
@click.option("--integer-only", is_flag=True, help="Make it an error if an op must stay in float.")
@click.option(
    "--keep-float", multiple=True, metavar="N|OP|NAME",
    help="Leave nodes as they are: by number, by op, or by their output's name, which may hold * and ?.",
)  # fmt: skip
@click.option("--layers", is_flag=True, help="Show the error of every layer.")
@click.option("--registerer", "registerers", multiple=True, metavar="NAME", help="A registerer to apply.")
@scaling_options
@json_option
def command(
    model: str, output: str, keep_float: Sequence[str], layers: bool, as_json: bool, **settings: Any
) -> None:
    """Quantize MODEL, a float .tflite file, and report how far each layer departs from float.

    \b
    delegant quantize model.tflite -o small.tflite
    delegant quantize model.tflite --dataset photos/ -o int8.tflite
    delegant quantize model.tflite --mode int16x8 --dataset inputs.npz --keep-float SOFTMAX -o wide.tflite
    """
    scaling = Scaling(*map(settings.pop, ("mean", "std", "rate")))
    kept = [int(choice) if choice.isdecimal() else choice for choice in keep_float]
    result = quantize(model, output, scaling=scaling, keep_float=kept, **settings)
    if as_json:
        print_json(result)
    else:
        _print_summary(result, layers)
