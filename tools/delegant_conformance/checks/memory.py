"""Whether what the process holds levels off."""

import ctypes
import gc
import os
import sys
import threading
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from delegant_conformance.case import Case
from delegant_conformance.trial import Fault, Trial

# A cache fills for a while and a leak never stops, so only growth in every window counts.
_WINDOWS, _INVOKES, _CYCLES = 8, 100, 8
_NOISE = {"bytes of Python objects": 2048, "bytes on the C heap": 8192, "resident bytes": 32768}


class _HeapInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def _gauges() -> dict[str, int]:
    # Python's cache of attribute names fills so slowly that it would look like a leak.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    found = {
        "bytes of Python objects": tracemalloc.get_traced_memory()[0],
        "threads": threading.active_count(),
    }
    if (status := Path("/proc/self/statm")).exists():
        found["resident bytes"] = int(status.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        found["threads"] = len(os.listdir("/proc/self/task"))
    if os.path.isdir("/dev/fd"):
        found["open files"] = len(os.listdir("/dev/fd"))
    if os.name == "posix" and (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        mallinfo.restype = _HeapInfo
        fields = mallinfo().fields
        found["bytes on the C heap"] = fields[4] + fields[7]  # Mapped blocks, and those in use in the heap.
    return found


def _require_level(step: Callable[[], object], count: int, what: str) -> None:
    step()
    before = _gauges()
    growing = dict.fromkeys(before, 0)
    for _ in range(_WINDOWS):
        for _ in range(count):
            step()
        after = _gauges()
        growing = {
            name: gain for name in growing if (gain := after[name] - before[name]) > _NOISE.get(name, 0)
        }
        if not growing:
            return
        before = after
    gains = ", ".join(f"{gain / count:,.1f} {name}" for name, gain in growing.items())
    raise Fault(f"After {_WINDOWS * count} rounds, each {what} still adds {gains}.")


def growth(trial: Trial, case: Case) -> None:
    inputs = case.rounds[0]
    trial.alone(case, [inputs])  # Imports and other things done once are slow to trace.
    gc.collect()
    gc.freeze()
    tracemalloc.start()
    try:
        interpreter = trial.open(case)
        _require_level(lambda: trial.invoke(interpreter, inputs), _INVOKES, "invoke")
        trial.close(interpreter)
        _require_level(lambda: trial.alone(case, [inputs]), _CYCLES, "load, invoke and close")
    finally:
        tracemalloc.stop()
        gc.unfreeze()
