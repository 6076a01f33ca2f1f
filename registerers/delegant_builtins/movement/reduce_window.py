"""REDUCE_WINDOW, and its StableHLO form, which pads and dilates the input first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delegant import Host, Node, Shape
from delegant_builtins.checks import require
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import ARITHMETIC, moved, require_shape, require_single
from delegant_builtins.movement.padding import Spreading, spread, spread_shape
from delegant_builtins.movement.stablehlo import body_of

FUNCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "ALL": np.logical_and,
    "ANY": np.logical_or,
}
BODY_FUNCTIONS = {
    "ADD": "ADD", "STABLEHLO_ADD": "ADD", "MUL": "MUL", "STABLEHLO_MULTIPLY": "MUL",
    "MINIMUM": "MINIMUM", "STABLEHLO_MINIMUM": "MINIMUM",
    "MAXIMUM": "MAXIMUM", "STABLEHLO_MAXIMUM": "MAXIMUM",
    "LOGICAL_AND": "ALL", "STABLEHLO_AND": "ALL", "LOGICAL_OR": "ANY", "STABLEHLO_OR": "ANY",
}  # fmt: skip

family = Family()


class Window(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1


def reduced_shape(node: Node, shape: Shape, windows: Sequence[Window]) -> Shape:
    require_single(node.inputs[1], moved(node).type)
    require(
        all(min(window) > 0 for window in windows), "window sizes, strides and dilations must be positive"
    )
    return tuple(max(0, (size - w.reach) // w.stride + 1) for size, w in zip(shape, windows, strict=True))


def reduced(
    node: Node, x: np.ndarray, initial: np.ndarray, windows: Sequence[Window], function: str
) -> np.ndarray:
    result = np.full(node.outputs[0].shape, initial.reshape(()))
    if not result.size:
        return result
    steps = [window.stride for window in windows] + [window.dilation for window in windows]
    views = sliding_window_view(x, [window.reach for window in windows])
    views = views[tuple(slice(None, None, step) for step in steps)]
    combine, offsets = FUNCTIONS[function], views.shape[x.ndim :]
    if function in ("MINIMUM", "MAXIMUM") and (np.isnan(x).any() or np.isnan(initial).any()):
        # LiteRT's comparison starts afresh after each NaN, so here the order of the values matters.
        stays = np.less_equal if function == "MINIMUM" else np.greater_equal
        for offset in np.ndindex(offsets):
            result = np.where(stays(result, views[..., *offset]), result, views[..., *offset])
    elif math.prod(offsets) < result.size:  # NumPy reduces many small windows slowly.
        for offset in np.ndindex(offsets):
            result = combine(result, views[..., *offset])
    else:
        result = combine(result, combine.reduce(views, tuple(range(x.ndim, views.ndim))))
    return np.asarray(result).astype(x.dtype)


def operand_windows(node: Node) -> list[Window]:
    for operand in node.inputs[2:]:
        require_shape(operand, (node.inputs[0].rank,), "INT64")
    return list(map(Window, *(operand.value.tolist() for operand in node.inputs[2:])))


def reduce_window_shapes(node: Node) -> list[Shape]:
    function = node.options["reduce_function"]
    require(function in FUNCTIONS, f"it cannot reduce with {function}")
    return [reduced_shape(node, node.inputs[0].shape, operand_windows(node))]


@family.op("REDUCE_WINDOW", shapes=reduce_window_shapes, inputs=5, types=ARITHMETIC)
def reduce_window(node: Node, x: np.ndarray, initial: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return reduced(node, x, initial, operand_windows(node), node.options["reduce_function"])


def option_geometry(node: Node) -> tuple[list[Spreading], list[Window]]:
    def vector(name: str, default: int = 1, each: int = 1) -> Sequence[int]:
        length = each * node.inputs[0].rank
        values = node.options[name] or (default,) * length
        require(len(values) == length, f"{name} must hold {length} values")
        return values

    padding = vector("padding", 0, each=2)
    spreadings = map(Spreading, padding[::2], padding[1::2], vector("base_dilations"))
    windows = map(Window, *map(vector, ("window_dimensions", "window_strides", "window_dilations")))
    return list(spreadings), list(windows)


def stablehlo_shapes(node: Node) -> list[Shape]:
    spreadings, windows = option_geometry(node)
    shape = spread_shape(node.inputs[0].shape, spreadings)
    if min(shape, default=0) < 0 or math.prod(shape) >= 2**31:
        raise ValueError(f"padding and dilation give the impossible shape {list(shape)}")
    return [reduced_shape(node, shape, windows)]


@family.op("STABLEHLO_REDUCE_WINDOW", shapes=stablehlo_shapes, inputs=2, types=ARITHMETIC, uses_host=True)
class StablehloReduceWindow:
    def __init__(self, node: Node, host: Host) -> None:
        op = next((inner.op for inner in body_of(node, host).nodes), "an empty subgraph")
        require(op in BODY_FUNCTIONS, f"it cannot reduce with {op}")
        self.function = BODY_FUNCTIONS[op]

    def __call__(self, node: Node, x: np.ndarray, initial: np.ndarray) -> np.ndarray:
        spreadings, windows = option_geometry(node)
        return reduced(node, spread(x, spreadings, initial), initial, windows, self.function)
