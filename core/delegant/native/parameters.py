"""Fills a builtin's C parameter struct from its options."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from delegant.model.enums import ENUMS
from delegant.model.graph import Node
from delegant.model.schema import OPTIONS_TABLES, Field, fields
from delegant.native.abi import TYPE_CODES, CData, ffi

# TfLiteXParams holds the fields of XOptions in order, with its length after each vector. These depart.
_RENAMED = {
    "Conv2D": "Conv", "DepthwiseConv2D": "DepthwiseConv", "Pool2D": "Pool", "MirrorPad": "MirrorPadding",
    "LocalResponseNormalization": "LocalResponseNorm", "StableHLOComposite": "StablehloComposite",
}  # fmt: skip
_REORDERED = {
    "Conv3D": """padding stride_w stride_h stride_d dilation_w_factor dilation_h_factor dilation_d_factor
        fused_activation_function""",
    "Bucketize": "#boundaries boundaries",
    "StablehloPad": "edge_padding_low edge_padding_high interior_padding",
    "StablehloReduceWindow": """window_dimensions window_strides base_dilations window_dilations padding
        body_subgraph_index""",
    "StableHLOComposite": """name decomposition_subgraph_index version composite_attributes
        #composite_attributes""",
}
_ZERO_MEANS_UNKNOWN = ("Padding", "MirrorPadMode", "RngAlgorithm")

# A plugin from a later release may read fields past the ones that the header knows, and must find zeros.
_ROOM_TO_GROW = 64


@cache
def _layout(op: str) -> tuple[CData, list[tuple[str, CData, Field, bool]]] | None:
    """The struct, and for each member its name, its type, its option, and whether it is that one's length."""
    table = OPTIONS_TABLES.get(op, "")
    stem = table.removesuffix("Options")
    if (name := f"TfLite{_RENAMED.get(stem, stem)}Params") not in ffi.list_types()[0]:
        return None
    options = {field.name: field for field in fields(table)}
    in_order = " ".join(f"{f.name} #{f.name}" if f.is_vector else f.name for f in options.values())
    struct = ffi.typeof(name)
    pairs = zip(struct.fields, _REORDERED.get(stem, in_order).split(), strict=False)
    return struct, [
        (n, member.type, options[word.lstrip("#")], word[0] == "#") for (n, member), word in pairs
    ]


def builtin_parameters(node: Node, kept: list[object]) -> CData:
    """The struct's address, or null if the op has none. Its memory lasts as long as `kept`."""
    if node.is_custom or not (layout := _layout(node.op)):
        return ffi.NULL
    struct, members = layout
    kept.append(memory := ffi.new("char[]", ffi.sizeof(struct) + _ROOM_TO_GROW))
    parameters = ffi.cast(ffi.getctype(struct, "*"), memory)
    if node.op == "CAST" and set(node.options.values()) == {"FLOAT32"}:
        return parameters  # Converters leave these options out, which C must see as "no type".
    for name, ctype, field, is_length in members:
        value: Any = len(node.options[field.name]) if is_length else _c_value(field, node.options)
        if ctype.kind == "pointer":
            kept.append(value := ffi.new(ffi.getctype(ctype.item, "[]"), value))
        elif ctype.kind == "array" and len(value) > ctype.length:
            raise ValueError(f"{node} has {len(value)} values in {field.name}, and C holds {ctype.length}")
        elif field.type == "i64" and not field.is_vector:
            value = ffi.cast(ctype, value)  # A 64-bit seed is cut down to an int.
        setattr(parameters, name, value)
    return parameters


def _c_value(field: Field, options: Mapping[str, Any]) -> Any:
    value = options[field.name]
    if field.type == "TensorType":
        return TYPE_CODES[value]
    if field.type in ENUMS:
        return ENUMS[field.type].index(value) + (field.type in _ZERO_MEANS_UNKNOWN)
    return value.encode() if field.type == "string" else value
