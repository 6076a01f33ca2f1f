"""How the user's calls reach a subgraph: resizing it, and writing and reading its tensors."""

import ctypes
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from delegant.model.graph import Tensor, altered
from delegant.model.types import PACKED_BITS, Shape, as_strings
from delegant.runtime.limits import check_shape
from delegant.runtime.plan import Plan, Writer
from delegant.runtime.subgraph import Subgraph


class _Fence(np.ndarray):
    """NumPy skips past a view's base to that base's own, but not past one whose base is of another type."""


class Access:
    """Callers hold the gate. `writers`, `readers` and `anchors` let a repeated call skip these methods."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph, self.index = subgraph, subgraph.source.index
        self.input_shapes = subgraph.stored_shapes
        self._input_indices = [tensor.index for tensor in subgraph.source.inputs]
        self._previous: Plan | None = None
        self._unready()

    def _unready(self) -> None:
        self.plan: Plan | None = None
        self.subgraph.in_use = None
        self.writers: dict[int, Writer] = {}
        self.readers: dict[int, Callable[[], np.ndarray]] = {}
        self.anchors: dict[int, np.ndarray] = {}  # The base of each tensor's views; ~index if it may move.
        self._anchored: dict[int, np.ndarray] = {}

    @property
    def allocated_plan(self) -> Plan | None:
        """The user's plan or, for a subgraph that nodes call, the one that was last called."""
        if self.plan or self._previous or not self.index:
            return self.plan
        latest = self.subgraph.latest
        return latest if latest and latest.is_allocated else None

    def stored(self, index: int) -> Tensor:
        tensors = self.subgraph.source.tensors
        if not 0 <= (index := operator.index(index)) < len(tensors):
            raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(tensors)}")
        return tensors[index]

    def current(self, index: int) -> Tensor:
        """The file's tensor, with the shape that it has now."""
        tensor, plan = self.stored(index), self.allocated_plan
        shape, type = tensor.shape, tensor.type
        if plan is None and index in self._input_indices:
            shape = self.input_shapes[self._input_indices.index(index)]
        elif (plan := plan or self._previous) and not tensor.is_variable:
            inferred, value = plan.graph.tensors[index], plan.arena.values[index]
            shape, type = inferred.shape if value is None else value.shape, inferred.type
        return (
            tensor
            if (shape, type) == (tensor.shape, tensor.type)
            else altered(tensor, shape=shape, type=type)
        )

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        if not 0 <= index < len(self.subgraph.source.tensors):
            raise RuntimeError(f"Cannot resize tensor {index}: the model has no such tensor.")
        tensor = self.subgraph.source.tensors[index]
        if strict:
            _check_strict(tensor, shape)
        try:
            check_shape(shape, tensor.dtype)
        except ValueError as error:
            raise RuntimeError(f"Cannot resize {tensor}: {error}.") from None
        if tensor.is_variable and shape != tensor.shape:
            self._previous = self.plan or self._previous
            self._unready()
            self.subgraph.resize_variable(index, shape)
        if index in self._input_indices:
            pairs = zip(self._input_indices, self.input_shapes, strict=True)
            self.resize_inputs(tuple([shape if at == index else old for at, old in pairs]))
        elif tensor.data is not None and shape != tensor.shape:
            raise RuntimeError(f"Attempting to resize a fixed-size tensor: {tensor} is a constant.")
        # Programs also resize outputs, whose shapes follow from the inputs' in any case.

    def resize_inputs(self, shapes: tuple[Shape, ...]) -> None:
        if shapes != self.input_shapes:
            self.input_shapes, self._previous = shapes, self.plan or self._previous
            self._unready()

    def allocate(self) -> Plan:
        if self.plan:
            return self.plan
        plan = self.subgraph.in_use = self.subgraph.allocated(self.input_shapes)
        if previous := self._previous:
            self.subgraph.reset_variables()  # As LiteRT does. Resources and operators keep their state.
            for index in self._input_indices:  # An input that was not resized keeps its value.
                if (old := previous.arena.values[index]).shape == (new := plan.arena.values[index]).shape:
                    new[...] = old
        self.plan, self._previous, self.writers, self.readers = plan, None, plan.writers, plan.readers
        return plan

    def close(self) -> None:
        self._unready()
        self._previous = None

    def ready(self) -> Plan:
        if self.plan is None:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first.")
        return self.plan

    def set(self, index: int, value: Any) -> None:
        writer = self.writers.get(index := operator.index(index))
        if self.plan and writer and type(value) is np.ndarray and (value.shape, value.dtype) == writer[1:]:
            self.plan.arena.values[index][...] = value
            return
        tensor = self.current(index)
        value = _fitted(value, tensor)
        if self.plan is None:
            raise ValueError(
                "Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first."
            )
        array = self.plan.arena.values[index]
        if array is None or not array.flags.writeable or self.plan.graph.tensors[index].is_dynamic:
            raise ValueError(f"Cannot set tensor: {tensor} is a constant, or is computed by the model.")
        array[...] = value
        if not (writer or array.dtype.hasobject or tensor.type in PACKED_BITS):
            stored = (ctypes.c_char * array.nbytes).from_buffer(array.reshape(-1).view(np.uint8))
            self.writers[index] = stored, array.shape, array.dtype

    def _array(self, index: int) -> tuple[np.ndarray, bool]:
        """The tensor's values, and whether that array stays the same for as long as the plan does."""
        tensor, plan = self.stored(index), self.allocated_plan
        if tensor.data is not None and not tensor.is_variable and index not in self._input_indices:
            return tensor.data, self.plan is not None
        if plan is None:
            raise ValueError("Tensor data is null. Run allocate_tensors() first.")
        is_dynamic = plan.graph.tensors[index].is_dynamic
        if not plan.arena.keeps(index):
            if is_dynamic:
                raise ValueError(f"Tensor data is null: {tensor} has no shape until invoke() has run.")
            raise ValueError(
                f"The value of {tensor} is not kept. Pass experimental_preserve_all_tensors=True to read it."
            )
        if tensor.type in ("RESOURCE", "VARIANT"):
            raise ValueError(f"Cannot read {tensor}: it is a handle, and not an array.")
        return plan.arena.values[index], plan is self.plan and not is_dynamic

    def get(self, index: int) -> np.ndarray:
        array, is_lasting = self._array(index := operator.index(index))
        reader: Callable[[], np.ndarray] = _scalar(array) or array.copy
        if is_lasting:
            self.readers[index] = reader
        return reader()

    def view(self, index: int) -> np.ndarray:
        array, is_lasting = self._array(index := operator.index(index))
        if scalar := _scalar(array):
            return scalar()
        if self._anchored.get(key := index if is_lasting else ~index) is not array:
            self.anchors[key], self._anchored[key] = array.view(_Fence).view().view(np.ndarray), array
        return self.anchors[key].view()

    def has_views(self) -> bool:
        # The dictionary refers to each anchor, and so does `map` while it counts. Any more are views.
        return sum(map(sys.getrefcount, self.anchors.values())) > 2 * len(self.anchors)

    def refuse_views(self) -> None:
        if self.anchors and self.has_views():
            raise RuntimeError(
                "There is at least 1 reference to internal data in the interpreter, as a NumPy array or a "
                "slice. Keep only the function that tensor() returns, or copy what it gives."
            )


def _scalar(array: np.ndarray) -> Callable[[], np.ndarray] | None:
    """LiteRT gives a number of rank 0 as a NumPy scalar."""
    return None if array.ndim or array.dtype.hasobject else partial(array.__getitem__, ())


def _check_strict(tensor: Tensor, shape: Shape) -> None:
    signature = tensor.shape_signature or tensor.shape
    if len(shape) != len(signature):
        raise RuntimeError(f"A strict resize cannot change the rank of {tensor} to {len(shape)}.")
    for axis, (allowed, size) in enumerate(zip(signature, shape, strict=True)):
        if allowed not in (-1, size):
            raise RuntimeError(
                f"Attempting to resize dimension {axis} of tensor {tensor.index} with value {allowed} to "
                f"{size}. ResizeInputTensorStrict only allows mutating unknown dimensions identified by -1."
            )


def _fitted(value: Any, tensor: Tensor) -> np.ndarray:
    """The value as an array of the tensor's own type and shape, or LiteRT's error."""
    array = np.asarray(value)
    if tensor.type == "STRING" and (array.dtype.kind in "OSUT" or not array.size):
        array = as_strings(value)
    elif tensor.type.startswith("FLOAT8") and array.dtype.char in "bB":
        array = array.view(tensor.dtype)
    elif array.dtype.newbyteorder("=") != tensor.dtype or tensor.dtype.hasobject:
        given = "STRING" if array.dtype.kind in "OSUT" else array.dtype.name.upper()
        raise ValueError(
            f"Cannot set tensor: Got value of type {given} but expected type {tensor.type} "
            f"for input {tensor.index}, name: {tensor.name} "
        )
    if array.shape != tensor.shape:
        got, expected, place = array.ndim, tensor.rank, f"input {tensor.index}"
        if got == expected:
            axis = next(axis for axis in range(got) if array.shape[axis] != tensor.shape[axis])
            got, expected, place = array.shape[axis], tensor.shape[axis], f"dimension {axis} of {place}"
        raise ValueError(
            f"Cannot set tensor: Dimension mismatch. Got {got} but expected {expected} for {place}. Give "
            f"shape {list(tensor.shape)} and not {list(array.shape)}, or call resize_tensor_input() first."
        )
    if (bits := PACKED_BITS.get(tensor.type)) and array.size:
        low = 0 if tensor.type.startswith("U") else -(2 ** (bits - 1))
        high = low + 2**bits - 1
        if array.min() < low or array.max() > high:
            raise ValueError(
                f"Cannot set tensor: Values for {tensor.type} input must be between {low} and {high}."
            )
    return array
