"""StableHLO's elementwise operators, gather and scatter."""

from collections.abc import Sequence

import numpy as np

from delegant import Graph, Host, Node, Shape
from delegant_builtins.checks import require, require_rank, require_same_type, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    ARITHMETIC,
    INDEX,
    INTEGERS,
    moved,
    require_shape,
    with_size,
)

ELEMENTWISE: dict[str, np.ufunc] = {
    "STABLEHLO_ADD": np.add,
    "STABLEHLO_MULTIPLY": np.multiply,
    "STABLEHLO_MAXIMUM": np.fmax,
    "STABLEHLO_MINIMUM": np.fmin,
    "STABLEHLO_AND": np.bitwise_and,
    "STABLEHLO_SHIFT_LEFT": np.left_shift,
}

family = Family()


def keeping_nan(first: np.ndarray, combined: np.ndarray) -> np.ndarray:
    """LiteRT's maximum and minimum heed a NaN in their first operand alone."""
    return np.where(np.isnan(first), first, combined) if first.dtype.kind == "f" else combined


def elementwise_shapes(node: Node) -> list[Shape]:
    first = moved(node)
    require_shape(node.inputs[1], first.shape, first.type)
    return [first.shape]


@family.op("STABLEHLO_ADD", shapes=elementwise_shapes, inputs=2, types=ARITHMETIC)
@family.op("STABLEHLO_MULTIPLY", shapes=elementwise_shapes, inputs=2, types=ARITHMETIC)
@family.op("STABLEHLO_MAXIMUM", shapes=elementwise_shapes, inputs=2, types=ARITHMETIC)
@family.op("STABLEHLO_MINIMUM", shapes=elementwise_shapes, inputs=2, types=ARITHMETIC)
@family.op("STABLEHLO_AND", shapes=elementwise_shapes, inputs=2, types=f"{INTEGERS} BOOL")
@family.op("STABLEHLO_SHIFT_LEFT", shapes=elementwise_shapes, inputs=2, types=INTEGERS)
def elementwise(node: Node, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return keeping_nan(first, ELEMENTWISE[node.op](first, second))


def body_of(node: Node, host: Host) -> Graph:
    """The subgraph that says how two values combine. It is recognized by its one operator, and never run."""
    [index] = node.bodies
    body = host.model.subgraphs[index]
    require(len(body.nodes) <= 1, f"subgraph {index} may have only one operator")
    return body


class Windows:
    """How gather and scatter relate an operand to a tensor that holds one window of it for each index.

    window_axes: the axes of that tensor which run within a window. Its others run over the indices.
    dropped: the operand's axes along which a window has size 1 and no axis.
    indexed: the operand's axes that the components of an index address.
    """

    def __init__(self, node: Node, window_axes: str, dropped: str, indexed: str) -> None:
        operand, indices = node.inputs[:2]
        require_type(indices, INDEX)
        self.rank, self.component_axis = operand.rank, node.options["index_vector_dim"]
        require(0 <= self.component_axis <= indices.rank, "index_vector_dim is out of range")
        self.batch_shape = with_size(indices.shape, self.component_axis)
        self.indexed = distinct_axes(node, indexed, operand.rank)
        components = (*indices.shape, 1)[self.component_axis]
        require(len(self.indexed) == components, f"{indexed} must name {components} axes")
        self.kept = sorted(set(range(operand.rank)) - set(distinct_axes(node, dropped, operand.rank)))
        self.window_axes = sorted(distinct_axes(node, window_axes, len(self.batch_shape) + len(self.kept)))
        require(len(self.window_axes) == len(self.kept), f"{window_axes} must name {len(self.kept)} axes")

    def shape(self, window: Sequence[int]) -> Shape:
        sizes = list(self.batch_shape)
        for axis, size in zip(self.window_axes, window, strict=True):
            sizes.insert(axis, size)
        return tuple(sizes)

    def starts(self, indices: np.ndarray) -> np.ndarray:
        """Each window's first position, with one component for each axis of the operand."""
        has_components = self.component_axis < indices.ndim
        given = np.moveaxis(indices, self.component_axis, -1) if has_components else indices[..., None]
        starts = np.zeros((*self.batch_shape, self.rank), np.int64)
        starts[..., self.indexed] = given
        return starts

    def positions(self, starts: np.ndarray, shape: Shape) -> list[np.ndarray]:
        """For each axis of the operand, where on it each element of a tensor of windows lies."""
        firsts = list(np.moveaxis(np.expand_dims(starts, self.window_axes), -1, 0))
        offsets = np.indices(shape, sparse=True)
        for axis, window_axis in zip(self.kept, self.window_axes, strict=True):
            firsts[axis] = firsts[axis] + offsets[window_axis]
        return [np.broadcast_to(position, shape) for position in firsts]


def distinct_axes(node: Node, option: str, rank: int) -> list[int]:
    axes = list(node.options[option])
    if len(set(axes) & set(range(rank))) != len(axes):
        raise ValueError(f"{option} is {axes}, and must name different axes below {rank}")
    return axes


def gather_windows(node: Node) -> Windows:
    return Windows(node, "offset_dims", "collapsed_slice_dims", "start_index_map")


def gather_shapes(node: Node) -> list[Shape]:
    operand, windows, slice_sizes = moved(node), gather_windows(node), node.options["slice_sizes"]
    require(len(slice_sizes) == operand.rank, f"slice_sizes needs one size for each axis of {operand}")
    for axis, (size, limit) in enumerate(zip(slice_sizes, operand.shape, strict=True)):
        fits = 0 <= size <= limit and (axis in windows.kept or size == 1)
        require(fits, f"a slice of {size} does not fit axis {axis} of {operand}")
    return [windows.shape([slice_sizes[axis] for axis in windows.kept])]


@family.op("STABLEHLO_GATHER", shapes=gather_shapes, inputs=2, types=ANY_VALUE)
def gather(node: Node, operand: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A window that sticks out is no error: the operator defines it to move back inside."""
    windows, shape = gather_windows(node), node.outputs[0].shape
    last_starts = np.array(operand.shape, np.int64) - np.array(node.options["slice_sizes"], np.int64)
    starts = windows.starts(indices).clip(0, last_starts)
    return np.broadcast_to(np.asarray(operand[tuple(windows.positions(starts, shape))], operand.dtype), shape)


def scatter_windows(node: Node) -> Windows:
    return Windows(node, "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")


def scatter_shapes(node: Node) -> list[Shape]:
    operand, updates, windows = moved(node), node.inputs[2], scatter_windows(node)
    require_same_type(operand, updates)
    require_rank(updates, len(windows.batch_shape) + len(windows.kept))
    require_shape(updates, windows.shape([updates.shape[axis] for axis in windows.window_axes]))
    return [operand.shape]


@family.op("STABLEHLO_SCATTER", shapes=scatter_shapes, inputs=3, types=ARITHMETIC, uses_host=True)
class Scatter:
    def __init__(self, node: Node, host: Host) -> None:
        self.combine = None  # A body without operators replaces the value.
        for inner in body_of(node, host).nodes:
            require(inner.op in ELEMENTWISE, f"it cannot combine values with {inner.op}")
            self.combine = ELEMENTWISE[inner.op]

    def __call__(
        self, node: Node, operand: np.ndarray, indices: np.ndarray, updates: np.ndarray
    ) -> np.ndarray:
        """An update outside the operand is no error: the operator defines it to be skipped."""
        windows = scatter_windows(node)
        inside, targets = np.ones(updates.shape, bool), np.zeros(updates.shape, np.int64)
        positions = windows.positions(windows.starts(indices), updates.shape)
        for position, size in zip(positions, operand.shape, strict=True):
            inside &= (position >= 0) & (position < size)
            targets = targets * size + position
        result = operand.flatten()
        if self.combine is None:
            result[targets[inside]] = updates[inside]
            return result.reshape(operand.shape)
        self.combine.at(result, targets[inside], updates[inside])
        return keeping_nan(operand, result.reshape(operand.shape))
