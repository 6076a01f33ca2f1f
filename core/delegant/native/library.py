"""Opens shared libraries. None is ever unloaded, since its threads and exit handlers may outlive its use."""

import ctypes
import os
import re
import threading
from pathlib import Path

from delegant.native.abi import CData, check_platform, ffi

OPAQUE = "Opaque and stable delegates and TfLiteOperator custom ops are not supported"

# LiteRT holds the GIL for every call into a plugin but invoke, so plugins count on running those one by one.
ONE_AT_A_TIME = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=ONE_AT_A_TIME.acquire,
        after_in_parent=ONE_AT_A_TIME.release,
        after_in_child=ONE_AT_A_TIME.release,
    )


class LibraryError(ValueError, OSError):
    """A library cannot be opened. Programs written for LiteRT catch this as either of its bases."""


class SymbolError(ValueError, AttributeError):
    """A library lacks a symbol. Programs written for LiteRT catch this as either of its bases."""


def plugin_name(path: str) -> str:
    """The file's stem, taking a version such as .so.1.0 as part of the suffix."""
    return Path(re.sub(r"(?<=\.so)(\.\d+)+$", "", path)).stem


def open_library(path: str) -> ctypes.CDLL:
    """ctypes does the opening, since it passes on the loader's own text and is what `_library` must be."""
    check_platform()
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        message = f"Loading library '{path}' failed with error '{error}'."
    if re.search("undefined symbol: TfLite(Opaque|Operator|RegistrationExternal)", message):
        message += f" It is built on the opaque API. {OPAQUE}."
    elif os.sep not in path and os.path.isfile(path):
        message += f" For the file in the current folder, write './{path}'."
    raise LibraryError(message)


def find_function(library: ctypes.CDLL, symbol: str, signature: str) -> CData:
    try:
        return ffi.cast(signature, ctypes.cast(library[symbol], ctypes.c_void_p).value)
    except AttributeError as error:
        raise SymbolError(f"Looking up symbol '{symbol}' failed with error '{error}'.") from None
