"""Operators whose kernels are a library's TfLiteRegistration."""

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from delegant.model.graph import Node
from delegant.model.types import Shape
from delegant.native.abi import CData
from delegant.native.context import Context
from delegant.native.kernel import Functions, NativeKernel
from delegant.native.library import ONE_AT_A_TIME, find_function, open_library, plugin_name
from delegant.plugins.host import Host
from delegant.plugins.registry import Registry


class NativeOperator:
    """One node's kernel, in a context that holds only that node's tensors."""

    functions: Functions

    def __init__(self, node: Node, host: Host) -> None:
        # A kernel may keep what it derives from a constant, so only the file's own may look like one.
        stored = host.model.subgraphs[node.subgraph].nodes[node.index]
        tensors = dict.fromkeys((*stored.present_inputs, *stored.outputs, *stored.intermediates))
        places = {tensor: place for place, tensor in enumerate(tensors)}
        self._fed = [i for i, t in enumerate(stored.inputs) if t and (t.data is None or t.is_variable)]
        self._context = Context(list(tensors), host, self.functions.invoke)
        self._bound: object = None
        try:
            described, _ = self._context.describe(stored, places.__getitem__)
            inputs, outputs = (
                [places[stored.inputs[i]] for i in self._fed],
                [places[t] for t in stored.outputs],
            )
            self._kernel = NativeKernel(self._context, self.functions, described, inputs, outputs)
        except BaseException:
            self._context.close()
            raise

    def _unbind(self) -> None:
        self._bound = None
        self._context.tensors.unpin_all()

    def shapes(self, node: Node) -> list[Shape | None]:
        if not self._kernel.is_prepared(shapes := [node.inputs[i].shape for i in self._fed]):
            self._unbind()
            self._kernel.prepare(shapes)
        return self._kernel.output_shapes

    def __call__(self, node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
        self._unbind()
        return self._kernel(*(inputs[i] for i in self._fed))

    def bind(
        self, node: Node, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> Callable[[], None]:
        """The host remembers a plan for each recent shape, and they take turns with this one kernel."""
        plan = object()

        def rebind() -> None:
            self._unbind()
            self._invoke, self._bound = self._kernel.bind([inputs[i] for i in self._fed], outputs), plan

        def run() -> None:
            if self._bound is not plan:
                rebind()
            self._invoke()

        rebind()
        return run

    def close(self) -> None:
        self._kernel.free()
        self._context.close()


def register(
    registry: Registry, name: str, functions: Functions, versions: int | Iterable[int] | None, override: bool
) -> None:
    operator = type(name, (NativeOperator,), {"functions": functions})
    registry.op(name, versions=versions, override=override, uses_host=True)(operator)


def load_ops(
    library: str | os.PathLike[str],
    symbols: Mapping[str, str],
    *,
    versions: int | Iterable[int] | None = None,
    override: bool = False,
) -> Callable[[Registry], None]:
    """A registerer for a library's `TfLiteRegistration* Register_X()` functions.

    symbols: each op's function. A C++ one goes by its qualified name, or bare if in tflite::ops::custom.
    versions, override: as for `Registry.op`.
    """
    opened = open_library(path := os.fspath(library))
    found = {name: _registration(opened, symbol) for name, symbol in symbols.items()}
    supported = versions if versions is None or isinstance(versions, int) else tuple(versions)

    def registerer(registry: Registry) -> None:
        for name, functions in found.items():
            register(registry, name, functions, supported, override)

    registerer.__name__ = plugin_name(path)
    return registerer


def _registration(library: ctypes.CDLL, symbol: str) -> Functions:
    with ONE_AT_A_TIME:
        if not (registration := _find(library, symbol)()):
            raise ValueError(f"{symbol} returned null, and not a registration.")
        return Functions(registration)


def _find(library: ctypes.CDLL, symbol: str) -> CData:
    spellings = (symbol, _mangled(symbol), _mangled(f"tflite::ops::custom::{symbol}"))
    exported = next((name for name in spellings if hasattr(library, name)), symbol)
    return find_function(library, exported, "TfLiteRegistration*(*)(void)")


def _mangled(name: str) -> str:
    """The linker's name for a C++ function that takes no arguments."""
    encoded = "".join(f"{len(part)}{part}" for part in name.split("::"))
    return f"_ZN{encoded}Ev" if "::" in name else f"_Z{encoded}v"
