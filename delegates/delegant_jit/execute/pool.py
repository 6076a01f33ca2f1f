"""The threads that help one interpreter's kernels."""

import ctypes
import os
import threading
import weakref

import numpy as np

from delegant import aligned_zeros
from delegant_jit.execute import frame
from delegant_jit.execute.cache import cache_key, cached
from delegant_jit.execute.loader import Library
from delegant_jit.targets import Target

_living: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    """Workers spend their whole lives in machine code, without the GIL. They stop when the pool goes."""

    def __init__(self, workers: int, target: Target) -> None:
        def compiled() -> bytes:
            from delegant_jit.emit.codegen import object_code, worker_text

            return object_code(worker_text(target), target)

        library = Library(cached(cache_key(f"workers {target}"), compiled), "work")
        self.words = aligned_zeros((frame.POOL_WORDS,), np.dtype(np.int64))
        self.words[[frame.READ_END, frame.WRITE_END]] = os.pipe()
        threads: list[threading.Thread] = []
        weakref.finalize(self, _stop, self.words, threads, library, os.getpid())
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address)
        for _ in range(workers):
            thread = threading.Thread(
                target=work, args=(self.words.ctypes.data,), name="delegant-jit", daemon=True
            )
            thread.start()
            threads.append(thread)
        _living.add(self)


def _stop(words: np.ndarray, threads: list[threading.Thread], library: Library, process: int) -> None:
    read_end, write_end = words[[frame.READ_END, frame.WRITE_END]].tolist()
    if os.getpid() == process:
        words[frame.STOP] = 1
        os.write(write_end, bytes(len(threads)))
        for thread in threads:
            thread.join()
    words[frame.SLEEPERS] = 0
    os.close(read_end)
    os.close(write_end)


def _forget_workers() -> None:
    """A forked child has none, and must not wake its parent's. It does all the work itself."""
    for pool in _living:
        pool.words[frame.SLEEPERS] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
