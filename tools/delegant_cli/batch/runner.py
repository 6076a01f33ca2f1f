"""The callable that travels to workers."""

import os
import threading
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from delegant import Delegate, Tensor, read_model
from delegant_cli.data.inputs import Scaling, tensor_names
from delegant_cli.loading import Location, ModelSource, Plugins
from delegant_cli.predictor import Prediction, Predictor

KEY_COLUMNS = ("key", "id", "path")
_KEPT_RUNNERS = 4
_revived: dict[str, "BatchRunner"] = {}


class BatchRunner:
    """Maps a batch, a mapping from column names to arrays with one row a record, to a batch of results.

    It carries the model and the names of its plugins, so it can be pickled, and each process or thread that
    calls it builds one interpreter. A row holds an array, or the bytes of a picture, a recording or a .npy
    file. The result has the columns that the model did not read, one for each output, and "error", which is
    empty where the row ran. With labels, it also has the best "label" and its "score".

    columns: the column for each input. By default, the input's name, or the only column that is no key.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        columns: Sequence[str] = (),
        labels: Location | None = None,
        scaling: Scaling | None = None,
        **plugins: Unpack[Plugins],
    ) -> None:
        if any(isinstance(choice, Delegate) for choice in plugins.get("delegates", ())):
            raise TypeError("A loaded delegate cannot travel to workers. Pass its name, or (name, options).")
        self.input_names = tensor_names(read_model(model), "inputs")
        if columns and len(columns) != len(self.input_names):
            raise ValueError(f"The model takes {len(self.input_names)} input(s), not {len(columns)} columns.")
        self._model = model if isinstance(model, bytes) else Path(model).read_bytes()
        self._labels = None if labels is None else Path(labels).read_bytes()
        self._columns, self._scaling, self._plugins = list(columns), scaling, plugins
        self._identity = uuid.uuid4().hex
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, ({name: value for name, value in vars(self).items() if name != "_local"},)

    @property
    def predictor(self) -> Predictor:
        local = self._local
        if getattr(local, "process", None) != os.getpid():
            local.predictor = Predictor(self._model, self._labels, self._scaling, **self._plugins)
            local.process = os.getpid()
        predictor: Predictor = local.predictor
        return predictor

    def input_columns(self, available: Collection[str], key: str | None = None) -> list[str]:
        wanted = self._columns or self.input_names
        if all(name in available for name in wanted):
            return wanted
        others = [name for name in available if name not in (key, *KEY_COLUMNS)]
        if not self._columns and len(wanted) == len(others) == 1:
            return others
        raise ValueError(
            f"The model reads the columns {wanted}, and the data has {list(available)}. "
            "Name a column for each input, with --column or columns=[...]."
        )

    def attempt(self, values: Sequence[Any], top: int) -> Prediction | str:
        """One record's prediction, or why there is none."""
        predictor = self.predictor
        try:
            return predictor.predict(values, top if predictor.labeller.labels else 0)
        except (ValueError, RuntimeError) as error:
            return str(error)
        except Exception as error:  # Whatever one record does to a decoder must not cost the others.
            return repr(error)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, np.ndarray]:
        columns, predictor = self.input_columns(batch.keys()), self.predictor
        results = [self.attempt(row, 1) for row in zip(*(batch[name] for name in columns), strict=True)]
        predictions = [None if isinstance(result, str) else result for result in results]
        added = [
            (name, _column([p.outputs[name] if p else None for p in predictions], tensor))
            for name, tensor in zip(predictor.output_names, predictor.graph.outputs, strict=True)
        ]
        added.append(("error", np.array([r if isinstance(r, str) else "" for r in results], object)))
        if predictor.labeller.labels:
            best = [next((f for f in p.top if f.label is not None), None) if p else None for p in predictions]
            added.append(("label", np.array([found.label if found else "" for found in best], object)))
            added.append(("score", np.array([found.score if found else np.nan for found in best], float)))
        mapped = {name: batch[name] for name in batch.keys() if name not in columns}  # noqa: SIM118
        for name, column in added:
            while name in mapped:  # Such as the true "label" of a test set, which must stay as it is.
                name = f"model_{name}"
            mapped[name] = column
        return mapped


def _revive(state: dict[str, Any]) -> BatchRunner:
    """Pools and Ray unpickle a runner for each task. Its copies are one object, with one interpreter."""
    if (runner := _revived.pop(state["_identity"], None)) is None:
        runner = BatchRunner.__new__(BatchRunner)
        vars(runner).update(state, _local=threading.local())
    _revived[state["_identity"]] = runner
    for identity in list(_revived)[:-_KEPT_RUNNERS]:
        _revived.pop(identity, None)
    return runner


def _column(rows: Sequence[np.ndarray | None], tensor: Tensor) -> np.ndarray:
    """The rows of one output. A failed row is filled with NaN, or zero where the type has no NaN."""
    shape = next((row.shape for row in rows if row is not None), tensor.shape)
    filler = np.full(shape, {"f": np.nan, "O": b""}.get(tensor.dtype.kind, 0), tensor.dtype)
    arrays = [filler if row is None else row for row in rows]
    if not tensor.is_dynamic and all(array.shape == tensor.shape for array in arrays):
        column = np.array(arrays, tensor.dtype)
        return column.reshape(len(rows), *(shape[1:] if shape[:1] == (1,) else shape))
    ragged = np.empty(len(arrays), object)
    for place, array in enumerate(arrays):
        ragged[place] = array
    return ragged
