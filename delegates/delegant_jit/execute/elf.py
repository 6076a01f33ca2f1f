"""Lays out one of our own ELF objects as an image that runs at any page boundary.

LLVM can do this too, but merely loading it doubles the time and the memory of a warm start.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

MAGIC = b"\x7fELF"

_SYMBOLS, _RELOCATIONS, _ALLOCATED, _GLOBAL = 2, 4, 2, 1
# For each machine, a jump to the address in the 8 bytes that follow. A call cannot reach that far itself.
_FAR_JUMPS = {62: bytes.fromhex("ff2502000000cccc"), 183: bytes.fromhex("5000005800021fd6")}
_DISTANCES = (2, 4, 261)  # R_X86_64_PC32, R_X86_64_PLT32, R_AARCH64_PREL32
_BRANCHES = (282, 283)  # R_AARCH64_JUMP26, R_AARCH64_CALL26
_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
_WITHIN_PAGE = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}  # R_AARCH64_*_LO12_NC, and their units.


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int
    info: int
    alignment: int


def _field(kind: int, target: int, place: int) -> int:
    """The bits that the 32-bit word at `place` needs to refer to `target`."""
    if kind in _DISTANCES:
        return (target - place) % 2**32
    if kind in _BRANCHES:
        return (target - place >> 2) % 2**26
    if kind == _PAGE:
        pages = ((target >> 12) - (place >> 12)) % 2**21
        return (pages & 3) << 29 | pages >> 2 << 5
    if kind in _WITHIN_PAGE:
        return target % 4096 // _WITHIN_PAGE[kind] << 10
    raise ValueError(f"the object code has a relocation of unknown type {kind}")


def linked(code: bytes, address_of: Callable[[str], int]) -> tuple[bytearray, dict[str, int]]:
    """The image, and where in it each exported function is. `address_of` finds the imported ones."""
    machine, first, count = struct.unpack_from("<18xH20xQ12xH", code)
    sections = list(
        map(_Section._make, struct.iter_unpack("<4xIQ8xQQIIQ8x", code[first : first + 64 * count]))
    )
    image, bases = bytearray(), {}

    def content(section: _Section) -> bytes:
        return code[section.start : section.start + section.size]

    def append(piece: bytes, alignment: int) -> int:
        image.extend(bytes(-len(image) % alignment) + piece)
        return len(image) - len(piece)

    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            bases[number] = append(content(section), max(section.alignment, 1))
    table = next(section for section in sections if section.kind == _SYMBOLS)
    names, places, exports = content(sections[table.link]), [], {}
    for start, info, home, value in struct.iter_unpack("<IBxHQ8x", content(table)):
        places.append(bases.get(home, 0) + value)
        if info >> 4 == _GLOBAL:
            name = names[start : names.index(0, start)].decode()
            if home:
                exports[name] = places[-1]
            else:
                places[-1] = append(_FAR_JUMPS[machine] + struct.pack("<Q", address_of(name)), 16)
    for section in sections:
        if section.kind == _RELOCATIONS and section.info in bases:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content(section)):
                place = bases[section.info] + offset
                (word,) = struct.unpack_from("<I", image, place)
                struct.pack_into("<I", image, place, word | _field(kind, places[symbol] + addend, place))
    return image, exports
