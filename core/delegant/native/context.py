"""A TfLiteContext, whose functions are the methods of a Python object."""

import logging
import os
import re
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from delegant.model.graph import Node, Tensor
from delegant.model.schema import BUILTIN_OPS
from delegant.native.abi import CData, address, c, ffi, ints, new_array, text
from delegant.native.parameters import builtin_parameters
from delegant.native.tensors import Tensors
from delegant.plugins.errors import PluginError, describe
from delegant.plugins.host import Host

log = logging.getLogger("delegant.native")

# cffi has no variadic callbacks. On both platforms, a variadic call fills eight floating-point registers,
# then the integer ones, then the stack, just as a call with this fixed list does. So ReportError takes all
# of those, and hands them unchanged to asprintf, which also has two arguments before its variadic ones.
_FORMAT_WORDS = 24
_FORMAT_ARGUMENTS = "const char*" + ", double" * 8 + ", uint64_t" * _FORMAT_WORDS
_asprintf = ffi.cast(f"int(*)(char**, {_FORMAT_ARGUMENTS})", c.asprintf)

# Recent XNNPACK builds read LiteRT's C++ subgraph through `impl_`, and take zeros as empty containers.
_IMPL_BYTES = 4096

_contexts: "weakref.WeakValueDictionary[int, Context]" = weakref.WeakValueDictionary()


class Context:
    """What kernels may ask of the host. A method refuses a request by raising PluginError."""

    def __init__(self, tensors: Sequence[Tensor], host: Host, function: CData) -> None:
        """`function` is any function of the plugin's, and tells which library this context serves."""
        self.tensors, self._host, self._function = Tensors(tensors), host, function
        self.kept: list[object] = [impl := ffi.new("char[]", _IMPL_BYTES)]
        self.reports: deque[str] = deque(maxlen=16)
        self.has_threads = False  # It may depend on threads or devices, which a forked child lacks.
        self.is_stranded = False
        self._fault: type[BaseException] | None = None
        self._nodes: list[CData] = []
        self.pointer = ffi.new("TfLiteContext*", _CALLBACKS)
        self.pointer.tensors, self.pointer.tensors_size = self.tensors.array, self.tensors.count
        self.pointer.impl_, self.pointer.recommended_num_threads = impl, host.num_threads
        _contexts[address(self.pointer)] = self

    def new_node(
        self, inputs: Sequence[int], outputs: Sequence[int], intermediates: Sequence[int] = ()
    ) -> CData:
        arrays = [new_array(indices) for indices in (inputs, outputs, intermediates, ())]
        self._nodes.append(ffi.new("TfLiteNode*", arrays))
        return self._nodes[-1]

    def describe(self, node: Node, place: Callable[[Tensor], int]) -> tuple[CData, CData]:
        """The node and a registration that names its op. `place` gives a tensor's index in this context."""
        sides = (node.inputs, node.outputs, node.intermediates)
        described = self.new_node(
            *([place(t) if t else c.kTfLiteOptionalTensor for t in side] for side in sides)
        )
        described.builtin_data = builtin_parameters(node, self.kept)
        has_resource = any(tensor.type == "RESOURCE" for tensor in (*node.present_inputs, *node.outputs))
        described.might_have_side_effect = has_resource or node.op in ("IF", "WHILE", "CALL_ONCE")
        code = BUILTIN_OPS.index("CUSTOM" if node.is_custom else node.op)
        registration = ffi.new("TfLiteRegistration*", {"builtin_code": code, "version": node.version})
        if node.is_custom:
            registration.custom_name = self.keep(ffi.new("char[]", node.op.encode()))
        if node.raw_options:
            described.custom_initial_data = self.keep(ffi.from_buffer(node.raw_options))
            described.custom_initial_data_size = len(node.raw_options)
        return described, self.keep(registration)

    def keep(self, memory: CData) -> CData:
        self.kept.append(memory)
        return memory

    def check(self, status: int, function: str) -> str:
        """Raises if the plugin's function that just returned failed, or if a callback did meanwhile."""
        fault, said = self._fault, "; ".join(self.reports)
        self._fault = None
        self.reports.clear()
        if fault and not issubclass(fault, Exception):
            raise fault
        if status or fault:
            raise PluginError(said or f"its {function} returned an error, and reported no reason")
        if said:
            log.info("A plugin's %s reported: %s", function, said)
        return said

    def serve(self, method: str, arguments: Sequence[Any], on_failure: Any) -> Any:
        """No exception can cross C, so each waits for `check`, whatever the plugin makes of the status."""
        try:
            return getattr(self, method)(*arguments)
        except PluginError as refusal:
            self.reports.append(str(refusal))
        except BaseException as error:
            log.debug("The host failed in %s", method, exc_info=True)
            self._fault = type(error)
            self.reports.append(f"the host failed in {method}: {describe(error)}")
        return on_failure

    def close(self) -> None:
        for entry in self.tensors.array[0 : self.tensors.count]:
            owner = entry.delegate
            if entry.buffer_handle != c.kTfLiteNullBufferHandle and owner and owner.FreeBufferHandle:
                owner.FreeBufferHandle(self.pointer, owner, ffi.addressof(entry, "buffer_handle"))
        while self._nodes:
            node = self._nodes.pop()
            for array in (node.inputs, node.outputs, node.intermediates, node.temporaries):
                c.free(array)
        self.tensors.close()
        self.pointer.tensors_size = 0
        self.kept.clear()

    def ReportError(self, template: CData, *arguments: float) -> None:
        message = text(template)
        conversions = "".join(re.findall(r"%[^a-zA-Z%]*", message))
        if 0 < conversions.count("%") + conversions.count("*") <= _FORMAT_WORDS:
            formatted = ffi.new("char**")
            if _asprintf(formatted, template, *arguments) >= 0:
                message = text(formatted[0])
                c.free(formatted[0])
        self.reports.append(message.strip())

    def ResizeTensor(self, tensor: CData, shape: CData) -> int:
        try:
            index = self.tensors.index_of(tensor)
            self.tensors.resize(index, ints(shape))
        except BaseException:
            if shape != tensor.dims:
                c.free(shape)
            raise
        # Some kernels go on reading the array that they handed over.
        if shape != tensor.dims:
            c.free(tensor.dims)
            tensor.dims = shape
        return 0

    def AddTensors(self, count: int, first_index: CData) -> int:
        first = self.tensors.add(count)
        self.pointer.tensors_size = self.tensors.count
        if first_index:
            first_index[0] = first
        return 0

    def GetModelMetadata(self, name: CData, data: CData, size: CData) -> int:
        value = self._host.model.metadata.get(text(name))
        data[0], size[0] = (ffi.NULL, 0) if value is None else (ffi.from_buffer(value), len(value))
        return int(value is None)

    def SetExternalContext(self, kind: int, external: CData) -> None:
        self._host.resources[Context, kind] = external

    def GetExternalContext(self, kind: int) -> CData:
        resources, threads = self._host.resources, self._host.num_threads
        if (external := resources.get((Context, kind), ffi.NULL)) or kind != c.kTfLiteCpuBackendContext:
            return external
        self.has_threads |= threads > 1
        c.dladdr(self._function, library := ffi.new("Dl_info*"))
        if (key := (_CpuBackend, library.base, threads)) not in resources:
            resources[key] = _CpuBackend(key)
        return resources[key].pointer

    def _only_in_prepare(self, *arguments: Any) -> NoReturn:
        raise PluginError("only a delegate's Prepare may look at the graph or change it")

    GetExecutionPlan: Callable[..., int] = _only_in_prepare
    GetNodeAndRegistration: Callable[..., int] = _only_in_prepare
    PreviewDelegatePartitioning: Callable[..., int] = _only_in_prepare
    ReplaceNodeSubsetsWithDelegateKernels: Callable[..., int] = _only_in_prepare

    def AcquireSubgraphContext(self, *arguments: Any) -> NoReturn:
        raise PluginError("each subgraph is offered on its own, and no other's context can be acquired")

    ReleaseSubgraphContext = AcquireSubgraphContext


class _CpuBackend:
    """One interpreter's lease of the slot in which a library's kernels keep their C++ thread pools.

    Those kernels abort without it. We cannot destroy what they put there, so it serves the next interpreter.
    """

    idle: defaultdict[object, list[CData]] = defaultdict(list)  # noqa: RUF012

    def __init__(self, key: object) -> None:
        self._idle = self.idle[key]
        try:
            self.pointer = self._idle.pop()
        except IndexError:
            self.pointer = ffi.new("TfLiteExternalContext[8]", [{"type": c.kTfLiteCpuBackendContext}])

    def __del__(self) -> None:
        self._idle.append(self.pointer)


def _callback(method: str, ctype: CData) -> CData:
    on_failure = {"enum": c.kTfLiteError, "pointer": ffi.NULL, "void": None}[ctype.result.kind]

    def dispatch(pointer: CData, *arguments: Any) -> Any:
        context = _contexts.get(address(pointer))
        return context.serve(method, arguments, on_failure) if context else on_failure

    signature = f"void(*)(TfLiteContext*, {_FORMAT_ARGUMENTS})" if method == "ReportError" else ctype
    _closures.append(ffi.callback(signature, dispatch, error=on_failure))
    return ffi.cast(ctype, _closures[-1])


def _after_fork() -> None:
    _CpuBackend.idle.clear()
    for context in _contexts.values():
        context.is_stranded = context.has_threads


_closures: list[CData] = []
_CALLBACKS = {
    name: _callback(name, member.type)
    for name, member in ffi.typeof("TfLiteContext").fields
    if member.type.kind == "function"
}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
