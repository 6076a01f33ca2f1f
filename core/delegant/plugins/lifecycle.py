"""Counts what is created and destroyed, and tells observers."""

import os
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from delegant.plugins.errors import describe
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


_counts: Counter[Event] = Counter()
_lock = threading.RLock()  # Reentrant, since the collector may run a finalizer while we hold it.
observers = new_manager()


def counters() -> dict[str, Counts]:
    """A snapshot of this process's counts by plugin name. A name never seen reads as all zeros."""
    with _lock:
        counts = _counts.copy()
    names = {event.name for event in counts}
    return defaultdict(
        Counts, {name: Counts(*(counts[Event(name, c)] for c in Counts._fields)) for name in names}
    )  # type: ignore[arg-type]


def record(name: str, change: Change) -> None:
    event = Event(name, change)
    with _lock:
        _counts[event] += 1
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
        warnings.warn(f"{name!r} failed to {phase}: {describe(error)}", RuntimeWarning, stacklevel=1)


class OwnedKernel:
    """The host's hold on a kernel: counted on adoption and closed once."""

    def __init__(self, owner: str, kernel: Callable[..., Any]) -> None:
        self.owner, self.kernel, self._process = owner, kernel, os.getpid()
        self._open = True
        record(owner, "kernels_created")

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
