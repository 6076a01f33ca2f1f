"""Cuts folders and Parquet files into chunks, which are small to send and are read where they run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from delegant_cli.batch.runner import KEY_COLUMNS, BatchRunner
from delegant_cli.loading import Location

_LITTER = ("Thumbs.db", "desktop.ini", "_SUCCESS", "__MACOSX")


class Record(NamedTuple):
    key: Any
    values: Sequence[Any] = ()
    problem: str = ""


class Chunk(Protocol):
    def __len__(self) -> int: ...

    def records(self) -> Iterator[Record]: ...

    def record_keys(self) -> list[Any]: ...

    def split(self) -> Sequence["Chunk"]:
        """A chunk for each record."""


class Work(NamedTuple):
    chunks: Sequence[Chunk]
    key_type: Any = None  # The Arrow type of a key column; None for keys that are text.


@dataclass(frozen=True)
class Listed:
    """Records that need no reading before the model's own: files, or what could not be opened."""

    listed: Sequence[Record]

    def __len__(self) -> int:
        return len(self.listed)

    def records(self) -> Iterator[Record]:
        return iter(self.listed)

    def record_keys(self) -> list[Any]:
        return [record.key for record in self.listed]

    def split(self) -> Sequence[Chunk]:
        return [Listed([record]) for record in self.listed]


@dataclass(frozen=True)
class Rows:
    """Some rows of one row group of a Parquet file."""

    name: str
    path: Path
    version: int  # The file's time of change, so that a worker never serves an older one from memory.
    group: int
    group_start: int
    rows: range
    key: str | None
    columns: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows)

    def records(self) -> Iterator[Record]:
        for row in self.rows:
            key = None
            try:
                key = self._key(row)
                table = self._read(self.columns)
                yield Record(key, [_cell(table[column][row]) for column in self.columns])
            except ValueError as error:
                yield Record(key, problem=f"Cannot use row {self.group_start + row} of {self.name}: {error}")

    def record_keys(self) -> list[Any]:
        return [self._key(row) for row in self.rows]

    def split(self) -> Sequence[Chunk]:
        return [replace(self, rows=range(row, row + 1)) for row in self.rows]

    def _key(self, row: int) -> Any:
        """Keys are read apart from values, so that a damaged column leaves its rows their keys."""
        return (
            self._read((self.key,))[0][row].as_py() if self.key else f"{self.name}:{self.group_start + row}"
        )

    def _read(self, columns: tuple[str, ...]) -> Any:
        if isinstance(table := _row_group(self.path, self.version, self.group, columns), str):
            raise ValueError(table)
        return table


@lru_cache(maxsize=2)
def _row_group(path: Path, version: int, group: int, columns: tuple[str, ...]) -> Any:
    """A table, or why there is none."""
    try:
        with import_parquet().ParquetFile(path) as file:
            return file.read_row_group(group, list(dict.fromkeys(columns)), use_threads=False)
    except (OSError, ValueError) as error:
        return f"its row group cannot be read: {error}"


def _cell(scalar: Any) -> Any:
    import pyarrow

    if isinstance(scalar, pyarrow.ExtensionScalar) and scalar.is_valid:
        if isinstance(scalar, pyarrow.FixedShapeTensorScalar):
            return scalar.to_numpy()
        scalar = scalar.value
    if not (isinstance(scalar, pyarrow.ListScalar) and scalar.is_valid):
        value = scalar.as_py()
        return (
            value.get("bytes", value) if isinstance(value, dict) else value
        )  # As Hugging Face stores files.
    values, shape = scalar.values, [len(scalar)]
    while hasattr(values, "value_lengths") and not values.null_count:
        if len(lengths := np.unique(values.value_lengths())) > 1:
            raise ValueError("its lists differ in length")
        shape.append(lengths.max(initial=0))
        values = values.flatten()
    if values.null_count:
        raise ValueError("it holds a null")
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def import_parquet() -> Any:
    try:
        from pyarrow import parquet
    except ImportError:
        raise RuntimeError("Parquet needs pyarrow: pip install 'delegant[parquet]'.") from None
    return parquet


def find_files(sources: Sequence[Location]) -> dict[str, Path]:
    """Each file once, by name: its path as given, or within its folder if that is the only source."""
    found: dict[Path, str] = {}
    for source in map(Path, sources):
        source.stat()
        base = source if len(sources) == 1 and source.is_dir() else None
        for path in _walk(source, ()) if source.is_dir() else [source]:
            found.setdefault(path.absolute(), (path.relative_to(base) if base else path).as_posix())
    return {os.fsencode(name).decode(errors="backslashreplace"): path for path, name in found.items()}


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (target := folder.resolve()) in above:  # A link that leads back up.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), (*above, target))
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry)


def plan_work(files: dict[str, Path], runner: BatchRunner, key: str | None, size: int) -> Work:
    others = [name for name, path in files.items() if path.suffix.lower() != ".parquet"]
    if len(others) == len(files):
        if len(runner.input_names) != 1 or key:
            cause = "--key names a column" if key else f"The model takes {len(runner.input_names)} inputs"
            raise ValueError(f"{cause}, which needs Parquet files.")
        records = [Record(name, [path]) for name, path in files.items()]
        return Work([Listed(records[start : start + size]) for start in range(0, len(records), size)])
    if others:
        raise ValueError(f"Parquet files are mixed with others, such as {others[0]}. Name one kind.")
    return _plan_tables(files, runner, key, size)


def _plan_tables(files: dict[str, Path], runner: BatchRunner, key: str | None, size: int) -> Work:
    footers, unreadable = {}, {}
    for name, path in files.items():
        try:
            footers[name] = import_parquet().read_metadata(path)
        except (OSError, ValueError) as error:
            unreadable[name] = f"Cannot read {name}: {error}"
    schemas = {name: footer.schema.to_arrow_schema() for name, footer in footers.items()}
    key = key or next(
        (k for k in KEY_COLUMNS if schemas and all(k in s.names for s in schemas.values())), None
    )
    chunks: list[Chunk] = [Listed([Record(None if key else n, problem=why)]) for n, why in unreadable.items()]
    for name, footer in footers.items():
        if key and key not in schemas[name].names:
            raise ValueError(f"{name} has no column {key!r}; it has {schemas[name].names}.")
        columns, start = tuple(runner.input_columns(schemas[name].names, key)), 0
        version = files[name].stat().st_mtime_ns
        for group in range(footer.num_row_groups):
            rows = range(footer.row_group(group).num_rows)
            pieces = (rows[at : at + size] for at in rows[::size])
            chunks += (Rows(name, files[name], version, group, start, p, key, columns) for p in pieces)
            start += len(rows)
    return Work(chunks, _key_type(list(schemas.values()), key) if key and schemas else None)


def _key_type(schemas: Sequence[Any], key: str) -> Any:
    import pyarrow

    try:
        fields = [pyarrow.schema([schema.field(key)]) for schema in schemas]
        return pyarrow.unify_schemas(fields, promote_options="permissive").field(key).type
    except pyarrow.ArrowException as error:
        raise ValueError(f"The files' key columns differ in type: {error}") from error
