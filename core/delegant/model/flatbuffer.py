"""Turns flatbuffer tables into dictionaries and back, as the schema directs.

Numeric vectors are NumPy views, enumerations are names, and a union is a (table name, table) pair.
The flatbuffers library writes for us, but its Python reader checks no bounds, so reading is ours.
"""

import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from delegant.model.enums import ENUMS, UNIONS
from delegant.model.schema import Field, fields

Table = dict[str, Any]
IDENTIFIER = b"TFL3"

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_short = struct.Struct("<H").unpack_from


@cache
def _defaults(table: str) -> Table:
    return {field.name: field.default for field in fields(table)}


class Decoder:
    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._layouts: dict[tuple[str, int], list[tuple[Field, int, int]]] = {}
        # Offsets may point at the same data many times over, so a small file could cost without bound.
        self._budget = 4 * len(content)

    def root(self) -> Table:
        try:
            return self._table("Model", _unsigned(self._content, 0)[0])
        except struct.error as error:
            raise ValueError("an offset points past the end of the file") from error

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise ValueError("its tables overlap")

    def _layout(self, table: str, vtable: int) -> list[tuple[Field, int, int]]:
        """Each field that is present, its offset, and the offset of the slot before (a union's tag)."""
        if vtable < 0:
            raise ValueError("an offset points before the start of the file")
        described = fields(table)
        count = min(max(_short(self._content, vtable)[0] // 2 - 2, 0), 2 * len(described) + 2)
        offsets = struct.unpack_from(f"<{count}H", self._content, vtable + 4)
        return [
            (f, offsets[f.slot], offsets[f.slot - 1]) for f in described if f.slot < count and offsets[f.slot]
        ]

    def _table(self, table: str, at: int) -> Table:
        self._spend(4)
        content = self._content
        key = (table, at - _signed(content, at)[0])
        if (layout := self._layouts.get(key)) is None:
            layout = self._layouts[key] = self._layout(*key)
        found = _defaults(table).copy()
        for field, offset, tag_offset in layout:
            name, _, kind, is_vector, code, _ = field
            place = at + offset
            if code and not is_vector:
                value = struct.unpack_from("<" + code, content, place)[0]
                found[name] = _member(kind, value) if kind in ENUMS else value
                continue
            place += _unsigned(content, place)[0]
            if is_vector:
                found[name] = self._vector(field, place)
            elif kind == "string":
                text = self._numbers("B", place)
                self._spend(len(text))
                found[name] = str(text.data, "utf-8", "surrogateescape")
            elif kind not in UNIONS:
                found[name] = self._table(kind, place)
            elif tag_offset and 0 < (tag := struct.unpack_from("B", content, at + tag_offset)[0]) < len(
                UNIONS[kind]
            ):
                found[name] = (UNIONS[kind][tag], self._table(UNIONS[kind][tag], place))
        return found

    def _numbers(self, code: str, at: int) -> np.ndarray:
        count = _unsigned(self._content, at)[0]
        try:
            return np.frombuffer(self._content, "<" + code, count, at + 4)
        except ValueError:
            raise ValueError(f"a vector of {count} elements runs past the end of the file") from None

    def _vector(self, field: Field, at: int) -> Any:
        numbers = self._numbers(field.code or "I", at)
        if field.type in ENUMS:
            return [_member(field.type, value) for value in numbers.tolist()]
        if field.code:
            return numbers
        return [self._table(field.type, at + 4 + 4 * i + offset) for i, offset in enumerate(numbers.tolist())]


def _member(enum: str, value: int) -> str:
    if not 0 <= value < len(ENUMS[enum]):
        raise ValueError(f"{value} is not a known {enum}")
    return ENUMS[enum][value]


def _number(enum: str, member: str) -> int:
    if member not in ENUMS[enum]:
        raise ValueError(f"{member!r} is not a {enum}; use one of {', '.join(ENUMS[enum])}")
    return ENUMS[enum].index(member)


def encode(model: Mapping[str, Any]) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    builder.Finish(_encode_table(builder, "Model", model), IDENTIFIER)
    return bytes(builder.Output())


_PREPEND = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "H": "Uint16", "i": "Int32", "I": "Uint32", "q": "Int64",
    "Q": "Uint64", "f": "Float32",
}  # fmt: skip


def _encode_table(builder: Any, table: str, values: Mapping[str, Any]) -> int:
    present = [(field, values[field.name]) for field in fields(table) if values.get(field.name) is not None]
    children = {f.name: _encode_child(builder, f, value) for f, value in present if f.default is None}
    builder.StartObject(present[-1][0].slot + 1 if present else 0)
    for field, value in present:
        if field.name in children:
            builder.PrependUOffsetTRelativeSlot(field.slot, children[field.name], 0)
            if field.type in UNIONS:
                builder.PrependUint8Slot(field.slot - 1, UNIONS[field.type].index(value[0]), 0)
        elif value != field.default:
            number = _number(field.type, value) if field.type in ENUMS else value
            getattr(builder, f"Prepend{_PREPEND[field.code]}Slot")(field.slot, number, None)
    return int(builder.EndObject())


def _encode_child(builder: Any, field: Field, value: Any) -> int:
    if field.type == "string":
        return int(builder.CreateString(value.encode("utf-8", "surrogateescape")))
    if field.type in UNIONS:
        return _encode_table(builder, *value)
    if not field.is_vector:
        return _encode_table(builder, field.type, value)
    if field.type in ENUMS:
        value = [_number(field.type, member) for member in value]
    if field.code:
        numbers = np.frombuffer(value, "B") if isinstance(value, bytes) else np.asarray(value, field.code)
        if field.name == "data":
            builder.Prep(16, numbers.nbytes)  # Kernels read weights in place, with vector loads.
        return int(builder.CreateNumpyVector(numbers))
    offsets = [_encode_table(builder, field.type, item) for item in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())
