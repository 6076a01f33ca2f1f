"""Slices, gathers, scatters and searches."""

import numpy as np

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_SEGMENTS = {
    f"UnsortedSegment{kind}": f"UNSORTED_SEGMENT_{kind.upper()}" for kind in ("Sum", "Prod", "Max", "Min")
}


@rules.op("Slice")
def slice_of(graph: Emitter, node: SourceNode, x: Value, begin: Value, size: Value) -> Value:
    return graph.op("SLICE", x, graph.int32(begin), graph.int32(size))


@rules.op("StridedSlice")
def strided_slice(graph: Emitter, node: SourceNode, x: Value, *bounds: Value) -> Value:
    """Spells the slice out for every axis: the plainest form is the one that delegates take."""
    masks, vectors = {name: node[name] for name in _MASKS}, [graph.int32(bound) for bound in bounds]
    if x.shape is None or (count := bounds[0].size) is None:
        return graph.op("STRIDED_SLICE", x, *vectors, **masks)

    def has(mask: str, place: int) -> bool:
        return bool(masks[mask] >> place & 1)

    named = sum(not has("ellipsis_mask", place) and not has("new_axis_mask", place) for place in range(count))
    places: list[int] = []  # For each axis, its place in the bounds, or `count` if it is taken whole.
    new_axes: list[int] = []
    for place in range(count):
        if has("ellipsis_mask", place):
            places += [count] * (x.rank - named)
        elif has("new_axis_mask", place):
            new_axes.append(len(new_axes) + sum(not has("shrink_axis_mask", p) for p in places))
        else:
            places.append(place)
    places += [count] * (x.rank - len(places))
    if places:
        vectors = [
            graph.op("GATHER", graph.op("CONCATENATION", vector, [whole]), places)
            if places != [*range(count)]
            else vector
            for vector, whole in zip(vectors, (0, 0, 1), strict=True)
        ]
        masks["begin_mask"] |= 1 << count
        masks["end_mask"] |= 1 << count
        spread = {
            mask: sum(has(mask, place) << axis for axis, place in enumerate(places))
            for mask in ("begin_mask", "end_mask", "shrink_axis_mask")
        }
        x = graph.op("STRIDED_SLICE", x, *vectors, type=None, **spread)
    for axis in new_axes:
        x = graph.op("EXPAND_DIMS", x, axis)
    return x


@rules.op("Gather", "GatherV2")
def gather(graph: Emitter, node: SourceNode, x: Value, indices: Value, axis: Value | None = None) -> Value:
    batch_dims = node.get("batch_dims", 0)
    along = batch_dims if axis is None else int(axis.value)
    return graph.op("GATHER", x, indices, axis=along, batch_dims=batch_dims)


@rules.op("GatherNd")
def gather_nd(graph: Emitter, node: SourceNode, x: Value, indices: Value) -> Value:
    return graph.op("GATHER_ND", x, indices)


@rules.op("ScatterNd")
def scatter_nd(graph: Emitter, node: SourceNode, indices: Value, updates: Value, shape: Value) -> Value:
    return graph.op("SCATTER_ND", graph.int32(indices), updates, graph.int32(shape), type=updates.type)


@rules.op("TensorScatterAdd", "TensorScatterSub")
def scatter_add(graph: Emitter, node: SourceNode, x: Value, indices: Value, updates: Value) -> Value:
    return graph.op(node.op[-3:].upper(), x, scatter_nd(graph, node, indices, updates, graph.shape(x)))


@rules.op("TensorScatterUpdate")
def scatter_update(graph: Emitter, node: SourceNode, x: Value, indices: Value, updates: Value) -> Value:
    """SCATTER_ND adds what lands on one place, so updates that repeat an index give their mean."""
    hits = scatter_nd(
        graph, node, indices, graph.op("FILL", graph.shape(updates), graph.like(x, 1)), graph.shape(x)
    )
    total = scatter_nd(graph, node, indices, updates, graph.shape(x))
    mean = graph.op("DIV", total, graph.op("MAXIMUM", hits, graph.like(x, 1)))
    return graph.op("SELECT_V2", graph.op("EQUAL", hits, graph.like(x, 0)), x, mean)


@rules.op("XlaDynamicUpdateSlice")
def dynamic_update_slice(graph: Emitter, node: SourceNode, x: Value, update: Value, start: Value) -> Value:
    return graph.op("DYNAMIC_UPDATE_SLICE", x, update, graph.int32(start))


@rules.op("SparseToDense")
def sparse_to_dense(
    graph: Emitter, node: SourceNode, indices: Value, shape: Value, values: Value, rest: Value
) -> Value:
    return graph.op("SPARSE_TO_DENSE", indices, shape, values, rest, type=values.type)


@rules.op("OneHot")
def one_hot(graph: Emitter, node: SourceNode, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return graph.op("ONE_HOT", graph.int32(indices), depth, on, off, axis=node["axis"])


@rules.op("Where")
def where(graph: Emitter, node: SourceNode, x: Value) -> Value:
    result = graph.op("WHERE", x, type="INT64")
    result.refine((-1, -1 if x.shape is None else x.rank))
    return result


@rules.op("TopKV2")
def top_k(graph: Emitter, node: SourceNode, x: Value, count: Value) -> list[Value]:
    values, indices = graph.ops("TOPK_V2", [x, graph.int32(count)], [x.type, "INT32"])
    return [values, graph.cast(indices, node.get("index_type", "INT32"))]


@rules.op("Unique")
def unique(graph: Emitter, node: SourceNode, x: Value) -> list[Value]:
    return graph.ops("UNIQUE", [x], [x.type, node["out_idx"]], idx_out_type=node["out_idx"])


@rules.op("ListDiff")
def list_diff(graph: Emitter, node: SourceNode, x: Value, removed: Value) -> list[Value]:
    (places,) = np.nonzero(~np.isin(x.value, removed.value))
    return [graph.constant(x.value[places]), graph.constant(places, node["out_idx"])]


@rules.op("InvertPermutation")
def invert_permutation(graph: Emitter, node: SourceNode, order: Value) -> Value:
    return graph.constant(np.argsort(order.value), order.type)


@rules.op("SegmentSum")
def segment_sum(graph: Emitter, node: SourceNode, x: Value, segments: Value) -> Value:
    return graph.op("SEGMENT_SUM", x, graph.int32(segments))


@rules.op(*_SEGMENTS)
def unsorted_segments(graph: Emitter, node: SourceNode, x: Value, segments: Value, count: Value) -> Value:
    return graph.op(_SEGMENTS[node.op], x, graph.int32(segments), graph.int32(count))


@rules.op("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5")
def non_max_suppression(graph: Emitter, node: SourceNode, *inputs: Value) -> list[Value]:
    is_soft = node.op.endswith("5")
    types = ["INT32", "FLOAT32", "INT32"] if is_soft else ["INT32", "INT32"]
    *selected, count = graph.ops(f"NON_MAX_SUPPRESSION_V{5 if is_soft else 4}", inputs, types)
    if not node.get("pad_to_max_output_size"):
        selected = [graph.op("SLICE", padded, [0], graph.vector([count])) for padded in selected]
    return [*selected, count]
