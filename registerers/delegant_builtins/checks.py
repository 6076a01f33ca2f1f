"""Refusals that shape rules share. The host adds the node and the op to each message."""

from delegant import Tensor


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_type(tensor: Tensor, types: str) -> None:
    """`types` are the format's names, separated by spaces."""
    if tensor.type not in types.split():
        raise ValueError(f"{tensor} must be of type {' or '.join(types.split())}")


def require_same_type(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.type != first.type:
            raise ValueError(f"{other} must be of the same type as {first}")


def require_rank(tensor: Tensor, *ranks: int) -> None:
    if tensor.rank not in ranks:
        raise ValueError(f"{tensor} must have rank {' or '.join(map(str, ranks))}")


def checked_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank
