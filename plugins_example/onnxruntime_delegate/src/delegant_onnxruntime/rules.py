"""How each .tflite op is written in ONNX.

ONNX wants channels first, so each window op stands between two transposes. ONNX Runtime cancels those that
meet, and folds those of constant weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from delegant import Node
from delegant.conventions.windows import window
from delegant_onnxruntime.graph import OnnxGraph

Rule = Callable[[OnnxGraph, Node], str]

RULES: dict[str, Rule] = {}
_SAME_OPERANDS = {
    "ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "POW": "Pow", "MAXIMUM": "Max", "MINIMUM": "Min",
    "ADD_N": "Sum", "PRELU": "PRelu", "ABS": "Abs", "NEG": "Neg", "EXP": "Exp", "LOG": "Log", "SQRT": "Sqrt",
    "SIN": "Sin", "COS": "Cos", "FLOOR": "Floor", "CEIL": "Ceil", "RELU": "Relu", "ELU": "Elu",
    "TANH": "Tanh", "LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "LOG_SOFTMAX": "LogSoftmax",
}  # fmt: skip
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def refusal(node: Node) -> str:
    """Why the node cannot be written in ONNX, or nothing if it can."""
    if node.op not in RULES:
        return "no rule for this op"
    operands = [t for t in node.present_inputs if t.data is None or t.type not in ("INT32", "INT64")]
    if any(tensor.type != "FLOAT32" for tensor in (*operands, *node.outputs)):
        return "only float32, with constant shapes and axes"
    if not all(tensor.size for tensor in (*operands, *node.outputs)):
        return "an empty tensor"
    return ""


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def declare(write: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, write))
        return write

    return declare


@rule(*_SAME_OPERANDS)
def _same_operands(graph: OnnxGraph, node: Node) -> str:
    return graph.op(_SAME_OPERANDS[node.op], *node.inputs)


@rule(*_CLIPS)
def _clip(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Clip", node.inputs[0], *_CLIPS[node.op])


@rule("LEAKY_RELU")
def _leaky_relu(graph: OnnxGraph, node: Node) -> str:
    return graph.op("LeakyRelu", node.inputs[0], alpha=node.options["alpha"])


@rule("GELU")
def _gelu(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Gelu", node.inputs[0], approximate="tanh" if node.options["approximate"] else "none")


@rule("RSQRT")
def _rsqrt(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Reciprocal", graph.op("Sqrt", node.inputs[0]))


@rule("SQUARE", "SQUARED_DIFFERENCE")
def _square(graph: OnnxGraph, node: Node) -> str:
    base = graph.op("Identity" if node.op == "SQUARE" else "Sub", *node.inputs)
    return graph.op("Mul", base, base)


@rule("SOFTMAX")
def _softmax(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Softmax", graph.op("Mul", node.inputs[0], node.options["beta"]))


@rule(*_REDUCTIONS)
def _reduce(graph: OnnxGraph, node: Node) -> str:
    x, axes = node.inputs
    distinct = np.unique(axes.value % max(x.rank, 1))[: x.rank]
    keep = int(node.options["keep_dims"])
    return graph.op(_REDUCTIONS[node.op], x, distinct, keepdims=keep, noop_with_empty_axes=1)


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def _reshape(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Reshape", node.inputs[0], node.outputs[0].shape)


@rule("TRANSPOSE")
def _transpose(graph: OnnxGraph, node: Node) -> str:
    x, order = node.inputs
    return (
        graph.op("Transpose", x, perm=(order.value % x.rank).tolist()) if x.rank else graph.op("Identity", x)
    )


@rule("CONCATENATION")
def _concatenation(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Concat", *node.inputs, axis=node.options["axis"])


@rule("PAD")
def _pad(graph: OnnxGraph, node: Node) -> str:
    return graph.op("Pad", node.inputs[0], node.inputs[1].value.T.ravel())


@rule("SLICE")
def _slice(graph: OnnxGraph, node: Node) -> str:
    starts = node.inputs[1].value
    return graph.op("Slice", node.inputs[0], starts, starts + node.outputs[0].shape)


@rule("FULLY_CONNECTED")
def _fully_connected(graph: OnnxGraph, node: Node) -> str:
    x, weights, *bias = node.present_inputs
    rows = graph.op("Reshape", x, [-1, weights.shape[1]])
    return graph.op("Reshape", graph.op("Gemm", rows, weights, *bias, transB=1), node.outputs[0].shape)


@rule("BATCH_MATMUL")
def _batch_matmul(graph: OnnxGraph, node: Node) -> str:
    operands = (
        graph.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        if node.options[flag]
        else x
        for x, flag in zip(node.inputs, ("adj_x", "adj_y"), strict=True)
    )
    return graph.op("MatMul", *operands)


def _window(node: Node, sizes: tuple[int, ...], taps: tuple[int, ...]) -> dict[str, Any]:
    axes = window(node, sizes, taps)
    return {
        "kernel_shape": taps,
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "pads": [axis.before for axis in axes] + [axis.after for axis in axes],
    }


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(graph: OnnxGraph, node: Node) -> str:
    x, weights, *bias = node.present_inputs
    depthwise = node.op == "DEPTHWISE_CONV_2D"
    result = graph.op(
        "Conv",
        graph.op("Transpose", x, perm=_CHANNELS_FIRST),
        graph.op("Transpose", weights, perm=[3, 0, 1, 2] if depthwise else _CHANNELS_FIRST),
        *bias,
        group=x.shape[3] if depthwise else x.shape[3] // weights.shape[3],
        **_window(node, x.shape[1:3], weights.shape[1:3]),
    )
    return graph.op("Transpose", result, perm=_CHANNELS_LAST)


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(graph: OnnxGraph, node: Node) -> str:
    x, taps = node.inputs[0], (node.options["filter_height"], node.options["filter_width"])
    op = "MaxPool" if node.op == "MAX_POOL_2D" else "AveragePool"
    result = graph.op(op, graph.op("Transpose", x, perm=_CHANNELS_FIRST), **_window(node, x.shape[1:3], taps))
    return graph.op("Transpose", result, perm=_CHANNELS_LAST)


@rule("RESIZE_BILINEAR")
def _resize(graph: OnnxGraph, node: Node) -> str:
    batch, height, width, depth = node.outputs[0].shape
    mode = "align_corners" if node.options["align_corners"] else "asymmetric"
    result = graph.op(
        "Resize",
        graph.op("Transpose", node.inputs[0], perm=_CHANNELS_FIRST),
        "",
        "",
        [batch, depth, height, width],
        mode="linear",
        coordinate_transformation_mode="half_pixel" if node.options["half_pixel_centers"] else mode,
    )
    return graph.op("Transpose", result, perm=_CHANNELS_LAST)
