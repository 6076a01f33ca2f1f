"""`delegant convert`: a Keras model, a SavedModel or a frozen graph becomes a .tflite file."""

import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from delegant import Model, Tensor, read_model
from delegant_cli.console import Failure, json_option, print_json, print_table, progress, say, write_file
from delegant_cli.loading import Location
from delegant_convert import TFLiteConverter

_HDF5 = b"\x89HDF"


@dataclass(frozen=True)
class TensorRow:
    signature: str | None
    name: str
    type: str
    shape: Sequence[int]  # With -1 for each size that can change.


@dataclass(frozen=True)
class Conversion:
    path: str
    bytes: int
    inputs: list[TensorRow]
    outputs: list[TensorRow]
    ops: dict[str, int]  # The commonest first.


def convert(
    source: Location,
    output: Location,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    signatures: Sequence[str] = (),
    tags: Sequence[str] = (),
    **settings: Any,
) -> Conversion:
    """Writes `output` only if all goes well. `settings` are attributes of `TFLiteConverter`."""
    source = Path(source)
    source = source.parent if source.name in ("saved_model.pb", "saved_model.pbtxt") else source
    target = Path(output)
    if target.exists() and (target.samefile(source) or _is_part_of(target, source)):
        raise ValueError(f"Writing {output} would overwrite the model.")
    with progress("Loading") as advance:
        converter = _converter(source, inputs, outputs, shapes, signatures, tags)
        converter.configure(progress=advance, **settings)
        content = converter.convert()
    write_file(output, content)
    model = read_model(content)
    ops = Counter(node.op for graph in model.subgraphs for node in graph.nodes)
    ends = _rows(model, "inputs"), _rows(model, "outputs")
    return Conversion(os.fspath(output), len(content), *ends, dict(ops.most_common()))


def _is_part_of(file: Path, folder: Path) -> bool:
    return file.resolve().is_relative_to(folder.resolve()) and file.suffix != ".tflite"


def _converter(
    source: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    shapes: Mapping[str, Sequence[int]] | None,
    signatures: Sequence[str],
    tags: Sequence[str],
) -> TFLiteConverter:
    if source.is_dir():
        return TFLiteConverter.from_saved_model(
            source, inputs, shapes, outputs, signature_keys=signatures, tags=tags
        )
    if signatures or tags:
        raise ValueError(f"Only a SavedModel has signatures and tags, and {source} is not a folder.")
    with source.open("rb") as file:
        start = file.read(8)
    if start[4:] == b"TFL3":
        raise ValueError(f"{source} is a .tflite file already. To make it smaller, use `delegant quantize`.")
    if start.startswith(_HDF5) or zipfile.is_zipfile(source) or source.suffix in (".h5", ".hdf5", ".keras"):
        return TFLiteConverter.from_keras_model_file(
            source, shapes, input_arrays=inputs, output_arrays=outputs
        )
    return TFLiteConverter.from_frozen_graph(source, inputs or None, outputs or None, shapes)


def _rows(model: Model, side: str) -> list[TensorRow]:
    def row(key: str | None, tensor: Tensor) -> TensorRow:
        return TensorRow(key, tensor.name, tensor.type.lower(), tensor.shape_signature or tensor.shape)

    graphs = {signature.key: model.subgraphs[signature.subgraph] for signature in model.signatures}
    entries = graphs.items() or [(None, model.subgraphs[0])]
    return [row(key, tensor) for key, graph in entries for tensor in getattr(graph, side)]


def _shapes(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        try:
            shapes[name] = [int(size) for size in sizes.split(",") if sizes]
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"write it as NAME=1,224,224,3, not {text!r}")
    return shapes


@click.command("convert")
@click.argument("source", type=click.Path(exists=True))
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The file to write.")
@click.option(
    "--shape", "shapes", multiple=True, callback=_shapes, metavar="NAME=1,224,224,3",
    help="An input's shape, with -1 for a size that can change.",
)  # fmt: skip
@click.option("--from", "inputs", multiple=True, metavar="TENSOR", help="A tensor to take as an input.")
@click.option("--to", "outputs", multiple=True, metavar="TENSOR", help="A tensor to give as an output.")
@click.option("--signature", "signatures", multiple=True, metavar="KEY", help="Keep only these signatures.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="The tags of a SavedModel's graph.")
@click.option("--allow-custom-ops", is_flag=True, help="Write an op that has no rule as a custom op.")
@click.option(
    "--graphviz", "dump_graphviz_dir", type=click.Path(file_okay=False),
    help="Draw the graph before and after, as .dot files in this folder.",
)  # fmt: skip
@json_option
def command(source: str, output: str, as_json: bool, **settings: Any) -> None:
    """Convert SOURCE, a .keras or .h5 file, a SavedModel folder, or a frozen .pb or .pbtxt graph.

    The result is in float; `delegant quantize` takes it from there. A model can hold code that runs when it
    is loaded, so convert only those that you trust.

    \b
    delegant convert model.keras -o model.tflite
    delegant convert saved_model/ --signature encode -o encoder.tflite
    delegant convert frozen.pb --from input --to logits --shape input=1,224,224,3 -o model.tflite
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Its notes about GPUs would run through the bar.
    try:
        result = convert(source, output, **settings)
    except ImportError as error:
        raise Failure(str(error)) from error
    if as_json:
        print_json(result)
        return
    sides = [*(("input", row) for row in result.inputs), *(("output", row) for row in result.outputs)]
    print_table(
        ["Signature", "Side", "Tensor", "Type", "Shape"],
        ([row.signature or "", side, row.name, row.type, list(row.shape)] for side, row in sides),
    )
    say()
    say(f"Wrote {result.path}: {sum(result.ops.values())} nodes, {result.bytes:,} bytes")
