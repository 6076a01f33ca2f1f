"""The delegate that a shared library creates."""

import os
from collections.abc import Mapping
from typing import Any

from delegant.model.graph import Node
from delegant.model.types import Shape
from delegant.native.abi import CData, c, ffi, text
from delegant.native.delegation import Delegation, PartitionKernel
from delegant.native.kernel import FORKED
from delegant.native.library import (
    ONE_AT_A_TIME,
    OPAQUE,
    LibraryError,
    SymbolError,
    find_function,
    open_library,
    plugin_name,
)
from delegant.plugins.delegate import Accept, Decline, Delegate, Offer, Verdict
from delegant.plugins.errors import PluginError

_CREATE, _DESTROY = "tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"
_CREATE_TYPE = "TfLiteDelegate*(*)(char**, char**, size_t, void(*)(const char*))"

# A plugin may keep its error callback, so there is only one, and it is never freed.
_reported: list[str] = []
_report = ffi.callback("void(*)(const char*)", lambda message: _reported.append(text(message).strip()))


class LibraryDelegate(Delegate):
    unfolded = True

    def __init__(
        self,
        path: str,
        options: Mapping[str, Any] | None = None,
        *,
        create_symbol: str = _CREATE,
        destroy_symbol: str = _DESTROY,
    ) -> None:
        super().__init__(options)
        self.name, self._process = plugin_name(path), os.getpid()
        try:
            self._library = open_library(path)
            if not hasattr(self._library, create_symbol) and hasattr(self._library, "TFL_TheStableDelegate"):
                raise ValueError(f"It is a stable delegate. {OPAQUE}.")
            create = find_function(self._library, create_symbol, _CREATE_TYPE)
            self._destroy = find_function(self._library, destroy_symbol, "void(*)(TfLiteDelegate*)")
            self._pointer = self._create(create, create_symbol)
        except ValueError as error:
            is_bare = isinstance(error, LibraryError) and os.sep not in path and ".so" not in path
            advice = " No installed package offers a delegate of that name either." if is_bare else ""
            kind = type(error) if isinstance(error, LibraryError | SymbolError) else ValueError
            raise kind(f"Failed to load delegate from {path}\n{error}{advice}") from None
        # While the model runs, nobody works out the shapes inside a partition, so the kernel has to.
        shape_flags = (
            c.kTfLiteDelegateFlagsAllowDynamicTensors | c.kTfLiteDelegateFlagsRequirePropagatedShapes
        )
        self.dynamic_shapes = self._pointer.flags & shape_flags == c.kTfLiteDelegateFlagsAllowDynamicTensors

    def _create(self, create: CData, symbol: str) -> CData:
        sides = (self.options.keys(), self.options.values())
        self._strings = [[ffi.new("char[]", str(item).encode()) for item in side] for side in sides]
        # A vendor's own create function often takes one pointer to its options, where null means defaults.
        use_null = not self.options and symbol != _CREATE
        self._arrays = [
            ffi.NULL if use_null else ffi.new("char*[]", [*side, ffi.NULL]) for side in self._strings
        ]
        with ONE_AT_A_TIME:
            _reported.clear()
            if not (pointer := create(*self._arrays, len(self.options), _report)):
                raise ValueError("\n".join(_reported) or f"{symbol} returned null, and reported no reason.")
            if not pointer.Prepare:
                self._destroy(pointer)
                raise ValueError(f"It has no Prepare function, which marks an opaque delegate. {OPAQUE}.")
        return pointer

    def select(self, offer: Offer) -> dict[int, Verdict]:
        if self._process != os.getpid():
            raise PluginError(FORKED)
        context, flags = Delegation(offer, self._pointer), self._pointer.flags
        try:
            said = context.run(self._pointer)
            reason = "the library did not take it" + (f", and reported: {said}" if said else "")
            verdicts: dict[int, Verdict] = {node.index: Decline(reason) for node in offer.nodes}
            left = len(offer.graph.nodes) - sum(len(kernel.partition.nodes) for kernel in context.kernels)
            if left and flags & c.kTfLiteDelegateFlagsHintFullyDelegatedToSingleDelegate:
                raise PluginError(f"its flags promise to take every node, and it left {left}")
            for kernel in context.kernels:
                nodes = kernel.partition.nodes
                # As in LiteRT, a static delegate's kernels are prepared at once. Others wait for
                # allocation, unless they may be the only source of a custom op's shapes.
                if not flags & c.kTfLiteDelegateFlagsAllowDynamicTensors or any(n.is_custom for n in nodes):
                    kernel.prepare_early()
                verdicts |= {node.index: _acceptance(node, kernel) for node in nodes}
        except BaseException:
            context.close()
            raise
        if not context.kernels:
            context.close()
        return verdicts

    def close(self) -> None:
        with ONE_AT_A_TIME:
            self._destroy(self._pointer)


def _acceptance(node: Node, kernel: PartitionKernel) -> Accept:
    """With a custom op's true output shapes, where the kernel disagrees with the file's."""
    found = dict(zip(kernel.outputs, kernel.output_shapes, strict=False))
    planned: list[Shape | None] = [None if tensor.is_dynamic else tensor.shape for tensor in node.outputs]
    shapes = [
        None if old is None else found.get(tensor.index, old)
        for tensor, old in zip(node.outputs, planned, strict=True)
    ]
    return (
        Accept(kernel=kernel, shapes=shapes)
        if node.is_custom and shapes != planned
        else Accept(kernel=kernel)
    )
