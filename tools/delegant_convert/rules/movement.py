"""Constants, shapes, and ops that rearrange or repeat a tensor."""

from typing import Any

import numpy as np

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode


@rules.op("Const", "HostConst")
def const(graph: Emitter, node: SourceNode) -> Any:
    if node not in graph.known:
        graph.known[node] = graph.constant(node["value"], node["dtype"])
    return graph.known[node]


@rules.op("Placeholder")
def placeholder(graph: Emitter, node: SourceNode) -> None:
    raise ValueError("the outputs depend on this placeholder, so it must be one of the inputs")


@rules.op(
    "Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics",
    "CheckNumericsV2", "PlaceholderWithDefault", "EnsureShape", "DeepCopy",
)  # fmt: skip
def identity(graph: Emitter, node: SourceNode, *inputs: Any) -> tuple[Any, ...]:
    return inputs


@rules.op("Print")
def first_input(graph: Emitter, node: SourceNode, x: Value, *printed: Value) -> Value:
    return x


@rules.op("Shape", "ShapeN")
def shape(graph: Emitter, node: SourceNode, *inputs: Value) -> list[Value]:
    return [graph.cast(graph.shape(x), node["out_type"]) for x in inputs]


@rules.op("Size")
def size(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.cast(graph.op("REDUCE_PROD", graph.shape(x), [0]), node["out_type"])


@rules.op("Rank")
def rank(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("RANK", x, type="INT32") if x.shape is None else graph.constant(x.rank)


@rules.op("Reshape")
def reshape(graph: Emitter, node: SourceNode, x: Value, shape: Value) -> Value:
    return graph.op("RESHAPE", x, graph.int32(shape))


@rules.op("ExpandDims")
def expand_dims(graph: Emitter, node: SourceNode, x: Value, axis: Value) -> Value:
    return graph.op("EXPAND_DIMS", x, graph.int32(axis))


@rules.op("Squeeze")
def squeeze(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("SQUEEZE", x, squeeze_dims=tuple(node["squeeze_dims"]))


@rules.op("Transpose")
def transpose(graph: Emitter, node: SourceNode, x: Value, order: Value) -> Value:
    if order.data is None:
        return graph.op("TRANSPOSE", x, graph.int32(order))
    return graph.transpose(x, (order.data % max(order.data.size, 1)).tolist())


@rules.op("Concat")
def concat_axis_first(graph: Emitter, node: SourceNode, axis: Value, *parts: Value) -> Value:
    return concat(graph, node, *parts, axis)


@rules.op("ConcatV2")
def concat(graph: Emitter, node: SourceNode, *inputs: Value) -> Value:
    axis = int(inputs[-1].value)
    parts = [part for part in inputs[:-1] if not part.shape or part.shape[axis]] or inputs[:1]
    return parts[0] if len(parts) == 1 else graph.op("CONCATENATION", *parts, axis=axis)


def stacked(graph: Emitter, parts: list[Value], axis: int = 0) -> Value:
    if parts[0].type == "BOOL":  # PACK does not take it.
        return graph.op("CONCATENATION", *(graph.op("EXPAND_DIMS", part, axis) for part in parts), axis=axis)
    return graph.op("PACK", *parts, values_count=len(parts), axis=axis)


@rules.op("Pack")
def pack(graph: Emitter, node: SourceNode, *parts: Value) -> Value:
    return stacked(graph, list(parts), node["axis"])


def unstacked(graph: Emitter, x: Value, count: int, axis: int = 0) -> list[Value]:
    if x.type in ("INT64", "STRING"):  # UNPACK does not take them.
        return [graph.op("GATHER", x, place, axis=axis) for place in range(count)]
    return graph.ops("UNPACK", [x], [x.type] * count, num=count, axis=axis)


@rules.op("Unpack")
def unpack(graph: Emitter, node: SourceNode, x: Value) -> list[Value]:
    return unstacked(graph, x, node["num"], node["axis"])


@rules.op("Split")
def split(graph: Emitter, node: SourceNode, axis: Value, x: Value) -> list[Value]:
    count = node["num_split"]
    return graph.ops("SPLIT", [axis, x], [x.type] * count, num_splits=count) if count > 1 else [x]


@rules.op("SplitV")
def split_v(graph: Emitter, node: SourceNode, x: Value, sizes: Value, axis: Value) -> list[Value]:
    count = node["num_split"]
    if sizes.data is not None and len(set(sizes.data.tolist())) == 1:
        return split(graph, node, axis, x)
    return graph.ops("SPLIT_V", [x, graph.int32(sizes), axis], [x.type] * count, num_splits=count)


@rules.op("Pad", "PadV2")
def pad(graph: Emitter, node: SourceNode, x: Value, amounts: Value, filler: Value | None = None) -> Value:
    if filler is None or filler.data == 0:
        return graph.op("PAD", x, graph.int32(amounts))
    return graph.op("PADV2", x, graph.int32(amounts), filler)


@rules.op("MirrorPad")
def mirror_pad(graph: Emitter, node: SourceNode, x: Value, amounts: Value) -> Value:
    return graph.op("MIRROR_PAD", x, graph.int32(amounts), mode=node["mode"])


@rules.op("Tile")
def tile(graph: Emitter, node: SourceNode, x: Value, counts: Value) -> Value:
    return graph.op("TILE", x, graph.int32(counts))


@rules.op("BroadcastTo")
def broadcast_to(graph: Emitter, node: SourceNode, x: Value, shape: Value) -> Value:
    return graph.op("BROADCAST_TO", x, graph.int32(shape))


@rules.op("BroadcastArgs")
def broadcast_args(graph: Emitter, node: SourceNode, a: Value, b: Value) -> Value:
    return graph.op("BROADCAST_ARGS", a, b)


@rules.op("Fill")
def fill(graph: Emitter, node: SourceNode, shape: Value, filler: Value) -> Value:
    return graph.op("FILL", graph.int32(shape), filler)


@rules.op("Empty")
def empty(graph: Emitter, node: SourceNode, shape: Value) -> Value:
    return fill(graph, node, shape, graph.constant(0, node["dtype"]))


@rules.op("ZerosLike", "OnesLike")
def filled_like(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("FILL", graph.shape(x), graph.like(x, node.op == "OnesLike"))


@rules.op("Range")
def range_of(graph: Emitter, node: SourceNode, start: Value, limit: Value, step: Value) -> Value:
    result = graph.op("RANGE", start, limit, step)
    result.refine((-1,))
    return result


@rules.op("ReverseV2")
def reverse(graph: Emitter, node: SourceNode, x: Value, axes: Value) -> Value:
    for axis in axes.value.tolist():  # The kernel takes only neighbouring axes together.
        x = graph.op("REVERSE_V2", x, [axis % x.rank])
    return x


@rules.op("ReverseSequence")
def reverse_sequence(graph: Emitter, node: SourceNode, x: Value, lengths: Value) -> Value:
    return graph.op("REVERSE_SEQUENCE", x, lengths, seq_dim=node["seq_dim"], batch_dim=node["batch_dim"])


@rules.op("Roll")
def roll(graph: Emitter, node: SourceNode, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(shifts.value.ravel().tolist(), axes.value.ravel().tolist(), strict=True):
        tail = graph.op("FLOOR_MOD", shift, graph.sizes(x)[axis])
        parts = graph.ops("SPLIT_V", [x, graph.vector([-1, tail]), axis], [x.type] * 2, num_splits=2)
        rolled = graph.op("CONCATENATION", *parts[::-1], axis=axis)
        rolled.refine(x.shape)
        x = rolled
    return x


@rules.op("MatrixBandPart")
def band_part(graph: Emitter, node: SourceNode, x: Value, lower: Value, upper: Value) -> Value:
    rows, columns = (graph.op("RANGE", 0, size, 1) for size in graph.sizes(x)[-2:])
    above = graph.op("SUB", graph.reshape(columns, [1, -1]), graph.reshape(rows, [-1, 1]))
    if lower.value >= 0:
        x = graph.op("SELECT_V2", graph.op("GREATER_EQUAL", above, -int(lower.value)), x, graph.like(x, 0))
    if upper.value >= 0:
        x = graph.op("SELECT_V2", graph.op("LESS_EQUAL", above, int(upper.value)), x, graph.like(x, 0))
    return x


@rules.op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(graph: Emitter, node: SourceNode, diagonal: Value, *settings: Value) -> Value:
    if settings and [np.ravel(setting.value).tolist() for setting in settings] != [[0], [-1], [-1], [0]]:
        raise ValueError("only a square matrix with a main diagonal and zeros elsewhere is supported")
    return graph.op("MATRIX_DIAG", diagonal)


@rules.op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(graph: Emitter, node: SourceNode, x: Value, diagonal: Value, *offset: Value) -> Value:
    if offset and offset[0].value.any():
        raise ValueError("only the main diagonal is supported")
    return graph.op("MATRIX_SET_DIAG", x, diagonal)
