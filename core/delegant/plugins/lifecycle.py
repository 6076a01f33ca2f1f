"""Counts what is created and destroyed, and tells observers."""

import os
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from delegant.plugins.errors import describe, failure
from delegant.plugins.hooks import new_manager

Change = Literal["created", "destroyed", "kernels_created", "kernels_destroyed"]


class Event(NamedTuple):
    name: str  # A plugin's name, or "interpreter".
    change: Change


class Counts(NamedTuple):
    created: int = 0
    destroyed: int = 0
    kernels_created: int = 0
    kernels_destroyed: int = 0


_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
_lock = threading.RLock()  # Reentrant, since the collector may run a finalizer while we hold it.
observers = new_manager()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def counters() -> dict[str, Counts]:
    """A snapshot of this process's counts by plugin name. A name never seen reads as all zeros."""
    with _lock:
        return defaultdict(Counts, {name: Counts(**counts) for name, counts in _counts.copy().items()})


def record(name: str, change: Change) -> None:
    event = Event(name, change)
    with _lock:
        _counts[name][change] += 1
    for observer in observers.hook.delegant_event.get_hookimpls():
        with reported(observer.plugin_name, "observe an event"):
            observer.function(*(event for _ in observer.argnames))


@contextmanager
def observing(observer: object) -> Iterator[None]:
    """Within the block, `observer`'s `delegant_event` hook sees each lifecycle event."""
    observers.register(observer)
    try:
        yield
    finally:
        observers.unregister(observer)


@contextmanager
def reported(name: str, phase: str) -> Iterator[None]:
    """Turns a failure into a warning, where raising would leave other resources unreleased."""
    try:
        yield
    except Exception as error:
        try:
            warnings.warn(f"{name!r} failed to {phase}: {describe(error)}", RuntimeWarning, stacklevel=1)
        except RuntimeWarning as warning:  # Warnings are errors in this process.
            warnings.showwarning(warning, RuntimeWarning, __file__, 0)


class OwnedKernel:
    """The host's hold on a kernel: counted on adoption and closed once."""

    def __init__(self, owner: str, kernel: Callable[..., Any]) -> None:
        self.owner, self.kernel, self._process = owner, kernel, os.getpid()
        self._open = True
        record(owner, "kernels_created")

    def reset(self) -> None:
        try:
            if hasattr(self.kernel, "reset"):
                self.kernel.reset()
        except Exception as error:
            raise failure(self.owner, "reset", "a kernel", error) from error

    def close(self) -> None:
        if not self._open:
            return
        self._open, kernel = False, self.kernel
        del self.kernel
        try:
            # A forked child shares devices and files with its parent, who still needs them.
            if hasattr(kernel, "close") and os.getpid() == self._process:
                with reported(self.owner, "close a kernel"):
                    kernel.close()
        finally:
            record(self.owner, "kernels_destroyed")
