"""A compiled partition."""

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from delegant import Partition, aligned_zeros
from delegant_jit.execute import frame
from delegant_jit.execute.cache import cache_key, cached
from delegant_jit.execute.loader import Library, builtin_function
from delegant_jit.ir.views import Buffer
from delegant_jit.layout.memory import packed_constants, place_constants
from delegant_jit.lower import Lowered, lower
from delegant_jit.targets import Target

_HEADER = struct.Struct("<Q?")  # Before the object code: the scratch memory's size, and if it uses threads.
_LARGE_CONSTANTS = 16 << 20  # Packing them sets the peak of memory, to which LLVM should not add.


class Executable:
    """The code and packed constants of a program. Interpreters of one model share them."""

    def __init__(self, lowered: Lowered, slots: Mapping[Buffer, int], key: str, threads: int) -> None:
        places, size = place_constants(lowered.program.items)

        def compiled() -> bytes:
            from delegant_jit.emit.codegen import listing
            from delegant_jit.emit.llvm import object_code, shed_pages

            text, *header = listing(lowered, {**places, **slots}, threads)
            code = object_code(text, lowered.program.target)
            if size > _LARGE_CONSTANTS:
                shed_pages()
            return _HEADER.pack(*header) + code

        payload = cached(key, compiled)
        self.scratch_bytes, self.uses_threads = _HEADER.unpack_from(payload)
        self.code, self.constants = payload[_HEADER.size :], packed_constants(places, size)
        self._library: Library | None = None
        self._origin = lowered.host.model, lowered.sources  # So that their ids stay theirs; see `_identity`.

    def load(self) -> Library:
        self._library = library = self._library or Library(self.code, "invoke")
        return library


_shared: "weakref.WeakValueDictionary[object, Executable]" = weakref.WeakValueDictionary()


def _identity(partition: Partition, lowered: Lowered) -> object:
    """What decides the values of the constants, of which the cache's key knows nothing."""
    nodes, shapes = tuple(node.index for node in partition.nodes), tuple(t.shape for t in partition.inputs)
    return id(partition.host.model), partition.graph.index, nodes, shapes, tuple(map(id, lowered.sources))


class CompiledKernel:
    def __init__(self, partition: Partition, target: Target, threads: int) -> None:
        lowered, host = lower(partition, target), partition.host
        buffers = lowered.program.buffers
        slots = {buffer: slot for slot, buffer in enumerate(b for b in buffers if b.kind == "external")}
        key = cache_key(
            repr((target, threads, lowered.program.items, [(b, b.size, b.halo) for b in buffers]))
        )
        identity = key, _identity(partition, lowered)
        self.executable = _shared[identity] = _shared.get(identity) or Executable(
            lowered, slots, key, threads
        )
        self._pool = None
        if self.executable.uses_threads:
            from delegant_jit.execute.pool import Pool

            pool = host.resources.get((Pool, threads)) or Pool(threads, target)
            self._pool = host.resources[Pool, threads] = pool
        self._argument_words = [frame.EXTERNALS + slots[view.buffer] for view in lowered.arguments]
        self._status, self._problems = aligned_zeros((1,), np.dtype(np.int32)), lowered.problems
        self._memory = {frame.EXTERNALS + slots[lowered.status.buffer]: self._status}
        self._memory |= {frame.EXTERNALS + slots[b]: array for b, array in lowered.program.borrowed.items()}
        for handle, (like, view) in lowered.variables.items():
            storage = host.variable(handle).pin(like.shape, like.dtype)
            self._memory[frame.EXTERNALS + slots[view.buffer]] = storage

    def memory(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """All that the code reads and writes, by the word of the frame that points to it."""
        arrays = self._memory | dict(zip(self._argument_words, (*inputs, *outputs), strict=True))
        arrays[frame.SCRATCH] = aligned_zeros((self.executable.scratch_bytes,), np.dtype(np.uint8))
        arrays[frame.CONSTANTS] = self.executable.constants
        return arrays | ({frame.POOL: self._pool.desks} if self._pool else {})

    def raise_problem(self) -> None:
        raise ValueError(self._problems[self._status[0] - 1])

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
        arrays, start_workers = self.memory(inputs, outputs), self._pool and self._pool.start
        objects = {frame.NONE: None, frame.ON_FAILURE: self.raise_problem, frame.START_WORKERS: start_workers}
        words = np.zeros(max(arrays) + 1, np.uint64)
        words[list(arrays)] = [array.ctypes.data for array in arrays.values()]
        words[list(objects)] = list(map(id, objects.values()))
        library = self.executable.load()
        kept = words, arrays, objects, library
        return builtin_function(library.addresses["invoke"], words.ctypes.data, kept)
