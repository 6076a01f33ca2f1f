"""A stand-in for the C++ MutableOpResolver that a registerer built for TFLite fills.

The registerer's own copy of AddCustom inserts into two libstdc++ hash maps, one of builtins and then one of
custom ops. We lay out two empty ones in zeroed memory, and afterwards walk their nodes.
"""

import struct
import weakref
from collections.abc import Iterator

from delegant.model.schema import BUILTIN_OPS
from delegant.native.abi import CData, address, c, ffi, text
from delegant.native.kernel import Functions
from delegant.native.operators import register
from delegant.plugins.errors import PluginError
from delegant.plugins.registry import Registry

# Where the first map may start: at 80 from TensorFlow 2.14 on, at 16 in 2.7, and elsewhere in between.
OFFSETS = (80, *range(16, 80, 8), 88, 96)

# Buckets, their count, the first node, the node count, the load factor, the next resize, a single bucket.
_MAP = struct.Struct("PNPNfNP")
_SIZE = 1024
_CUSTOM = BUILTIN_OPS.index("CUSTOM")

living: "weakref.WeakValueDictionary[int, Resolver]" = weakref.WeakValueDictionary()


class Resolver:
    def __init__(self, offset: int) -> None:
        self._memory = ffi.new("char[]", _SIZE)
        self._maps = (offset, offset + _MAP.size)
        self._added: dict[tuple[str, int], Functions] = {}
        self.address = address(self._memory)
        for start in self._maps:
            _MAP.pack_into(ffi.buffer(self._memory), start, self._single_bucket(start), 1, 0, 0, 1.0, 0, 0)
        living[self.address] = self

    def _single_bucket(self, start: int) -> int:
        return self.address + start + _MAP.size - 8

    def add(self, op: str, registration: CData, version: int) -> None:
        self._added[op, version] = Functions(registration)

    def finish(self, registry: Registry) -> None:
        """Moves what the registerer added into the registry."""
        content = bytes(ffi.buffer(self._memory))
        before, after = content[: self._maps[0]], content[self._maps[1] + _MAP.size :]
        if sum(before) > 1 or any(after):  # One flag says that something was added.
            raise PluginError("it wrote outside the resolver's two maps")
        for start, take in zip(self._maps, (self._take_builtin, self._take_custom), strict=True):
            for node in self._drain(content, start):
                take(node)
        for (op, version), functions in self._added.items():
            register(registry, op, functions, version, override=True)  # As in TFLite, the last one wins.

    def _drain(self, content: bytes, start: int) -> Iterator[CData]:
        buckets, _, first, count, load_factor, _, _ = _MAP.unpack_from(content, start)
        if load_factor != 1.0 or bool(first) != bool(count):
            raise PluginError("it damaged one of the resolver's maps")
        node = ffi.cast("char**", first)
        for _ in range(count):
            yield node
            node, visited = ffi.cast("char**", node[0]), node
            c.free(visited)
        if buckets != self._single_bucket(start):
            c.free(ffi.cast("void*", buckets))

    def _take_builtin(self, node: CData) -> None:
        (code, version), registration = (
            ffi.cast("int*", node + 1)[0:2],
            ffi.cast("TfLiteRegistration*", node + 2),
        )
        if (code, version) != (registration.builtin_code, registration.version):
            raise PluginError("a builtin's key and registration disagree")
        if code < len(BUILTIN_OPS):
            self.add(BUILTIN_OPS[code], registration, version)

    def _take_custom(self, node: CData) -> None:
        # The key is a string and a version. libstdc++ has two strings: one pointer to the text, which has
        # 24 bytes before it in its block, and four words, of which the last two hold a short text.
        name = node[1]
        for words, block in ((1, name - 24), (4, ffi.NULL if name == node + 3 else name)):
            version = ffi.cast("int*", node + 1 + words)[0]
            registration = ffi.cast("TfLiteRegistration*", node + 2 + words)
            if (registration.builtin_code, registration.version) == (_CUSTOM, version):
                self.add(text(name), registration, version)
                c.free(block)
                return
        raise PluginError("a custom op's key and registration disagree")
