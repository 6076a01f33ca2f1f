"""A compiled partition."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np

from delegant import Partition, aligned_zeros
from delegant_jit.execute import frame
from delegant_jit.execute.cache import cache_key, cached
from delegant_jit.execute.loader import Library, builtin_function
from delegant_jit.execute.pool import Pool
from delegant_jit.layout.memory import packed_constants, place_constants
from delegant_jit.lower import Lowered, lower
from delegant_jit.targets import Target


class _Compiled:
    """The code and packed constants of a program. Interpreters of one model share them."""

    def __init__(self, lowered: Lowered, key: str, threads: int) -> None:
        program = lowered.program
        places, size = place_constants(program.items)

        def compiled() -> bytes:
            from delegant_jit.emit.codegen import object_code, program_text

            externals = [buffer for buffer in program.buffers if buffer.kind == "external"]
            text, scratch = program_text(lowered, places | {b: i for i, b in enumerate(externals)}, threads)
            return scratch.to_bytes(8) + bytes(["@share" in text]) + object_code(text, program.target)

        payload = cached(key, compiled)
        self.scratch_bytes, self.uses_threads = int.from_bytes(payload[:8]), bool(payload[8])
        self.library = Library(payload[9:], "invoke")
        self.constants = packed_constants(places, size)
        self._sources = lowered.sources  # So that their ids, by which this is found, stay theirs.


_shared: "weakref.WeakValueDictionary[object, _Compiled]" = weakref.WeakValueDictionary()


class CompiledKernel:
    def __init__(self, partition: Partition, target: Target, threads: int) -> None:
        lowered, host = lower(partition, target), partition.host
        buffers = lowered.program.buffers
        key = cache_key(repr((target, threads, lowered.program.items, [(b.size, b.halo) for b in buffers])))
        identity = (
            key,
            id(host.model),
            partition.graph.index,
            partition.nodes[0].index,
            tuple(map(id, lowered.sources)),
        )
        self._compiled = _shared.get(identity) or _Compiled(lowered, key, threads)
        self._compiled.model = host.model
        _shared[identity] = self._compiled
        self._pool = None
        if self._compiled.uses_threads:
            self._pool = host.resources[Pool] = host.resources.get(Pool) or Pool(threads - 1, target)
        slots = {buffer: slot for slot, buffer in enumerate(b for b in buffers if b.kind == "external")}
        self._argument_slots = [slots[view.buffer] for view in lowered.arguments]
        self._externals = {slots[lowered.status.buffer]: np.zeros(16, np.int32)}
        for handle, (like, view) in lowered.variables.items():
            self._externals[slots[view.buffer]] = host.variable(handle).pin(like.shape, like.dtype)
        self._problems = lowered.problems

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
        compiled, problems, status = self._compiled, self._problems, self._externals[0]
        arrays = self._externals | dict(zip(self._argument_slots, (*inputs, *outputs), strict=True))
        scratch = aligned_zeros((compiled.scratch_bytes,), np.dtype(np.uint8))

        def on_failure() -> None:
            raise ValueError(problems[status[0] - 1])

        words = np.zeros(frame.EXTERNALS + len(arrays), np.uint64)
        words[frame.SCRATCH], words[frame.CONSTANTS] = scratch.ctypes.data, compiled.constants.ctypes.data
        words[frame.POOL] = self._pool.words.ctypes.data if self._pool else 0
        words[frame.NONE], words[frame.ON_FAILURE] = id(None), id(on_failure)
        words[frame.EXTERNALS :] = [arrays[slot].ctypes.data for slot in range(len(arrays))]
        return builtin_function(
            compiled.library, words.ctypes.data, (words, arrays, scratch, compiled, self._pool, on_failure)
        )
