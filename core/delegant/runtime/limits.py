"""What a model may ask for. Each limit is well above real use; docs/limits.md lists them."""

from collections.abc import Sequence

import numpy as np

from delegant.model.graph import Model
from delegant.model.types import Shape

MAX_RANK = 32
MAX_TENSOR_BYTES = 16 << 30
MAX_ARENA_BYTES = 64 << 30
MAX_STRINGS = 1 << 27  # Lower than numbers, since an array of strings is filled as soon as it is made.
MAX_NESTING = 32


def check_shape(shape: Sequence[int], dtype: np.dtype) -> Shape:
    sizes = tuple(map(int, shape))
    if len(sizes) > MAX_RANK:
        raise ValueError(f"rank {len(sizes)} is past the limit of {MAX_RANK}")
    count = 1
    for size in sizes:
        if size < 0:
            raise ValueError(f"shape {list(sizes)} has a negative size")
        count *= size or 1  # An empty tensor's other sizes still reach loops and strides.
    if count * dtype.itemsize > MAX_TENSOR_BYTES:
        limit = f"{MAX_TENSOR_BYTES >> 30} GiB"
        raise ValueError(f"shape {list(sizes)} is past the limit of {limit} for a tensor")
    if count > MAX_STRINGS and dtype.hasobject:
        raise ValueError(f"shape {list(sizes)} is past the limit of {MAX_STRINGS} strings for a tensor")
    return sizes


def check_nesting(model: Model) -> None:
    """Refuses subgraphs that call a missing one, call themselves, or nest too deeply."""
    depths: dict[int, int] = {}
    for graph in model.subgraphs:
        _depth(model, graph.index, (), depths)


def _depth(model: Model, index: int, callers: tuple[int, ...], depths: dict[int, int]) -> int:
    if index in callers:
        raise ValueError(f"Subgraph {index} calls itself, and recursion is not supported.")
    if index not in depths and len(callers) <= MAX_NESTING:
        below = 0
        for node in model.subgraphs[index].nodes:
            for body in node.bodies:
                if not 0 <= body < len(model.subgraphs):
                    raise ValueError(f"The model lacks subgraph {body}, which {node} calls.")
                below = max(below, 1 + _depth(model, body, (*callers, index), depths))
        depths[index] = below
    if len(callers) + depths.get(index, 0) > MAX_NESTING:
        raise ValueError(f"Subgraph {index} is nested past the limit of {MAX_NESTING} levels.")
    return depths[index]
