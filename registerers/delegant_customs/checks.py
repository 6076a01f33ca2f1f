"""Refusals that the shape rules share. The host adds the node and the op to each message."""

import math

from delegant import Node, Tensor


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_types(node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Each list has an entry for each tensor: the format's names of its types, separated by spaces."""
    for side, tensors, wanted in (("inputs", node.inputs, inputs), ("outputs", node.outputs, outputs)):
        require(len(tensors) == len(wanted) and None not in tensors, f"it must have {len(wanted)} {side}")
        for tensor, types in zip(tensors, wanted, strict=True):
            require(tensor.type in types.split(), f"{tensor} must be of type {' or '.join(types.split())}")


def require_rank(tensor: Tensor, rank: int) -> None:
    require(tensor.rank == rank, f"{tensor} must have rank {rank}")


def number(node: Node, name: str, default: float | None = None) -> float:
    """A numeric option. Custom options have no schema, so one may be missing or hold anything."""
    value = node.options.get(name, default)
    if not isinstance(value, int | float) or math.isnan(value):
        raise ValueError(f"option {name!r} must be a number, and is {value!r}")
    return value


def count(node: Node, name: str, default: int | None = None, least: int = 1) -> int:
    value = number(node, name, default)
    require(least <= value < 2**31, f"option {name!r} must be from {least} to 2**31 - 1, and is {value}")
    return int(value)


def counts(node: Node, name: str) -> list[int]:
    """An option that lists sizes or indices."""
    values = node.options.get(name)
    if not isinstance(values, list | tuple) or not all(isinstance(v, int) and v >= 0 for v in values):
        raise ValueError(f"option {name!r} must list whole numbers, and is {values!r}")
    return list(values)
