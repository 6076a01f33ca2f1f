"""Links object code into this process."""

import ctypes
import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

# Compiled code calls these. Looking them up here also finds them in a Python that was loaded privately.
_PYTHON_SYMBOLS = (
    "PyLong_AsVoidPtr", "PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals",
    "PyObject_CallNoArgs", "Py_IncRef",
)  # fmt: skip
_METH_NOARGS = 4
_numbers = itertools.count()


@cache
def initialize() -> None:
    """Raises ImportError or OSError where LLVM is missing, or may not map executable memory."""
    from llvmlite import binding

    binding.check_jit_execution()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()


@cache
def _linker() -> Any:
    from llvmlite import binding

    initialize()
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """One exported function. The code is unloaded when this object goes."""

    def __init__(self, code: bytes, symbol: str) -> None:
        from llvmlite import binding

        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
        for name in _PYTHON_SYMBOLS:
            builder.import_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        self._tracker = builder.link(_linker(), f"delegant{next(_numbers)}")
        self.address: int = self._tracker[symbol]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Holder(int):
    """An address that keeps alive whatever the code behind it uses."""

    kept: object


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def builtin_function(library: Library, frame: int, kept: object) -> Callable[[], None]:
    """The library's function as a built-in of CPython's, which costs a fifth of a ctypes call."""
    definition, holder = _MethodDefinition(b"invoke", library.address, _METH_NOARGS, None), _Holder(frame)
    holder.kept = definition, library, kept
    function: Callable[[], None] = _new_builtin(ctypes.addressof(definition), holder, None)
    return function
