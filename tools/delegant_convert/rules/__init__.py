"""One small rule for each TensorFlow op: `(graph, node, *inputs)` gives the values of the node's outputs."""

from delegant_convert.rules import (  # noqa: F401  Importing a module declares its rules.
    control,
    elementwise,
    indexing,
    linear,
    lists,
    movement,
    normalization,
    resources,
    windows,
)
