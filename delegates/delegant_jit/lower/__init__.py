"""First stage: each operator's rule says what it computes, in terms of lazy values."""

from delegant_jit.lower import (  # noqa: F401  Importing a module declares its rules.
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    matmul,
    movement,
    pooling,
    ranking,
    recurrent,
    reduction,
    resize,
    softmax,
)
from delegant_jit.lower.context import Lowered, lower, refusal

__all__ = ["Lowered", "lower", "refusal"]
