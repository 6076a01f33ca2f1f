"""The one graph form that the executor, plugins and tools share. Nothing in it can be changed.

Objects compare by identity. `dataclasses.replace` makes an altered copy.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from delegant.model.schema import OPTIONS_TABLES, TABLES
from delegant.model.sparsity import Sparsity
from delegant.model.types import Shape, dtype_of

_CALLERS = frozenset(op for op, table in OPTIONS_TABLES.items() if "_subgraph_ind" in TABLES[table])


class DependsOnData(Exception):
    """Raised by `Tensor.value` in a shape rule, and taken by the host to mean "ask me at run time"."""


def frozen(values: ArrayLike, dtype: Any = None) -> np.ndarray:
    """A read-only copy."""
    array = np.array(values, dtype, order="C")
    array.flags.writeable = False
    return array


_Part = TypeVar("_Part", "Tensor", "Node")


def altered(part: _Part, **changes: Any) -> _Part:
    """`dataclasses.replace` at a sixth of its cost, which shows in the time to load or resize a model."""
    copy = object.__new__(type(part))
    copy.__dict__.update(part.__dict__, **changes)
    return copy


@dataclass(frozen=True, eq=False, repr=False)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor, each channel or each block."""

    scales: np.ndarray
    zero_points: np.ndarray
    axis: int = 0
    block_size: int = 0  # Above 0, each scale serves this many neighbours along the last axis.
    block_tensors: tuple[int, int] | None = None  # Where the file keeps blockwise scales and zero points.
    block_shape: Shape = ()  # When given, a block's size along every axis.

    @classmethod
    def of(cls, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> "Quantization":
        scales = frozen(np.ravel(scales), np.float32)
        return cls(scales, frozen(np.broadcast_to(zero_points, scales.shape), np.int64), axis)

    @property
    def is_per_tensor(self) -> bool:
        return self.scales.size == 1

    @property
    def scale(self) -> float:
        """The tensor's single scale."""
        if not self.is_per_tensor:
            raise ValueError("the tensor must have one scale, not one for each channel")
        return float(self.scales.item())

    @property
    def zero_point(self) -> int:
        return int(self.zero_points.item(0))

    def __repr__(self) -> str:
        if self.is_per_tensor:
            return f"Quantization(scale={self.scale}, zero_point={self.zero_point})"
        return f"Quantization({self.scales.size} scales, axis={self.axis})"


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An array of a graph: a constant, an input, a variable or the result of a node."""

    index: int
    name: str
    shape: Shape
    type: str  # The format's name, such as "FLOAT32", "INT4" or "STRING".
    quantization: Quantization | None = None
    data: np.ndarray | None = None  # A constant's values. With `sparsity`, only the stored ones, flat.
    shape_signature: Shape | None = None  # The shape with -1 for each size that may change.
    is_variable: bool = False
    sparsity: Sparsity | None = None
    has_rank: bool = True  # False when an empty `shape` means "unknown" and not "scalar".
    is_dynamic: bool = False  # The shape is known only while the model runs; `shape` is a placeholder.

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.type)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def value(self) -> np.ndarray:
        """`data`, for a shape rule that cannot answer without it."""
        if self.data is not None:
            return self.data
        if self.size or self.is_dynamic:
            raise DependsOnData(self.name)
        return np.empty(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"tensor {self.index} ({self.name!r}, {self.type} {list(self.shape)})"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One use of an operator."""

    index: int
    op: str  # A builtin's name, such as "CONV_2D", or a custom op's.
    inputs: tuple[Tensor, ...]  # An absent optional input is None; see `optional`.
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}))
    version: int = 1
    subgraph: int = 0
    is_custom: bool = False
    raw_options: bytes = b""  # A custom op's options as stored.
    intermediates: tuple[Tensor, ...] = ()

    def optional(self, position: int) -> Tensor | None:
        """The input at `position`, or None when it is absent or the list ends before it."""
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def present_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def is_dynamic(self) -> bool:
        return True in [tensor.is_dynamic for tensor in self.inputs + self.outputs if tensor is not None]

    @property
    def bodies(self) -> tuple[int, ...]:
        """The subgraphs that this node calls."""
        if self.is_custom or self.op not in _CALLERS:
            return ()
        single = (value for name, value in self.options.items() if name.endswith("_subgraph_index"))
        return (*single, *self.options.get("branch_subgraph_indices", ()))

    def __repr__(self) -> str:
        return f"node {self.index} ({self.op})" + (f" of subgraph {self.subgraph}" if self.subgraph else "")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A subgraph. `tensors[i].index` is i, and `nodes` are in an order in which they can run."""

    index: int
    name: str
    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor.index)

    def consumers(self, tensor: Tensor) -> tuple[Node, ...]:
        return self._consumers.get(tensor.index, ())

    @cached_property
    def _producers(self) -> dict[int, Node]:
        return {tensor.index: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def _consumers(self) -> dict[int, tuple[Node, ...]]:
        found: dict[int, dict[Node, None]] = {}
        for node in self.nodes:
            for tensor in node.present_inputs:
                found.setdefault(tensor.index, {})[node] = None
        return {index: tuple(nodes) for index, nodes in found.items()}


@dataclass(frozen=True, eq=False)
class Signature:
    """A named entry point: a subgraph, and tensor indices by argument name."""

    key: str
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A whole file. Subgraph 0 is the main one."""

    subgraphs: tuple[Graph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: Mapping[str, bytes] = field(default_factory=lambda: MappingProxyType({}))
    description: str = ""
