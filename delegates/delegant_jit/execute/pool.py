"""The threads that help one interpreter's kernels."""

import ctypes
import os
import threading
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from delegant import aligned_zeros
from delegant_jit.execute import frame
from delegant_jit.execute.cache import cache_key, cached
from delegant_jit.execute.loader import Library
from delegant_jit.targets import Target


def _python_function(name: str, returned: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returned, *arguments)((name, ctypes.pythonapi))


# CPython's own locks are the same on every system, and machine code can use them without the GIL.
_new_lock = _python_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = _python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_free_lock = _python_function("PyThread_free_lock", None, ctypes.c_void_p)
_DeskFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _library(target: Target) -> Library:
    def compiled() -> bytes:
        from delegant_jit.emit.llvm import object_code
        from delegant_jit.emit.workers import worker_module

        return object_code(worker_module(target), target)

    return Library(cached(cache_key(f"workers {target}"), compiled), "work", "stop")


class _Worker(threading.Thread):
    """Spends its whole life in machine code, without the GIL."""

    def __init__(self, desk: np.ndarray, library: Library) -> None:
        super().__init__(name="delegant-jit", daemon=True)
        self._desk, self._addresses = desk, library.addresses
        desk[frame.LOCK] = lock = _new_lock()
        _acquire_lock(lock, True)

    def run(self) -> None:
        _DeskFunction(self._addresses["work"])(self._desk.ctypes.data)

    def dismiss(self) -> None:
        _DeskFunction(self._addresses["stop"])(self._desk.ctypes.data)
        if self.is_alive() and self is not threading.current_thread():
            self.join()
        _free_lock(int(self._desk[frame.LOCK]))


def _dismiss(workers: list[_Worker]) -> None:
    while workers:
        workers.pop().dismiss()


class Pool:
    """Compiled code calls `start` when it first has work to share. The workers stop when the pool goes."""

    def __init__(self, threads: int, target: Target) -> None:
        self.desks = aligned_zeros((threads, frame.DESK_WORDS), np.dtype(np.uint64))
        self._library = _library(target)
        self._workers: list[_Worker] = []
        weakref.finalize(self, _dismiss, self._workers)
        _living.add(self)

    def start(self) -> None:
        self.desks[0, frame.HAS_STARTED] = True
        with suppress(RuntimeError):  # Where the system has no more threads, the caller does their part.
            for desk in self.desks[1:]:
                self._workers.append(worker := _Worker(desk, self._library))
                worker.start()

    def forget_workers(self) -> None:
        self._workers.clear()
        self.desks[...] = 0


_living: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def _after_fork() -> None:
    """A child has none of its parent's threads. It starts its own if it comes to need them."""
    for pool in _living:
        pool.forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
