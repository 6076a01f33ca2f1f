"""The header's declarations as cffi sees them, and C memory that either side may free."""

import io
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cffi import FFI, recompiler

from delegant.model.enums import ENUMS

CData = Any

_LIBC = """
    void* calloc(size_t, size_t); void* realloc(void*, size_t); void free(void*);
    int asprintf(char**, const char*, ...);
    typedef struct { const char* file; uintptr_t base; const char* symbol; void* address; } Dl_info;
    int dladdr(void*, Dl_info*);
"""


def c_include_dir() -> str:
    """The folder that holds `delegant_tflite.h`, for a C compiler's -I option."""
    return os.fspath(Path(__file__).with_name("include"))


def _read_header() -> Any:
    header = Path(c_include_dir(), "delegant_tflite.h").read_text("utf-8")
    declarations = header[header.index("/* cffi reads from here") : header.index("/* cffi reads up to here")]
    parser = FFI()
    parser.cdef(declarations + _LIBC)
    # The parser would spend 10 ms on each type name that we later mention. Its output needs microseconds.
    recompiler.make_py_source(parser, "declarations", source := io.StringIO())
    exec(source.getvalue(), module := dict[str, Any]())
    return module["ffi"]


ffi = _read_header()
c: Any = ffi.dlopen(None if os.name == "posix" else "ucrtbase")  # libc, and the header's constants.

_TYPES_BY_NAME = {name[len("kTfLite") :].upper(): n for name, n in ffi.typeof("TfLiteType").relements.items()}
TYPE_CODES: dict[str, int] = {name: _TYPES_BY_NAME[name.replace("_", "")] for name in ENUMS["TensorType"]}


def check_platform() -> None:
    """Struct layouts and calling conventions are confirmed for these two alone."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        raise ValueError(
            "plugins in shared libraries need 64-bit Linux on x86-64 or AArch64, and this is "
            f"{sys.maxsize.bit_length() + 1}-bit {sys.platform} on {platform.machine()}"
        )


def address(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def text(pointer: CData) -> str:
    return str(ffi.string(pointer).decode(errors="replace")) if pointer else ""


def allocate(struct: str, extra_bytes: int = 0) -> CData:
    """A zeroed struct from libc's heap, which is where plugins expect what they free to have come from."""
    if not (memory := c.calloc(1, ffi.sizeof(struct) + extra_bytes)):
        raise MemoryError(f"no memory for a {struct}")
    return ffi.cast(f"{struct}*", memory)


def new_array(values: Iterable[float], struct: str = "TfLiteIntArray") -> CData:
    items = list(values)
    array = allocate(struct, 4 * len(items))
    array.size, array.data[0 : len(items)] = len(items), items
    return array


def ints(array: CData) -> tuple[int, ...]:
    return tuple(ffi.unpack(array.data, array.size)) if array else ()
