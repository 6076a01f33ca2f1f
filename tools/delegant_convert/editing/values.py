"""The tensors and nodes of a draft."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from delegant import Quantization, Shape, Sparsity, dtype_of

# An unknown size is a negative number far from any that a model computes with. Equal numbers stand for
# equal sizes, so comparing shapes is sound, and the reference kernels can move them around like any data.
_FIRST_UNKNOWN, _UNKNOWNS = -(1 << 20), 1 << 30
_serials = itertools.count()


def unknown_size() -> int:
    """A size that is known only when the model runs, and is not known to equal any other."""
    return _FIRST_UNKNOWN - next(_serials) % _UNKNOWNS


def is_known(size: int) -> bool:
    return size > _FIRST_UNKNOWN


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor. `shape` is None where even the rank is unknown, and holds negatives for unknown sizes."""

    type: str
    shape: Shape | None = None
    data: np.ndarray | None = None
    name: str = ""
    quantization: Quantization | None = None
    is_variable: bool = False
    sparsity: Sparsity | None = None
    stored_shape: Shape | None = None  # What a file gives in place of unknown sizes, if not 1.
    sizes: np.ndarray | None = None  # The contents of a tensor that holds sizes, some of them unknown.
    producer: "Op | None" = None
    consumers: "list[Op]" = field(default_factory=list)  # An op is listed once for each use.

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.type)

    @property
    def dims(self) -> Shape:
        """`shape`, for code that cannot do without the rank."""
        if self.shape is None:
            raise ValueError(f"the rank of {self.name!r} must be known")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and min(self.shape, default=0) >= 0

    @property
    def size(self) -> int | None:
        return math.prod(self.dims) if self.is_static else None

    @property
    def value(self) -> np.ndarray:
        """`data`, for code that cannot do without it."""
        if self.data is None:
            raise ValueError(f"{self.name!r} must be a constant")
        return self.data

    def made_by(self, *names: str) -> "Op | None":
        """The producer, if it is one of these ops."""
        return self.producer if self.producer and self.producer.name in names else None

    def refine(self, shape: Shape | None) -> None:
        """Takes whatever sizes another description of the same tensor adds."""
        if shape is None or self.is_static:
            return
        if self.shape is None:
            self.shape = tuple(unknown_size() if size == -1 else size for size in shape)
        elif len(shape) == len(self.shape):
            self.shape = tuple(b if a < 0 <= b else a for a, b in zip(self.shape, shape, strict=True))

    def describe(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if n < 0 else str(n) for n in self.shape)
        return f"{self.type} [{sizes}]"

    def __repr__(self) -> str:
        return f"{self.name!r} ({self.describe()})"


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A node. Change its inputs with `set_input`, which keeps their `consumers` true."""

    name: str
    inputs: list[Value]  # An absent optional input is None.
    outputs: list[Value]
    options: dict[str, Any]
    is_custom: bool = False
    raw_options: bytes = b""
    intermediates: tuple[Value, ...] = ()
    version: int = 1  # The least that it is written with.

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def present_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Value) -> None:
        if old := self.optional(position):
            old.consumers.remove(self)
        self.inputs[position : position + 1] = [value]
        value.consumers.append(self)

    def __repr__(self) -> str:
        return f"{self.name} ({self.output.name!r})" if self.outputs else self.name
