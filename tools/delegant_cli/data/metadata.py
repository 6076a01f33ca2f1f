"""What a model's TFLITE_METADATA says about its inputs and outputs."""

import io
import struct
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from flatbuffers import number_types
from flatbuffers.table import Table

from delegant import Model
from delegant_cli.loading import ModelSource

MAX_LABEL_BYTES = 16 << 20

# Field slots, union tags and enumeration values of the metadata schema.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_CONTENT, _PROCESS_UNITS, _FILES = 3, 4, 6
_FILE_NAME, _FILE_TYPE, _LABEL_TYPES = 0, 2, (2, 3)
_AUDIO, _NORMALIZATION = 4, 1


@dataclass(frozen=True)
class Hints:
    """What is known about one tensor. A pixel from 0 to 255 stands for (pixel - mean) / std."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    rate: int = 0
    channels: int = 0
    label_file: str = ""


class _Fields:
    """A flatbuffer table, read by slot."""

    def __init__(self, content: bytes, pointer: int) -> None:
        self._table = Table(content, pointer + struct.unpack_from("<I", content, pointer)[0])

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _elements(self, slot: int) -> range:
        if not (offset := self._offset(slot)):
            return range(0)
        start = self._table.Vector(offset)
        return range(start, start + 4 * self._table.VectorLen(offset), 4)

    def number(self, slot: int, kind: type = number_types.Uint8Flags) -> int:
        return int(self._table.GetSlot(4 + 2 * slot, 0, kind))

    def text(self, slot: int) -> str:
        offset = self._offset(slot)
        return str(self._table.String(self._table.Pos + offset).decode()) if offset else ""

    def floats(self, slot: int) -> tuple[float, ...]:
        elements = self._elements(slot)
        return struct.unpack_from(f"<{len(elements)}f", self._table.Bytes, elements.start)

    def table(self, slot: int) -> "_Fields | None":
        offset = self._offset(slot)
        return _Fields(self._table.Bytes, self._table.Pos + offset) if offset else None

    def tables(self, slot: int) -> "list[_Fields]":
        return [_Fields(self._table.Bytes, pointer) for pointer in self._elements(slot)]

    def member(self, tag: int) -> "_Fields | None":
        """The value of the union that begins this table, if it has that tag."""
        return self.table(1) if self.number(0) == tag else None


def _hints(tensor: _Fields) -> Hints:
    content = tensor.table(_CONTENT)
    audio = content and content.member(_AUDIO)
    scaling = next(
        filter(None, (unit.member(_NORMALIZATION) for unit in tensor.tables(_PROCESS_UNITS))), None
    )
    labels = (f.text(_FILE_NAME) for f in tensor.tables(_FILES) if f.number(_FILE_TYPE) in _LABEL_TYPES)
    return Hints(
        mean=scaling.floats(0) if scaling else (),
        std=scaling.floats(1) if scaling else (),
        rate=audio.number(0, number_types.Uint32Flags) if audio else 0,
        channels=audio.number(1, number_types.Uint32Flags) if audio else 0,
        label_file=next(labels, ""),
    )


def read_hints(model: Model) -> tuple[list[Hints], list[Hints]]:
    """Hints for each input and each output of the main subgraph."""
    graph, content = model.subgraphs[0], model.metadata.get("TFLITE_METADATA")

    def side(slot: int, count: int) -> list[Hints]:
        subgraphs = _Fields(bytes(content), 0).tables(_SUBGRAPHS) if content else []
        tensors = subgraphs[0].tables(slot) if subgraphs else []
        return list(map(_hints, tensors)) if len(tensors) == count else [Hints()] * count

    try:
        return side(_INPUTS, len(graph.inputs)), side(_OUTPUTS, len(graph.outputs))
    except (struct.error, TypeError, UnicodeDecodeError) as error:
        raise ValueError("The model's TFLITE_METADATA is damaged.") from error


def packed_file(model: ModelSource, name: str) -> bytes | None:
    """A file from the zip archive that follows the model, or None if a tool has stripped it."""
    source = io.BytesIO(model) if isinstance(model, bytes) else model
    if not zipfile.is_zipfile(source):
        return None
    try:
        with zipfile.ZipFile(source) as archive:
            if name not in archive.namelist():
                return None
            if archive.getinfo(name).file_size > MAX_LABEL_BYTES:
                raise ValueError(f"The model's {name!r} is past the limit of {MAX_LABEL_BYTES >> 20} MiB.")
            return archive.read(name)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"The model's {name!r} is damaged: {error}") from error
