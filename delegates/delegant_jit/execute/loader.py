"""Links object code into this process."""

import ctypes
import mmap
import os
import struct
from collections.abc import Callable, Mapping

from delegant_jit.execute import elf

_METH_NOARGS = 4


def _address_of(name: str) -> int:
    """Of a function of CPython's or of the C library's."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _executable(image: bytes | bytearray) -> tuple[mmap.mmap, int]:
    """Memory that holds the image and is never writable again, and its address."""
    memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    memory.write(image)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, use_errno=True)
    if protect(_address_of("mprotect"))(address, len(image), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(f"the system refuses executable memory ({os.strerror(ctypes.get_errno())})")
    return memory, address


def check_system() -> None:
    """Raises ImportError or OSError where LLVM is missing, or where no generated code may run."""
    import llvmlite  # noqa: F401  Its binding, which is slow to load, waits until something is compiled.

    if os.name == "posix":
        _executable(b"\0")


class Library:
    """The addresses of some exported functions. The code is unloaded when this object goes."""

    addresses: Mapping[str, int]

    def __init__(self, code: bytes, *exports: str) -> None:
        if code.startswith(elf.MAGIC):
            image, offsets = elf.linked(code, _address_of)
            self._memory, base = _executable(image)
            self.addresses = {name: base + offsets[name] for name in exports}
        else:
            self._link_with_llvm(code, exports)

    def _link_with_llvm(self, code: bytes, exports: tuple[str, ...]) -> None:
        from delegant_jit.emit.llvm import binding

        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        # A linker of its own, since a shared one keeps 10 KiB of every library that it has seen.
        linker = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        tracker = builder.link(linker, "delegant")
        tracker.linker, self._tracker = linker, tracker
        self.addresses = {name: tracker[name] for name in exports}


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_NAME = ctypes.create_string_buffer(b"invoke")


def builtin_function(address: int, frame: int, kept: object) -> Callable[[], None]:
    """A compiled entry as a built-in of CPython's, which costs a fifth of a ctypes call. It keeps `kept`."""
    definition = struct.pack("PPiP", ctypes.addressof(_NAME), address, _METH_NOARGS, 0)
    # CPython reads the definition until the function is gone, and its collector empties no tuple early.
    function: Callable[[], None] = _new_builtin(definition, (frame, definition, kept), None)
    return function
