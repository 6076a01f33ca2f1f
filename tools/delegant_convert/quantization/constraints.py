"""What the format's integer kernels can do, and what they ask of their tensors' scales."""

import math
from enum import Enum, auto

from delegant.conventions.quantization import ACTIVATION_BOUNDS
from delegant_convert.editing import Op, Value, reference
from delegant_convert.quantization.grids import UNBOUNDED, Grid, Range


class Kind(Enum):
    WEIGHTED = auto()  # Sums inputs times weights.
    RESCALES = auto()  # Each tensor has a grid of its own.
    CLAMPS = auto()  # The same, but it has no work left if its input is on its output's grid.
    MOVES = auto()  # One grid for all, and it makes no difference whether values saturate before or after.
    BLENDS = auto()  # One grid for all, and the input must fit it too.
    RANKS = auto()  # Gives places or booleans.
    RECURS = auto()


_NAMES = {
    Kind.WEIGHTED: "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
    Kind.RESCALES: """ABS ADD BATCH_MATMUL DIV ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG
        LOGISTIC LOG_SOFTMAX MEAN MUL PRELU REDUCE_PROD RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUB SUM TANH""",
    Kind.CLAMPS: "FAKE_QUANT RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1",
    Kind.MOVES: """BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE
        EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD
        PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE
        SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK""",
    Kind.BLENDS: "AVERAGE_POOL_2D RESIZE_BILINEAR TOPK_V2",
    Kind.RANKS: "ARG_MAX ARG_MIN EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    Kind.RECURS: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}

# Our kernels have these forms, and LiteRT's do not.
_NOT_IN_LITERT = {
    "INT8": "",
    "UINT8": "DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP FILL REDUCE_PROD",
    "INT16": """ARG_MAX ARG_MIN DEPTH_TO_SPACE EMBEDDING_LOOKUP REDUCE_PROD RELU_0_TO_1 RELU_N1_TO_1
        SPACE_TO_DEPTH""",
}
# These are written in integers only when float is ruled out.
_LAST_RESORTS = {
    "DIV": "its integer form fails on a divisor that rounds to zero",
    "SQRT": "its integer form rounds down",
    "REDUCE_PROD": "its integer form rounds after every factor",
} | dict.fromkeys(_NAMES[Kind.RANKS].split()[2:], "its integer form compares in steps of 1/256")
# These do no arithmetic on floats, so they are allowed where float is ruled out.
CARRIERS = (
    "ASSIGN_VARIABLE",
    "CAST",
    "IF",
    "READ_VARIABLE",
    "STABLEHLO_CASE",
    "STABLEHLO_COMPOSITE",
    "WHILE",
)
SHAPE_READERS = ("RANK", "SHAPE")

# For each op: the 8-bit output's scale and lowest value, then the 16-bit output's scale.
_FIXED = {
    "LOGISTIC": (2**-8, 0, 2**-15),
    "SOFTMAX": (2**-8, 0, 2**-15),
    "TANH": (2**-7, -1, 2**-15),
    "L2_NORMALIZATION": (2**-7, -1, 2**-15),
    "LOG_SOFTMAX": (2**-4, -255 / 16, 2**-11),
}
_CURVE_BOUNDS = {"LOGISTIC": (0, 1), "SOFTMAX": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1)}


def kind_of(op: Op) -> Kind | None:
    return None if op.is_custom else _KINDS.get(op.name)


def floats(values: list[Value]) -> list[Value]:
    return [value for value in values if value is not None and value.type == "FLOAT32"]


def activations(values: list[Value]) -> list[Value]:
    return [value for value in floats(values) if value.data is None and not value.is_variable]


def weighted_operands(op: Op) -> tuple[Value, Value, Value | None]:
    """The input, the weights and the bias."""
    first = 2 if op.name == "TRANSPOSE_CONV" else 0
    return op.inputs[first], op.inputs[1], op.optional(bias_position(op))


def bias_position(op: Op) -> int:
    return 3 if op.name == "TRANSPOSE_CONV" else 2


def channel_axis(op: Op) -> int:
    """The axis of the weights that runs over the output's channels."""
    return 3 if op.name == "DEPTHWISE_CONV_2D" else 0


def refusal(op: Op, type: str, integer_only: bool) -> str | None:
    """Why the op cannot run on activations of this type, if it cannot."""
    kind = kind_of(op)
    if op.name == "FAKE_QUANT":
        return (
            None if op.options["num_bits"] == 8 and type != "INT16" else f"its grid is not {type.lower()}'s"
        )
    if (
        not kind
        or type not in reference.operators()[op.name].types
        or op.name in _NOT_IN_LITERT[type].split()
    ):
        return f"it has no {type.lower()} form"
    if op.name in _LAST_RESORTS and not integer_only:
        return _LAST_RESORTS[op.name]
    if kind is Kind.RECURS:
        return _lstm_refusal(op)
    if op.options.get("fused_activation_function", "NONE") not in ("NONE", *ACTIVATION_BOUNDS):
        return f"its {type.lower()} form cannot fuse that activation"
    if op.name == "CONCATENATION" and op.options["fused_activation_function"] != "NONE":
        return f"its {type.lower()} form cannot fuse an activation"
    if any(value.is_variable for value in op.present_inputs):
        return "it reads a variable tensor"
    if kind is Kind.WEIGHTED and (bias := weighted_operands(op)[2]) and bias.data is None:
        return "its bias is not constant"
    return None


def _lstm_refusal(op: Op) -> str | None:
    if any(op.optional(position) for position in (9, 10, 11, 16, 20, 21, 22, 23)):
        return "peepholes, projection and normalization are not quantized"
    if op.options["fused_activation_function"] != "TANH" or op.options["diagonal_recurrent_tensors"]:
        return "only the cell with tanh and full recurrent weights has an int8 form"
    return "its weights are not constant" if activations(op.inputs[1:]) else None


def fixed_grid(op: Op, type: str) -> Grid | None:
    """The grid that the op's output must have, if there is one."""
    if op.name not in _FIXED:
        return None
    scale, low, fine_scale = _FIXED[op.name]
    if type == "INT16":
        return Grid(type, fine_scale)
    return Grid("UINT8", scale, round(-low / scale)).stored_as(type)


def output_bounds(op: Op) -> Range:
    """What the op's results lie within, whatever its inputs are."""
    name = op.options.get("fused_activation_function", op.name)
    return Range(*_CURVE_BOUNDS.get(op.name) or ACTIVATION_BOUNDS.get(name, UNBOUNDED))


def input_bounds(op: Op, type: str) -> Range:
    """Past these, the op's quantized result no longer depends on its input."""
    steps = 2**16 if type == "INT16" else 2**8
    tail = math.log(4 * steps)
    bounds = {
        "LOGISTIC": (-tail, tail),
        "TANH": (-tail / 2, tail / 2),
        "ELU": (-tail - 2, math.inf),
        "GELU": (-math.sqrt(2 * tail) - 0.5, math.inf),
        "HARD_SWISH": (-3.0, math.inf),
    }
    return Range(*(ACTIVATION_BOUNDS | bounds).get(op.name, UNBOUNDED))


def least_output_scale(op: Op, inputs: list[Value]) -> float:
    """Below this, a kernel's fixed-point factor overflows. `inputs` are the op's quantized operands."""
    scales = [float(value.quantization.scales.max()) for value in inputs if value and value.quantization]
    is_wide = inputs[0].type == "INT16"
    if kind_of(op) is Kind.WEIGHTED or op.name == "BATCH_MATMUL":
        return scales[0] * scales[1] / 127
    if op.name in ("ADD", "SUB"):
        return max(scales) / 2 ** (13 if is_wide else 18)
    if op.name == "MUL":
        return scales[0] * scales[1] / (1 if is_wide else 2**14)
    if op.name == "SQUARED_DIFFERENCE":
        return max(scales) ** 2 / 2**11
    if op.name in ("HARD_SWISH", "MEAN", "SUM"):
        return scales[0] / 127
    return scales[0] / 2**14 if kind_of(op) is Kind.CLAMPS or op.name in ("LEAKY_RELU", "PRELU") else 0.0
