"""Decides what a file or a value is, and makes a model's inputs of it."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from delegant import Graph, Model, Tensor
from delegant_cli.data.arrays import fit_array
from delegant_cli.data.metadata import Hints, read_hints
from delegant_cli.loading import stacked

if TYPE_CHECKING:
    from delegant_cli.data.images import ImageReader

# An MP3 file begins with a tag, or with its first frame.
_SOUND_STARTS = (b"fLaC", b"OggS", b"ID3", b"\xff\xfb", b"\xff\xf3", b"\xff\xe3")


@dataclass(frozen=True)
class Scaling:
    """Overrides the model's metadata. A pixel from 0 to 255 is given as (pixel - mean) / std."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    rate: int = 0  # The sample rate that the model takes.


class Feed(NamedTuple):
    runs: list[list[np.ndarray]]  # The inputs of each invoke: one, unless a recording fills several windows.
    weights: np.ndarray | None  # For a recording, how much of it each window holds.


def tensor_names(model: Model, side: str) -> list[str]:
    """A distinct name for each of the "inputs" or "outputs": its signature's, or else the tensor's own."""
    signature = next((s for s in model.signatures if s.subgraph == 0), None)
    by_index = {index: name for name, index in getattr(signature, side).items()} if signature else {}
    names = [by_index.get(tensor.index, tensor.name) for tensor in getattr(model.subgraphs[0], side)]
    usable = all(names) and len(set(names)) == len(names) and all(map(str.isprintable, names))
    return names if usable else [f"{side[:-1]}_{place}" for place in range(len(names))]


class InputReader:
    """Takes an array, a path, or the bytes of a .npy file, a picture or a recording, for each input."""

    def __init__(self, model: Model, graph: Graph, scaling: Scaling | None) -> None:
        self.names = tensor_names(model, "inputs")
        self._graph, self._tensors = graph, graph.inputs
        self._hints = [_overridden(hints, scaling or Scaling()) for hints in read_hints(model)[0]]
        self._images: dict[Tensor, ImageReader] = {}

    def read(self, values: Sequence[Any]) -> Feed:
        if len(values) != len(self._tensors):
            wanted = ", ".join(
                f"{name!r} {tensor.type.lower()} {list(tensor.shape)}"
                for name, tensor in zip(self.names, self._tensors, strict=True)
            )
            raise ValueError(f"The model takes {len(self._tensors)} input(s), not {len(values)}: {wanted}.")
        feeds = list(map(self._read_one, values, self._tensors, self._hints))
        windowed = [feed for feed in feeds if feed.weights is not None]
        count = max((len(feed.runs) for feed in windowed), default=1)
        if count > 1 and len(feeds) > 1:
            raise ValueError(f"The recording fills {count} windows; a model with several inputs takes one.")
        runs = [[feed.runs[window][0] for feed in feeds] for window in range(count)]
        return Feed(runs, windowed[0].weights if windowed else None)

    def _read_one(self, value: Any, tensor: Tensor, hints: Hints) -> Feed:
        try:
            if isinstance(value, os.PathLike):
                with open(value, "rb") as file:
                    return self._decode(file if file.seekable() else io.BytesIO(file.read()), tensor, hints)
            if isinstance(value, bytes) and tensor.type != "STRING":
                return self._decode(io.BytesIO(value), tensor, hints)
            if value is None:
                raise ValueError("it is missing")
            return Feed([[fit_array(value, tensor)]], None)
        except (ValueError, OSError) as error:
            what = os.fspath(value) if isinstance(value, os.PathLike) else "the value"
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            raise ValueError(f"Cannot use {what}: {cause.rstrip('.')}.") from error

    def _decode(self, file: IO[bytes], tensor: Tensor, hints: Hints) -> Feed:
        start = file.read(12)
        file.seek(0)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return Feed([[fit_array(_read_npy(file), tensor)]], None)
        if start.startswith(_SOUND_STARTS) or start[8:] in (b"WAVE", b"AIFF", b"AIFC"):
            from delegant_cli.data.sound import read_sound

            windows, weights = read_sound(file, tensor, hints)
            return Feed([[window] for window in windows], weights)
        from delegant_cli.data.images import ImageReader, open_picture

        with open_picture(file) as picture:
            if tensor not in self._images:
                self._images[tensor] = ImageReader(self._graph, tensor, hints)
            return Feed([[self._images[tensor].read(picture)]], None)


def _read_npy(file: IO[bytes]) -> Any:
    try:
        return np.load(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise ValueError(f"the array cannot be read: {error}") from error


def _overridden(hints: Hints, scaling: Scaling) -> Hints:
    if len(scaling.mean) or len(scaling.std):
        hints = replace(hints, mean=tuple(scaling.mean), std=tuple(scaling.std))
    return replace(hints, rate=scaling.rate or hints.rate)


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...]:
    return tuple(click.FLOAT(part, parameter, context) for part in text.split(",")) if text else ()


def scaling_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that give `command` its `mean`, `std` and `rate`."""
    return stacked(
        click.option(
            "--mean", callback=_numbers, metavar="M[,M,M]",
            help="Give pixels from 0 to 255 as (pixel - mean) / std, whatever the model's metadata says.",
        ),
        click.option("--std", callback=_numbers, metavar="S[,S,S]", help="See --mean."),
        click.option(
            "--rate", type=click.IntRange(0), default=0, metavar="HZ",
            help="The sample rate that the model takes, if its metadata does not say.",
        ),
    )(command)  # fmt: skip
