"""Turns flatbuffer tables into dictionaries and back, as the schema directs.

Enumerations are names, and a union is a (table name, table) pair.
The flatbuffers library writes for us, but its Python reader checks no bounds, so reading is ours.
"""

import struct
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from delegant.model.enums import ENUMS, UNIONS
from delegant.model.schema import Field, fields

Table = dict[str, Any]
IDENTIFIER = b"TFL3"

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_short = struct.Struct("<H").unpack_from

# Vectors that may be long stay in the file, as NumPy views. Others become tuples.
_ARRAYS = frozenset({"data", "scale", "zero_point", "min", "max", "values"})

Read = Callable[["Decoder", Field, int], Any]


class _Layout(NamedTuple):
    """How to read the tables that share a vtable. One `unpack` gives every scalar, offset and union tag."""

    unpack: Callable[[memoryview, int], tuple[Any, ...]]
    names: tuple[str, ...]
    defaults: Table
    enums: list[Field]
    children: list[tuple[str, int, Read, Field]]
    unions: list[tuple[Field, int]]


class Decoder:
    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._layouts: dict[tuple[str, int], _Layout] = {}
        # Offsets may point at the same data many times over, so a small file could cost without bound.
        self._budget = 4 * len(content)

    def root(self) -> Table:
        try:
            return self._table("Model", _unsigned(self._content, 0)[0])
        except struct.error as error:
            raise ValueError("an offset points past the end of the file") from error

    def spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise ValueError("its tables overlap")

    def _table(self, table: str, at: int) -> Table:
        content = self._content
        key = (table, at - _signed(content, at)[0])
        if (layout := self._layouts.get(key)) is None:
            if key[1] < 0:
                raise ValueError("an offset points before the start of the file")
            size = min(_short(content, key[1])[0], 64)  # No table has that many fields yet.
            layout = self._layouts[key] = _layout(table, content[key[1] + 4 : key[1] + size].tobytes())
        unpack, names, defaults, enums, children, unions = layout
        self.spend(16)
        found = defaults.copy()
        found.update(zip(names, unpack(content, at), strict=False))
        for field in enums:
            found[field.name] = _member(field.type, found[field.name])
        for name, offset, read, field in children:
            found[name] = read(self, field, at + offset + found[name])
        for field, offset in unions:
            kinds, tag, place = UNIONS[field.type], found.pop(f"{field.name} tag", 0), found[field.name]
            is_known = 0 < tag < len(kinds)
            found[field.name] = (
                (kinds[tag], self._table(kinds[tag], at + offset + place)) if is_known else None
            )
        return found

    def _count(self, at: int, itemsize: int) -> int:
        count: int = _unsigned(self._content, at)[0]
        if at + 4 + count * itemsize > len(self._content):
            raise ValueError(f"a vector of {count} elements runs past the end of the file")
        return count

    def _child(self, field: Field, at: int) -> Table:
        return self._table(field.type, at)

    def _children(self, field: Field, at: int) -> list[Table]:
        offsets = struct.unpack_from(f"<{self._count(at, 4)}I", self._content, at + 4)
        return [self._table(field.type, at + 4 + 4 * i + offset) for i, offset in enumerate(offsets)]

    def _bytes(self, field: Field, at: int) -> bytes:
        self.spend(count := self._count(at, 1))
        return self._content[at + 4 : at + 4 + count].tobytes()

    def _string(self, field: Field, at: int) -> str:
        return self._bytes(field, at).decode("utf-8", "surrogateescape")

    def _array(self, field: Field, at: int) -> np.ndarray:
        dtype = _dtype(field.code)
        return np.frombuffer(self._content, dtype, self._count(at, dtype.itemsize), at + 4)

    def _tuple(self, field: Field, at: int) -> tuple[Any, ...]:
        self.spend(count := self._count(at, 1))
        numbers = struct.unpack_from(f"<{count}{field.code}", self._content, at + 4)
        return tuple(_member(field.type, number) for number in numbers) if field.type in ENUMS else numbers


@cache
def _dtype(code: str) -> np.dtype:
    return np.dtype("<" + code)


@lru_cache(1024)
def _layout(table: str, vtable: bytes) -> _Layout:
    offsets = [*struct.unpack_from(f"<{len(vtable) // 2}H", vtable), *[0] * 32]
    present = [(field, offsets[field.slot]) for field in fields(table) if offsets[field.slot]]
    scalars = [field for field, _ in present if field.code and not field.is_vector]
    unions = [(field, offset) for field, offset in present if field.type in UNIONS]
    places = [(offset, field.code if field in scalars else "I", field.name) for field, offset in present]
    places += [(offsets[f.slot - 1], "B", f"{f.name} tag") for f, _ in unions if offsets[f.slot - 1]]
    places.sort()
    pattern, end = "<", 0
    for offset, code, _ in places:
        if offset < end:
            raise ValueError(f"the fields of a {table} table overlap")
        pattern, end = f"{pattern}{offset - end}x{code}", offset + struct.calcsize("<" + code)
    return _Layout(
        struct.Struct(pattern).unpack_from,
        tuple(name for _, _, name in places),
        {field.name: field.default for field in fields(table)},
        [field for field in scalars if field.type in ENUMS],
        [(f.name, offset, _read(f), f) for f, offset in present if f not in scalars and f.type not in UNIONS],
        unions,
    )


def _read(field: Field) -> Read:
    if not field.is_vector:
        return Decoder._string if field.type == "string" else Decoder._child
    if not field.code:
        return Decoder._children
    if field.name in _ARRAYS:
        return Decoder._array
    return Decoder._bytes if field.type == "u8" else Decoder._tuple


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
