"""Drives one C kernel through init, prepare, invoke and free."""

from collections.abc import Callable, Sequence

import numpy as np

from delegant.model.types import Shape
from delegant.native.abi import CData, ffi, ints
from delegant.native.context import Context
from delegant.native.library import ONE_AT_A_TIME, OPAQUE
from delegant.plugins.errors import PluginError

FORKED = "a library's threads and devices do not survive a fork. Load it and the model again in this process"
_INIT_FAILED = ffi.cast("void*", -1)


class Functions:
    """A copy of a registration's functions. The rest of it may be junk, or gone by the time it is used."""

    def __init__(self, registration: CData) -> None:
        self.init, self.free = registration.init, registration.free
        self.prepare, self.invoke = registration.prepare, registration.invoke


class NativeKernel:
    def __init__(
        self,
        context: Context,
        functions: Functions,
        node: CData,
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> None:
        """`inputs` and `outputs` are the tensors that the host exchanges with it, in the host's order."""
        if not functions.invoke:
            raise PluginError(f"its registration has no invoke function. {OPAQUE}")
        self.context, self.node, self.inputs, self.outputs = context, node, inputs, outputs
        self.output_shapes: list[Shape | None] = []  # As prepare left them; None where invoke will decide.
        self._functions, self._tensors = functions, context.tensors
        self._types = [self._tensors.type(index) for index in outputs]
        self._prepared_for: Sequence[Shape] | None = None
        self._is_open = False
        if {"RESOURCE", "VARIANT"} & {*self._types, *map(self._tensors.type, inputs)}:
            raise PluginError("resource and variant tensors cannot pass between the host and a library")
        self._init()

    def _init(self) -> None:
        context, node = self.context, self.node
        if init := self._functions.init:
            options = ffi.cast("char*", node.custom_initial_data or node.builtin_data)
            with ONE_AT_A_TIME:
                node.user_data = init(context.pointer, options, node.custom_initial_data_size)
        self._is_open = node.user_data != _INIT_FAILED
        try:
            context.check(not self._is_open, "init")
        except BaseException:
            self.free()
            raise

    def is_prepared(self, shapes: Sequence[Shape]) -> bool:
        return shapes == self._prepared_for

    def prepare(self, shapes: Sequence[Shape]) -> None:
        if self.is_prepared(shapes):
            return
        tensors, self._prepared_for = self._tensors, None
        for index, shape in zip(self.inputs, shapes, strict=True):
            tensors.resize(index, shape)
        if prepare := self._functions.prepare:
            with ONE_AT_A_TIME:
                self.context.check(prepare(self.context.pointer, self.node), "prepare")
        for index, wanted in zip(self.outputs, self._types, strict=True):
            if tensors.type(index) != wanted:
                raise PluginError(f"it made {tensors.label(index)} {tensors.type(index)}, and not {wanted}")
        self.output_shapes = [None if tensors.is_dynamic(i) else tensors.shape(i) for i in self.outputs]
        self._prepared_for = shapes

    def _provide_memory(self) -> None:
        for index in (*ints(self.node.outputs), *ints(self.node.temporaries)):
            self._tensors.provide(index)

    def _invoker(self) -> Callable[[], None]:
        context, invoke, pointer, node = self.context, self._functions.invoke, self.context.pointer, self.node
        reports = context.reports
        fetches = node.delegate and node.delegate.CopyFromBufferHandle
        watched = [self._tensors.array + index for index in self.outputs] if fetches else ()

        def run() -> None:
            if context.is_stranded:
                raise PluginError(FORKED)
            if (status := invoke(pointer, node)) or reports:
                context.check(status, "invoke")
            for tensor in watched:
                if tensor.data_is_stale:
                    status = fetches(pointer, node.delegate, tensor.buffer_handle, tensor)
                    context.check(status, "CopyFromBufferHandle")
                    tensor.data_is_stale = False

        return run

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Runs on copies of arrays of any shapes."""
        tensors = self._tensors
        self.prepare([array.shape for array in inputs])
        for index, array in zip(self.inputs, inputs, strict=True):
            tensors.write(index, array)
        self._provide_memory()
        self._invoker()()
        for index, array in zip(self.inputs, inputs, strict=True):
            if tensors.array[index].is_variable:
                array[...] = tensors.read(index)
        return [tensors.read(index) for index in self.outputs]

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
        """Points the C tensors at the arrays themselves, wherever both sides lay them out alike."""
        self.prepare([array.shape for array in inputs])
        self._confirm(self.output_shapes, outputs)
        indices = (*self.inputs, *self.outputs)
        if all(map(self._tensors.can_pin, indices)):
            for index, array in zip(indices, (*inputs, *outputs), strict=True):
                self._tensors.pin(index, array)
            self._provide_memory()
            return self._invoker()

        def run_on_copies() -> None:
            results = self(*inputs)
            self._confirm([result.shape for result in results], outputs)
            for output, result in zip(outputs, results, strict=True):
                output[...] = result

        return run_on_copies

    def _confirm(self, shapes: Sequence[Shape | None], outputs: Sequence[np.ndarray]) -> None:
        for index, shape, output in zip(self.outputs, shapes, outputs, strict=True):
            if shape not in (None, output.shape):
                label = self._tensors.label(index)
                raise PluginError(
                    f"it gave {label} the shape {list(shape or ())}, and not {list(output.shape)}"
                )

    def free(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open and self._functions.free:
            with ONE_AT_A_TIME:
                self._functions.free(self.context.pointer, self.node.user_data)
