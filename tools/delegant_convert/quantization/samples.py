"""Reads a dataset one sample at a time, and checks each against the model's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from delegant import Model, Tensor
from delegant_convert.quantization.settings import Dataset


class SampleError(ValueError):
    """The sample that the dataset gave last does not fit the model."""


class Sample(NamedTuple):
    subgraph: int
    arrays: list[np.ndarray]  # In the order of the subgraph's inputs.


def read_samples(dataset: Dataset, model: Model) -> Iterator[Sample]:
    number = -1
    for number, given in enumerate(dataset() if callable(dataset) else dataset):
        try:
            subgraph, values = _routed(given, model)
            inputs = model.subgraphs[subgraph].inputs
            if len(values) != len(inputs):
                raise ValueError(f"it has {len(values)} arrays, and the model takes {len(inputs)}")
            sample = Sample(subgraph, list(map(_fitted, values, inputs)))
        except ValueError as error:
            raise SampleError(f"Cannot use sample {number} of the dataset: {error}.") from None
        yield sample
    if number < 0:
        raise ValueError("The dataset is empty. It needs at least one sample of the model's inputs.")


def _routed(given: Any, model: Model) -> tuple[int, Sequence[Any]]:
    """The subgraph that a sample is for, and its values in order."""
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping):
        key, named = given
        signatures = [signature for signature in model.signatures if signature.key == key]
        if not signatures:
            raise ValueError(f"there is no signature {key!r}, only {[s.key for s in model.signatures]}")
        choices = [(signature.subgraph, signature.inputs) for signature in signatures]
    elif isinstance(given, Mapping):
        named, choices = given, [(signature.subgraph, signature.inputs) for signature in model.signatures]
        choices.append((0, {tensor.name: tensor.index for tensor in model.subgraphs[0].inputs}))
    else:
        return 0, given if isinstance(given, tuple | list) else [given]
    for subgraph, indices in choices:
        if indices.keys() == named.keys():
            values = {index: named[name] for name, index in indices.items()}
            return subgraph, [values[t.index] for t in model.subgraphs[subgraph].inputs if t.index in values]
    wanted = " or ".join(dict.fromkeys(str(list(indices)) for _, indices in choices))
    raise ValueError(f"it has the names {list(named)}, and the inputs are {wanted}")


def _fitted(value: Any, tensor: Tensor) -> np.ndarray:
    """Always a copy, since a generator may fill the same array again."""
    array = np.array(value, object) if tensor.type == "STRING" else _converted(np.asarray(value), tensor)
    wanted = tensor.shape_signature or tensor.shape
    if not wanted and not tensor.has_rank:
        return array
    shape = array.shape if array.ndim >= len(wanted) else (1, *array.shape)
    if len(shape) != len(wanted) or any(a not in (-1, b) for a, b in zip(wanted, shape, strict=True)):
        raise ValueError(f"it has shape {list(array.shape)}, and input {tensor.name!r} takes {list(wanted)}")
    if not array.size and tensor.size:
        raise ValueError(f"it is empty: input {tensor.name!r} got shape {list(array.shape)}")
    return array.reshape(shape)


def _converted(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    refusal = f"it holds {array.dtype}, and input {tensor.name!r} takes {tensor.type.lower()}"
    if array.dtype.kind not in "biuf" + tensor.dtype.kind:
        raise ValueError(refusal)
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.dtype)
    if tensor.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"{refusal}, which cannot hold its values")
    if not np.isfinite(converted).all():
        found = "NaN" if np.isnan(converted).any() else "an infinite value"
        raise ValueError(f"it holds {found} for input {tensor.name!r}")
    return converted
