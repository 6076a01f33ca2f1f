"""Memory in which a stray access by compiled code cannot go unseen."""

import ctypes
import math
import mmap
import weakref

import numpy as np

_POISON = 0xFF  # NaN as a float, so a value that depends on it shows.
_PROMISED = 64  # The readable bytes that follow each array.
_GUARD = 16 * mmap.PAGESIZE
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Guards:
    """Stands in for `aligned_zeros`. A page cannot touch both ends of an array, so `side` says which."""

    def __init__(self, plain):
        self._plain, self.side, self.count = plain, "end", 0
        self._living = weakref.WeakKeyDictionary()

    def __call__(self, shape, dtype):
        if dtype.hasobject:
            return self._plain(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        room = -(-(size + _PROMISED) // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, room + 2 * _GUARD, mmap.MAP_PRIVATE)
        memory = np.frombuffer(mapping, np.uint8)
        for guard in (0, _GUARD + room):
            assert _protect(memory.ctypes.data + guard, _GUARD, 0) == 0
        start = _GUARD + ((room - size - _PROMISED) // 64 * 64 if self.side == "end" else 0)
        self._living[mapping] = slice(_GUARD, start), slice(start + size, _GUARD + room)
        for slack in self._living[mapping]:
            memory[slack] = _POISON
        self.count += 1
        return memory[start : start + size].view(dtype).reshape(shape)

    def check(self):
        for mapping, slacks in list(self._living.items()):
            for slack in slacks:
                assert not mapping[slack].strip(bytes([_POISON])), "something wrote outside its array"

    def install(self, patch, modules):
        for module in modules:
            if vars(module).get("aligned_zeros") is self._plain:
                patch.setattr(module, "aligned_zeros", self)
