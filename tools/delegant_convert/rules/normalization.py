"""Batch, layer and response normalization."""

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode


@rules.op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    graph: Emitter, node: SourceNode, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    layout, epsilon = node["data_format"], node["epsilon"]

    def by_channel(vector: Value) -> Value:
        return graph.reshape(vector, [-1] + [1] * (len(layout) - 2)) if layout[1] == "C" else vector

    if not node["is_training"]:
        factor = graph.op("MUL", scale, graph.op("RSQRT", graph.op("ADD", variance, epsilon)))
        shift = graph.op("SUB", offset, graph.op("MUL", mean, factor))
        return [graph.op("ADD", graph.op("MUL", x, by_channel(factor)), by_channel(shift)), mean, variance]
    if rows := _rows_behind(x, layout):
        normal = graph.op("RESHAPE", _standardized(graph, rows, [rows.rank - 1], epsilon), graph.shape(x))
    else:
        normal = _standardized(graph, x, [axis for axis, name in enumerate(layout) if name != "C"], epsilon)
    return [graph.op("ADD", graph.op("MUL", normal, by_channel(scale)), by_channel(offset))]


def _rows_behind(x: Value, layout: str) -> Value | None:
    """Keras 2 normalizes layers by presenting each row as a channel. This is the tensor before that."""
    if layout != "NCHW" or not (reshape := x.made_by("RESHAPE")) or not (x.shape and reshape.inputs[0].shape):
        return None
    rows = reshape.inputs[0]
    return rows if (x.shape[0], *x.shape[2:]) == (1, rows.dims[-1], 1) else None


def _standardized(graph: Emitter, x: Value, axes: list[int], epsilon: float) -> Value:
    centered = graph.op("SUB", x, graph.op("MEAN", x, axes, keep_dims=True))
    variance = graph.op("MEAN", graph.op("MUL", centered, centered), axes, keep_dims=True)
    return graph.op("MUL", centered, graph.op("RSQRT", graph.op("ADD", variance, epsilon)))


@rules.op("LRN")
def local_response(graph: Emitter, node: SourceNode, x: Value) -> Value:
    options = {name: node[name] for name in ("bias", "alpha", "beta")}
    return graph.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=node["depth_radius"], **options)
