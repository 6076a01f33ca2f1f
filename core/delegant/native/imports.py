"""Loads a registerer's library that leaves the resolver's methods for the host to define.

We write a library with no code, whose symbols are the addresses of Python callbacks and which depends on
the real one. Loading the two together binds the imports, and nothing else in the process sees our symbols.
"""

import ctypes
import os
import platform
import struct
import tempfile
from collections.abc import Callable, Mapping
from functools import cache

from delegant.model.schema import BUILTIN_OPS
from delegant.native import resolver
from delegant.native.abi import CData, address, ffi, text
from delegant.native.library import LibraryError, open_library

_CLASS = "_ZN6tflite17MutableOpResolver"
_MACHINES = {"x86_64": 62, "aarch64": 183}
_HEADER, _SEGMENT, _SYMBOL = map(struct.Struct, ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ"))
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 1, 4, 5, 6, 10, 11
_SHARED_OBJECT, _READ_WRITE, _GLOBAL_FUNCTION, _ABSOLUTE = 3, 6, 0x12, 0xFFF1


def open_registerer_library(path: str) -> ctypes.CDLL:
    try:
        return open_library(path)
    except LibraryError as error:
        # Only glibc takes an absolute symbol's value as it stands.
        if f"undefined symbol: {_CLASS}" not in str(error) or platform.libc_ver()[0] != "glibc":
            raise
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(_elf({name: address(method) for name, method in _methods().items()}, path))
        file.flush()
        try:
            ctypes.CDLL(file.name)
        except OSError as error:
            raise LibraryError(f"Loading library '{path}' failed with error '{error}'.") from None
    return open_library(path)


@cache
def _methods() -> dict[str, CData]:
    def adder(op_name: Callable[[CData], str]) -> Callable[..., None]:
        def add(this: int, op: CData, registration: CData, *versions: int) -> None:
            for version in range(versions[0], versions[-1] + 1) if registration else ():
                resolver.living[this].add(op_name(op), registration, version)

        return add

    kinds = (
        ("9AddCustomEPKc", "const char*", adder(text)),
        ("10AddBuiltinENS_15BuiltinOperatorE", "int", adder(BUILTIN_OPS.__getitem__)),
    )
    return {
        f"{_CLASS}{method}PK18TfLiteRegistration{'i' * count}": ffi.callback(
            f"void(*)(uintptr_t, {key}, TfLiteRegistration*{', int' * count})", add
        )
        for method, key, add in kinds
        for count in (1, 2)  # One version, or a range of them.
    }


def _elf(symbols: Mapping[str, int], needed: str) -> bytes:
    strings, table = b"\0" + os.fsencode(needed) + b"\0", bytes(_SYMBOL.size)
    for name, value in symbols.items():
        table += _SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, _ABSOLUTE, value, 0)
        strings += name.encode() + b"\0"
    count = len(symbols)
    # One hash bucket, whose chain runs from the last symbol down to the first.
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))

    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 7 * 16
    table_at = dynamic_at + dynamic_size
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    size = strings_at + len(strings)
    dynamic = struct.pack(
        "<14Q", _DT_NEEDED, 1, _DT_HASH, hashes_at, _DT_STRTAB, strings_at, _DT_SYMTAB, table_at,
        _DT_STRSZ, len(strings), _DT_SYMENT, _SYMBOL.size, 0, 0,
    )  # fmt: skip
    header = _HEADER.pack(
        b"\x7fELF\x02\x01\x01", _SHARED_OBJECT, _MACHINES[platform.machine()], 1, 0, _HEADER.size, 0, 0,
        _HEADER.size, _SEGMENT.size, 3, 0, 0, 0,
    )  # fmt: skip
    segments = (
        (_PT_LOAD, 0, size, 1 << 16),
        (_PT_DYNAMIC, dynamic_at, dynamic_size, 8),
        (_PT_GNU_STACK, 0, 0, 16),
    )
    program = b"".join(
        _SEGMENT.pack(kind, _READ_WRITE, at, at, at, n, n, align) for kind, at, n, align in segments
    )
    return header + program + dynamic + table + hashes + strings
