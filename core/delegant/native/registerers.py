"""Finds registerers that were built for TFLite, and confirms which resolver layout each one expects."""

import ctypes
import faulthandler
import os
import select
import signal
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from delegant.native.abi import CData, check_platform
from delegant.native.imports import open_registerer_library
from delegant.native.library import ONE_AT_A_TIME, find_function
from delegant.native.resolver import OFFSETS, Resolver
from delegant.plugins.errors import PluginError
from delegant.plugins.registry import Registry

Registerer = Callable[[Registry], object]

_REHEARSAL_SECONDS = 30
_confirmed: "weakref.WeakKeyDictionary[Registerer, int]" = weakref.WeakKeyDictionary()


def find_registerer(name: str) -> Registerer:
    """The C function that `Symbol` names among the global symbols, or that `lib.Symbol` names in lib.so."""
    check_platform()
    path, _, symbol = name.rpartition(".")
    if path and not (path.endswith(".so") or ".so." in os.path.basename(path)):
        path += ".so"
    library = open_registerer_library(path) if path else ctypes.CDLL(None)
    return _registerer(find_function(library, symbol, "void(*)(uintptr_t)"))


@cache
def _registerer(function: CData) -> Registerer:
    def registerer(registry: Registry) -> None:
        with ONE_AT_A_TIME:
            function(int(registry))

    return registerer


def resolver_address(registry: Registry) -> int:
    if registry.resolver is None:
        check_platform()
        if registry.registerer is None:
            raise ValueError("A registry stands for a C++ resolver only while its registerer runs.")
        registry.resolver = Resolver(_confirmed_offset(registry.registerer))
    return int(registry.resolver.address)


def _confirmed_offset(registerer: Registerer) -> int:
    """Nothing in a binary tells its layout, and a wrong one crashes, so a child process tries each."""
    with suppress(KeyError, TypeError):
        return _confirmed[registerer]
    for offset in OFFSETS:
        if _survives_rehearsal(registerer, offset):
            with suppress(TypeError):  # Not every callable can be a weak key.
                _confirmed[registerer] = offset
            return offset
    raise PluginError(
        "it crashes on, or does not fill, every layout of the C++ resolver that Delegant knows. Those are "
        "libstdc++'s, for AddCustom, AddBuiltin and AddAll. Give its Register_X functions to load_ops instead"
    )


def _survives_rehearsal(registerer: Registerer, offset: int) -> bool:
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()  # Python warns that other threads' locks may hang the child, hence the time limit.
    if not child:
        try:
            _rehearse(registerer, offset)
            os.write(writer, b"!")
        finally:
            os._exit(0)
    os.close(writer)
    try:
        (poll := select.poll()).register(reader, select.POLLIN)
        if not poll.poll(1000 * _REHEARSAL_SECONDS):
            raise PluginError(f"a trial run in a child process did not end in {_REHEARSAL_SECONDS} seconds")
        return bool(os.read(reader, 1))
    finally:
        os.close(reader)
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _rehearse(registerer: Registerer, offset: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    registry = Registry("rehearsal")
    registry.resolver = resolver = Resolver(offset)
    with suppress(Exception):  # It has nothing to do with the layout, and the real run will raise it too.
        registerer(registry)
    resolver.finish(registry)
