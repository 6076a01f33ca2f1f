"""Three custom ops: a plain function, one whose output's shape depends on the data, and one with state."""

import numpy as np

from delegant import Node, Registry, Shape, hookimpl


def same_shape(node: Node) -> list[Shape]:
    if [tensor.type for tensor in node.inputs] != ["FLOAT32"]:
        raise ValueError("it takes one float32 tensor")
    return [node.inputs[0].shape]


def atan(node: Node, x: np.ndarray) -> np.ndarray:
    angles: np.ndarray = np.arctan(x)
    return angles


def above(node: Node, x: np.ndarray) -> np.ndarray:
    """The values above the option `threshold`, in order."""
    kept: np.ndarray = x[x > node.options.get("threshold", 0.0)]
    return kept


class MovingAverage:
    """Smooths its input from one invoke to the next. The option `decay` is the weight of the past."""

    def __init__(self, node: Node) -> None:
        self._decay = float(node.options.get("decay", 0.9))
        self._average: np.ndarray | None = None

    def __call__(self, node: Node, x: np.ndarray) -> np.ndarray:
        if self._average is None or self._average.shape != x.shape:
            self._average = np.zeros_like(x)
        self._average += (1 - self._decay) * (x - self._average)
        return self._average

    def reset(self) -> None:
        self._average = None


@hookimpl
def delegant_register_ops(registry: Registry) -> None:
    registry.op("Atan", shapes=same_shape, pure=True)(atan)
    registry.op("Above", shapes=lambda node: [None], pure=True)(above)
    registry.op("MovingAverage", shapes=same_shape)(MovingAverage)
