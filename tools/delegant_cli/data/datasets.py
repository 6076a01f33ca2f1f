"""Reads calibration samples from arrays, pictures and recordings, one file at a time."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from delegant import Model, Tensor
from delegant_cli.batch.sources import find_files
from delegant_cli.data.arrays import declared_shape
from delegant_cli.data.inputs import InputReader, Scaling, tensor_names
from delegant_cli.loading import Location

# Labels and notes, which often lie in a folder beside its samples.
_NOTES = (".csv", ".json", ".jsonl", ".md", ".tsv", ".txt", ".xml", ".yaml", ".yml")


class FileDataset:
    """Each source is a file or a folder, alone or as (signature key, path)."""

    def __init__(
        self, model: Model, sources: Sequence[Location | tuple[str, Location]], scaling: Scaling | None
    ) -> None:
        self._model, self._reader = model, InputReader(model, model.subgraphs[0], scaling)
        self._signatures = {signature.key: signature for signature in model.signatures}
        self._files: list[tuple[str | None, Path]] = []
        self.current: Path | None = None  # The file of the latest sample.
        for source in sources:
            key, place = source if isinstance(source, tuple) else (None, source)
            if key is not None and key not in self._signatures:
                raise ValueError(f"The model has no signature {key!r}, only {list(self._signatures)}.")
            found = [path for path in find_files([place]).values() if path.suffix.lower() not in _NOTES]
            if not found:
                raise ValueError(f"The dataset is empty: {place} holds no arrays, pictures or recordings.")
            self._files += [(key, path) for path in found]

    def __iter__(self) -> Iterator[Any]:
        for key, path in self._files:
            for arrays in self._read(key, path):
                self.current = path
                yield arrays if key is None else (key, dict(zip(self._inputs(key), arrays, strict=True)))

    def _inputs(self, key: str | None) -> dict[str, Tensor]:
        if key is None:
            return dict(
                zip(tensor_names(self._model, "inputs"), self._model.subgraphs[0].inputs, strict=True)
            )
        signature = self._signatures[key]
        tensors = self._model.subgraphs[signature.subgraph].tensors
        return {name: tensors[index] for name, index in signature.inputs.items()}

    def _read(self, key: str | None, path: Path) -> Iterator[Sequence[np.ndarray]]:
        if path.suffix.lower() not in (".npy", ".npz"):
            if key is not None and self._signatures[key].subgraph:
                raise ValueError(f"Cannot use {path}: signature {key!r} takes only .npy and .npz files.")
            return iter(self._reader.read([path]).runs)
        inputs = self._inputs(key)
        try:
            stacks = list(map(_stacked, _load(path, inputs), inputs.values()))
            if len(counts := {len(stack) for stack in stacks}) > 1:
                raise ValueError(f"its arrays hold different numbers of samples: {sorted(counts)}")
        except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error
        return zip(*stacks, strict=True)


def _load(path: Path, inputs: Mapping[str, Tensor]) -> list[np.ndarray]:
    """An array for each input. That of a .npy file stays on the disk."""
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        if len(inputs) != 1:
            raise ValueError(f"the model has inputs {list(inputs)}; save them by name in a .npz file")
        return [loaded]
    with loaded:
        unnamed = [f"arr_{place}" for place in range(len(inputs))]
        choices = [list(inputs), [tensor.name for tensor in inputs.values()], unnamed]
        if len(loaded.files) == len(inputs) == 1:
            choices.append(loaded.files)
        for names in choices:
            if set(names) <= set(loaded.files):
                return [loaded[name] for name in names]
        raise ValueError(f"it holds {loaded.files}, and the model's inputs are {list(inputs)}")


def _stacked(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The array with a first axis that counts samples. It may have that axis, or lie along the batch axis."""
    shape = declared_shape(tensor)
    if array.ndim > len(shape):
        return array
    is_batched = len(shape) > 1 or shape == (1,)
    if is_batched and array.ndim == len(shape) and len(array) % (batch := max(shape[0], 1)) == 0:
        return array.reshape(len(array) // batch, batch, *array.shape[1:])
    return array[None]
