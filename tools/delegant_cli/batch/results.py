"""Runs one chunk, and encodes its results where they were computed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from delegant import Tensor
from delegant_cli.batch.runner import BatchRunner
from delegant_cli.batch.sources import Chunk, import_parquet
from delegant_cli.console import jsonable
from delegant_cli.predictor import Prediction

_ROW_GROUP_BYTES = 64 << 20


class Failed(NamedTuple):
    key: Any
    error: str


class Done(NamedTuple):
    records: int
    failures: list[Failed]
    encoded: Any  # Lines of JSON as bytes, or an Arrow table.


@dataclass(frozen=True)
class Task:
    runner: BatchRunner
    top: int
    keep_outputs: bool  # Even where labels sum them up.
    as_parquet: bool
    key_type: Any

    def __call__(self, chunk: Chunk) -> Done:
        keys, results = [], []
        for record in chunk.records():
            keys.append(record.key)
            results.append(record.problem or self.runner.attempt(record.values, self.top))
        failures = [Failed(key, why) for key, why in zip(keys, results, strict=True) if isinstance(why, str)]
        return Done(len(keys), failures, (self._table if self.as_parquet else self._lines)(keys, results))

    @property
    def _has_top(self) -> bool:
        return bool(self.top and self.runner.predictor.labeller.labels)

    def _lines(self, keys: Sequence[Any], results: Sequence[Prediction | str]) -> bytes:
        lines, has_top = [], self._has_top
        for key, result in zip(keys, results, strict=True):
            row = {"key": key, "error": result if isinstance(result, str) else None}
            if isinstance(result, Prediction) and has_top:
                row["top"] = result.top
            if isinstance(result, Prediction) and (self.keep_outputs or not has_top):
                row["outputs"] = result.outputs
            lines.append(json.dumps(jsonable(row)) + "\n")
        return "".join(lines).encode()

    def _table(self, keys: Sequence[Any], results: Sequence[Prediction | str]) -> Any:
        import pyarrow as pa

        predictions = [None if isinstance(result, str) else result for result in results]
        errors = [r.encode(errors="backslashreplace") if isinstance(r, str) else None for r in results]
        columns = {
            "key": pa.array(keys, self.key_type or pa.string()),
            "error": pa.array(errors, pa.string()),
        }
        if self._has_top:
            text, number = pa.string(), pa.float64()
            fields = {
                "output": text,
                "index": pa.int64(),
                "label": text,
                "score": number,
                "box": pa.list_(number),
            }
            tops = [p and [vars(found) for found in p.top] for p in predictions]
            columns["top"] = pa.array(tops, pa.list_(pa.struct(fields)))
        if self.keep_outputs or not self._has_top:
            predictor = self.runner.predictor
            for name, tensor in zip(predictor.output_names, predictor.graph.outputs, strict=True):
                arrays = [None if p is None else p.outputs[name] for p in predictions]
                columns[f"output:{name}"] = _flat_lists(arrays, tensor)
                shapes = [None if array is None else array.shape for array in arrays]
                columns[f"shape:{name}"] = pa.array(shapes, pa.list_(pa.int64()))
        return pa.table(columns)


def _flat_lists(arrays: Sequence[np.ndarray | None], tensor: Tensor) -> Any:
    """Each array as a flat list. Complex numbers become pairs, and floats that Parquet lacks float32."""
    import pyarrow as pa

    dtype = tensor.dtype if tensor.dtype.isbuiltin == 1 else np.dtype(np.float32)
    part = np.empty(0, dtype).real.dtype
    rows = [None if array is None else array.astype(dtype).ravel().view(part) for array in arrays]
    return pa.array(rows, pa.large_list(pa.binary() if dtype.hasobject else pa.from_numpy_dtype(part)))


def write_parquet(tables: Iterable[Any], file: IO[bytes]) -> None:
    import pyarrow as pa

    remaining = iter(tables)
    pending = [next(remaining)]
    size = pending[0].nbytes
    with import_parquet().ParquetWriter(file, pending[0].schema) as writer:
        for table in remaining:
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending))
                pending, size = [], 0
            pending.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(pending))
