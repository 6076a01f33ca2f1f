"""`delegant run`: one model on one set of files."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

import click
import numpy as np

from delegant_cli.console import atomic_file, json_option, print_json, print_table, say
from delegant_cli.data.findings import Finding
from delegant_cli.data.inputs import Scaling, scaling_options
from delegant_cli.loading import Location, ModelSource, Plugins, model_argument, plugin_options
from delegant_cli.predictor import Prediction, Predictor

_SHOWN_VALUES = 8


def run(
    model: ModelSource,
    *inputs: Any,
    labels: Location | None = None,
    top: int = 5,
    scaling: Scaling | None = None,
    **plugins: Unpack[Plugins],
) -> Prediction:
    """Runs `model` on an array or a file's path for each of its inputs."""
    with closing(Predictor(model, labels, scaling, **plugins)) as predictor:
        return predictor.predict([Path(value) if isinstance(value, str) else value for value in inputs], top)


def _save(outputs: Mapping[str, np.ndarray], path: Path) -> None:
    arrays = [array.astype(bytes) if array.dtype.hasobject else array for array in outputs.values()]
    if path.suffix == ".npy" and len(arrays) != 1:
        raise ValueError(f"The model has {len(arrays)} outputs; save them to a .npz file.")
    with atomic_file(path) as file:
        if path.suffix == ".npy":
            np.save(file, arrays[0])
            return
        # Members are named by position, since a name from the model would be a path to whoever unzips it.
        with zipfile.ZipFile(file, "w") as archive:
            for place, array in enumerate(arrays):
                with archive.open(f"output_{place}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _preview(array: np.ndarray) -> str:
    values = [f"{v:.6g}" if isinstance(v, float) else str(v) for v in array.ravel()[:_SHOWN_VALUES].tolist()]
    return " ".join(values + ["..."] * (array.size > _SHOWN_VALUES))


def _print_findings(findings: Sequence[Finding]) -> None:
    columns = {
        "Score": [f"{found.score:.4g}" for found in findings],
        "Class": [str(found.index) for found in findings],
        "Label": [found.label or "" for found in findings],
        "Top, left, bottom, right": [" ".join(f"{side:z.2f}" for side in f.box or ()) for f in findings],
    }
    if len({found.output for found in findings}) > 1:
        columns["Output"] = [found.output for found in findings]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(columns), zip(*columns.values(), strict=True), right=("Score", "Class"))


@click.command("run")
@model_argument
@click.argument("inputs", nargs=-1, metavar="INPUT...", type=click.Path(exists=True, dir_okay=False))
@click.option("--labels", type=click.Path(exists=True, dir_okay=False), help="Labels, one a line.")
@click.option("--top", type=click.IntRange(0), default=5, show_default=True, help="How many results to show.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the outputs as .npy or .npz.",
)
@scaling_options
@plugin_options
@json_option
def command(
    model: str,
    inputs: Sequence[str],
    labels: str | None,
    top: int,
    output: Path | None,
    plugins: Plugins,
    as_json: bool,
    **scaling: Any,
) -> None:
    """Run MODEL on one file for each of its inputs: a .npy array, a picture or a recording.

    Pictures and sound are resized and scaled as the model's metadata says, and its own labels are used.

    \b
    delegant run mobilenet.tflite parrot.jpg
    delegant run model.tflite x.npy y.npy --delegate onnxruntime -o outputs.npz
    """
    if output and output.suffix not in (".npy", ".npz"):
        raise click.UsageError("--output must end in .npy or .npz.")
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise click.UsageError("--output would overwrite an input.")
    prediction = run(model, *inputs, labels=labels, top=top, scaling=Scaling(**scaling), **plugins)
    if output:
        _save(prediction.outputs, output)
    if as_json:
        outputs = [
            {"name": name, "type": array.dtype.name, "shape": array.shape, "values": array}
            for name, array in prediction.outputs.items()
        ]
        print_json({"top": prediction.top, "outputs": outputs})
        return
    if prediction.top:
        _print_findings(prediction.top)
        say()
    print_table(
        ["Output", "Type", "Shape", "Values"],
        ([name, a.dtype.name, list(a.shape), _preview(a)] for name, a in prediction.outputs.items()),
    )
