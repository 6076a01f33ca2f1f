"""The lowest version of each builtin that supports a node's types and options.

A runtime refuses versions that are newer than it is, so a higher one would only lose users. Each feature
below came with some version; a node needs the highest among the features that it uses.
"""

from collections.abc import Callable

from delegant import Node

# Versions by the type of the data that the op works on.
_BY_TYPE_TEXT = {
    "INT8:2": """ARG_MAX ARG_MIN DEPTH_TO_SPACE GREATER LESS_EQUAL LOG_SOFTMAX L2_NORMALIZATION SELECT
        SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM SUB ADD MUL GATHER SLICE SPLIT STRIDED_SLICE TRANSPOSE
        AVERAGE_POOL_2D MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT TANH LOGISTIC PAD
        PADV2 CONCATENATION SOFTMAX LESS GREATER_EQUAL PACK UNPACK BATCH_MATMUL TOPK_V2 EXP LOG SQRT ABS GELU
        REDUCE_PROD RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM MINIMUM SPACE_TO_BATCH_ND EQUAL NOT_EQUAL
        BATCH_TO_SPACE_ND FLOOR_MOD DEQUANTIZE TRANSPOSE_CONV""",
    "INT8:3": "CONV_2D DEPTHWISE_CONV_2D SVDF REVERSE_V2 TILE FILL FLOOR_DIV BROADCAST_TO SPARSE_TO_DENSE",
    "INT8:4": "FULLY_CONNECTED",
    "UINT8:2": "ABS GELU RELU UNPACK",
    "UINT8:3": "SPARSE_TO_DENSE",
    "INT16:2": "EXP LOG SQRT REDUCE_PROD LEAKY_RELU FLOOR_MOD",
    "INT16:3": """AVERAGE_POOL_2D MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT TANH PAD
        LOGISTIC PADV2 CONCATENATION SOFTMAX LESS GREATER_EQUAL PACK BATCH_MATMUL TOPK_V2 ABS GATHER_ND FILL
        FLOOR_DIV BROADCAST_TO DEQUANTIZE""",
    "INT16:4": """MUL GATHER SLICE SPLIT UNPACK RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM MINIMUM
        CONV_2D SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND NOT_EQUAL DYNAMIC_UPDATE_SLICE""",
    "INT16:5": "TRANSPOSE EQUAL DEPTHWISE_CONV_2D",
    "INT16:7": "FULLY_CONNECTED",
    "INT32:2": "SIGN",
    "INT32:3": "SPLIT",
    "INT32:5": "ABS",
    "INT64:2": "RANGE SPARSE_TO_DENSE",
    "INT64:4": "ADD SUB",
    "INT64:5": "MUL",
    "UINT32:2": "SELECT_V2",
    "UINT32:4": "PACK CONCATENATION SELECT",
    "UINT32:6": "SLICE",
    "UINT32:7": "MUL STRIDED_SLICE",
    "BOOL:2": "REVERSE_V2 FILL",
    "BOOL:3": "GATHER TRANSPOSE UNPACK STRIDED_SLICE ARG_MAX ARG_MIN",
    "BOOL:5": "GATHER_ND PAD PADV2",
    "STRING:2": "TILE SQUEEZE GATHER_ND FILL",
    "STRING:3": "SLICE EQUAL NOT_EQUAL",
    "STRING:5": "STRIDED_SLICE",
    "FLOAT32:2": "FLOOR_DIV",
    "FLOAT16:2": "SIN COS",
    "FLOAT16:3": "DEQUANTIZE GELU DYNAMIC_UPDATE_SLICE",
    "FLOAT16:4": "FILL SOFTMAX",
    "FLOAT16:5": "UNPACK",
    "FLOAT16:6": "ADD CONCATENATION",
    "FLOAT16:8": "MUL SLICE",
    "FLOAT16:9": "TRANSPOSE",
    "COMPLEX64:6": "MUL",
    "INT4:6": "DEQUANTIZE",
    "INT4:7": "GATHER",
}
_BY_TYPE = {
    (op, key.split(":")[0]): int(key.split(":")[1])
    for key, ops in _BY_TYPE_TEXT.items()
    for op in ops.split()
}
_DATA_INPUT = {"SPLIT": 1, "FILL": 1, "SELECT": 1, "SELECT_V2": 1, "SPARSE_TO_DENSE": 2, "TRANSPOSE_CONV": 1}
_CASTS = {"UINT32": 2, "INT8": 3, "UINT16": 4, "FLOAT64": 5, "FLOAT16": 5, "INT4": 6, "BFLOAT16": 7}

Feature = Callable[[Node], object]


def _option(name: str) -> Feature:
    return lambda node: node.options.get(name) not in (None, 0, "NONE", "FLOAT32", "DEFAULT")


def _input_is(position: int, type: str) -> Feature:
    return lambda node: node.inputs[position].type == type


def _rank_above(rank: int) -> Feature:
    return lambda node: max(tensor.rank for tensor in node.present_inputs) > rank


def _all(*features: Feature) -> Feature:
    return lambda node: all(feature(node) for feature in features)


def _hybrid(weights: int = 1) -> Feature:
    return _all(_input_is(0, "FLOAT32"), _input_is(weights, "INT8"))


def _per_channel(position: int) -> Feature:
    return lambda node: (found := node.inputs[position].quantization) and not found.is_per_tensor


def _plain_int16(node: Node) -> bool:
    return node.inputs[0].type == "INT16" and not node.inputs[0].quantization


def _rescales_int16(node: Node) -> bool:
    return node.inputs[0].type == "INT16" and not node.options.get("pot_scale_int16")


def _magnifies(node: Node) -> bool:
    a, b, result = (tensor.quantization for tensor in (*node.inputs, *node.outputs))
    return bool(a and b and result and a.scales.max() * b.scales.max() >= result.scales.max())


_ASYMMETRIC = _option("asymmetric_quantize_inputs")
_NARROW_BIAS = _all(_option("quantized_bias_type"), lambda node: node.outputs[0].type == "INT16")
_WIDE_BROADCAST = _all(_rank_above(4), lambda node: node.inputs[0].shape != node.inputs[1].shape)
_RECURRENT = {2: _hybrid(2), 3: _all(_hybrid(2), _ASYMMETRIC)}

_BY_FEATURE: dict[str, dict[int, Feature]] = {
    "CONV_2D": {
        2: _hybrid(),
        5: _all(_hybrid(), _per_channel(1)),
        6: lambda node: node.inputs[0].shape[3:] not in (node.inputs[1].shape[3:], ()),
        7: _input_is(1, "INT4"),
        8: _NARROW_BIAS,
    },
    "DEPTHWISE_CONV_2D": {
        2: lambda node: (node.options["dilation_w_factor"], node.options["dilation_h_factor"]) != (1, 1),
        4: _hybrid(),
        6: _all(_hybrid(), _per_channel(1)),
        7: _input_is(1, "INT4"),
    },
    "FULLY_CONNECTED": {
        2: _option("weights_format"),
        3: _hybrid(),
        5: _option("keep_num_dims"),
        6: lambda node: len(node.inputs) == 2,
        8: lambda node: node.inputs[1].sparsity,
        9: _all(_hybrid(), _ASYMMETRIC),
        10: _input_is(1, "INT4"),
        11: _NARROW_BIAS,
        12: _all(_hybrid(), _per_channel(1)),
    },
    "TRANSPOSE_CONV": {
        3: lambda node: node.optional(3),
        4: _option("fused_activation_function"),
        5: _NARROW_BIAS,
    },
    "BATCH_MATMUL": {4: _all(_hybrid(), _ASYMMETRIC)},
    "EMBEDDING_LOOKUP": {3: _input_is(1, "INT8"), 4: _per_channel(1)},
    "SVDF": {2: _hybrid(), 4: _all(_hybrid(), _ASYMMETRIC)},
    "LSTM": {2: lambda node: node.options["kernel_type"] == "BASIC", 3: _hybrid(2), 4: _RECURRENT[3]},
    "RNN": _RECURRENT,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _RECURRENT,
    "BIDIRECTIONAL_SEQUENCE_RNN": _RECURRENT,
    "BIDIRECTIONAL_SEQUENCE_LSTM": _RECURRENT,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {**_RECURRENT, 4: _option("diagonal_recurrent_tensors")},
    "ADD": {3: _rescales_int16, 5: _plain_int16},
    "SUB": {3: _WIDE_BROADCAST, 5: _rescales_int16},
    "MUL": {3: _magnifies, 7: _plain_int16},
    "DIV": {2: _WIDE_BROADCAST},
    "MAXIMUM": {3: _WIDE_BROADCAST},
    "MINIMUM": {3: _WIDE_BROADCAST},
    "ABS": {4: _plain_int16},
    "FAKE_QUANT": {2: _option("narrow_range")},
    "QUANTIZE": {
        2: lambda node: node.outputs[0].type == "INT16",
        3: lambda node: (found := node.outputs[0].quantization) and not found.is_per_tensor,
    },
    "DEQUANTIZE": {5: _all(_input_is(0, "INT8"), _per_channel(0))},
    "GATHER": {5: _option("batch_dims"), 6: _input_is(1, "INT16")},
    "GATHER_ND": {4: _input_is(1, "INT16")},
    "TRANSPOSE": {4: _rank_above(4), 6: _rank_above(5), 8: _rank_above(6)},
    "SLICE": {5: _rank_above(4)},
    "STRIDED_SLICE": {
        4: _rank_above(4),
        6: lambda node: node.options["ellipsis_mask"] or node.options["new_axis_mask"],
        8: _option("offset"),
    },
    "PAD": {4: _rank_above(4)},
    "PADV2": {4: _rank_above(4)},
    "SELECT": {3: _rank_above(4)},
    "SPACE_TO_BATCH_ND": {3: lambda node: node.inputs[0].rank != 4},
    "BATCH_TO_SPACE_ND": {3: lambda node: node.inputs[0].rank != 4},
    "RESIZE_BILINEAR": {3: _option("half_pixel_centers")},
    "RESIZE_NEAREST_NEIGHBOR": {
        3: lambda node: node.options["half_pixel_centers"] or node.options["align_corners"]
    },
    "DYNAMIC_UPDATE_SLICE": {2: _input_is(2, "INT64")},
    "WHERE": {2: lambda node: node.inputs[0].type != "BOOL"},
    "BROADCAST_TO": {2: lambda node: True},  # Version 1 was withdrawn.
}


def lowest_version(node: Node) -> int:
    if node.is_custom or not node.inputs:
        return node.version
    if node.op == "CAST":
        return max(_CASTS.get(tensor.type, 1) for tensor in (*node.inputs, *node.outputs))
    data = node.optional(_DATA_INPUT.get(node.op, 0))
    by_type = _BY_TYPE.get((node.op, data.type), 1) if data else 1
    return max([by_type, *(version for version, uses in _BY_FEATURE.get(node.op, {}).items() if uses(node))])
