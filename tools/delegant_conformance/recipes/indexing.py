"""Ops that gather, scatter, sort and look up."""

from typing import Any

import numpy as np

from delegant import Level, Sparsity, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import POSITIVE, Sketch


@recipe("GATHER")
def _gather(s: Sketch) -> Tensor:
    shape, table_is_constant = s.shape(1, 1 if s.type == "STRING" else 4), s.chance(0.3)
    x, axis = (s.constant if table_is_constant else s.input)(shape), s.size(0, len(shape) - 1)
    batch_dims = s.pick(0, 0, min(axis, 1))
    sizes = (*shape[:batch_dims], *s.pick((s.size(),), (2, s.size()), ()))
    indices = s.indices(sizes, shape[axis], s.pick("INT32", "INT64"), fed=1 if table_is_constant else 0.5)
    return s.apply(x, indices, axis=axis, batch_dims=batch_dims)


@recipe("GATHER_ND")
def _gather_nd(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    depth = s.size(1, x.rank)
    return s.apply(x, s.indices((s.size(), depth), x.shape[:depth], s.pick("INT32", "INT64")))


@recipe("SCATTER_ND")
def _scatter_nd(s: Sketch) -> Tensor:
    s.is_quantized, shape, count = False, s.shape(2, 3), s.size(1, 3)
    updates = s.input((count, *shape[1:]))
    return s.apply(s.indices((count, 1), shape[0]), updates, s.fixed(shape), like=updates)


@recipe("SPARSE_TO_DENSE")
def _sparse_to_dense(s: Sketch) -> Tensor:
    values = s.input(s.pick((3,), ()))
    indices = s.fixed([[0, 1], [1, 0], [2, s.size(0, 3)]], fed=0.5)
    return s.apply(indices, s.fixed([s.size(3, 5), 4]), values, s.operand((), like=values), like=values)


@recipe("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    update = s.input(tuple(s.size(1, size) for size in x.shape), like=x)
    return s.apply(x, update, s.indices((x.rank,), x.shape))


@recipe("ONE_HOT")
def _one_hot(s: Sketch) -> Tensor:
    s.is_quantized, depth = False, s.size(2, 9)
    indices, on = s.indices(s.shape(1, 2), depth + 1, fed=1), s.constant((), POSITIVE)
    return s.apply(indices, s.fixed(depth), on, s.fixed(0, s.type), like=on, axis=s.pick(-1, 0, 1))


@recipe("WHERE")
def _where(s: Sketch) -> Tensor:
    s.is_quantized = False
    return s.apply(s.input(s.shape(1, 3), (-0.2, 0.2)), type="INT64")


@recipe("UNIQUE")
def _unique(s: Sketch) -> list[Tensor]:
    x, type = s.input((s.size(1, 30),)), s.pick("INT32", "INT64")
    return s.node([x], [*s.copies(x, 1), type], idx_out_type=type)


@recipe("TOPK_V2")
def _top_k(s: Sketch) -> list[Tensor]:
    x = s.input(s.shape(1, 3))
    return s.node([x, s.fixed(s.size(1, x.shape[-1]))], [*s.copies(x, 1), "INT32"])


@recipe("SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN")
def _segments(s: Sketch) -> Tensor:
    x = s.input((s.size(3, 5), s.channels()))
    segments = np.arange(x.shape[0]) * 3 // x.shape[0]
    if s.op == "SEGMENT_SUM":
        return s.apply(x, s.fixed(segments))
    return s.apply(x, s.fixed(s.rng.permutation(segments), fed=0.5), s.fixed(3))


@recipe("EMBEDDING_LOOKUP", "float32 float32-int8 int8")
def _embedding(s: Sketch) -> Tensor:
    shape = (s.size(2, 30), s.channels())
    table = s.weights(shape, 1, 0 if s.type == "FLOAT32" else None)
    ids = s.indices((s.size(1, 9),), shape[0], fed=1)
    return s.apply(ids, table, like=table, type="FLOAT32" if s.type == "FLOAT32" else None)


@recipe("EMBEDDING_LOOKUP_SPARSE", "float32")
def _sparse_embedding(s: Sketch) -> Tensor:
    table = s.constant((6, s.channels()))
    places = [s.fixed([[0, 0], [1, 0], [1, 1], [2, 0]]), s.fixed([3, 2])]
    inputs = [s.indices((4,), 6, fed=1), *places, s.input((4,), POSITIVE), table]
    return s.apply(*inputs, like=table, combiner=s.pick("SUM", "MEAN", "SQRTN"))


@recipe("HASHTABLE_LOOKUP", "float32 int32 string")
def _sorted_lookup(s: Sketch) -> list[Tensor]:
    values = s.input((3,) if s.type == "STRING" else (3, s.size()))
    return s.node([s.indices((s.size(2, 6),), 6, fed=1), [0, 2, 5], values], [s.type, "UINT8"])


@recipe("STABLEHLO_GATHER STABLEHLO_SCATTER")
def _stablehlo_indexing(s: Sketch) -> Tensor:
    s.is_quantized = False
    x, rows = s.input((s.size(3, 5), s.size(3, 5), 2)), s.size()
    indices = s.indices((rows, 3, 2), 2, "INT64")
    options: dict[str, Any] = {"index_vector_dim": 2}
    if s.op == "STABLEHLO_GATHER":
        options |= {"offset_dims": (2, 3), "collapsed_slice_dims": (0,), "start_index_map": (1, 0)}
        return s.apply(x, indices, slice_sizes=(1, 2, 2), **options)
    scalar = s.constant(())
    body = s.body([scalar, scalar], lambda builder, a, b: [builder.op("STABLEHLO_MAXIMUM", a, b)])
    options |= {"update_window_dims": (2, 3), "inserted_window_dims": (0,)}
    options |= {"scatter_dims_to_operand_dims": (1, 0), "update_computation_subgraph_index": body}
    return s.apply(x, indices, s.input((rows, 3, 2, 2)), **options)


@recipe("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "float32")
def _suppression(s: Sketch) -> list[Tensor]:
    count = s.size(4, 20)
    corners = s.rng.uniform(0, 1, (count, 2))
    boxes = s.fixed(np.hstack([corners, corners + s.rng.uniform(0.2, 0.6, (count, 2))]), "FLOAT32", fed=1)
    scores = s.fixed(s.rng.permutation(count) / count, "FLOAT32", fed=1)
    inputs = [boxes, scores, s.size(1, 6), 0.4, 0.1]
    if s.op.endswith("V4"):
        return s.node(inputs, ["INT32", "INT32"])
    return s.node([*inputs, s.pick(0.0, 0.5)], ["INT32", "FLOAT32", "INT32"])


@recipe("LSH_PROJECTION", "int32")
def _lsh(s: Sketch) -> list[Tensor]:
    inputs = [s.constant((s.size(), s.size()), type="FLOAT32"), s.input((s.size(), 2))]
    output = s.builder.tensor((1,), "INT32")
    s.builder.node(s.op, inputs, [output], {"type": s.pick("SPARSE", "DENSE")})
    return [output]


@recipe("SKIP_GRAM", "string")
def _skip_gram(s: Sketch) -> Tensor:
    sentence = s.fixed([b"the quick  brown fox jumps"], "STRING", fed=1)
    return s.apply(
        sentence, ngram_size=s.size(1, 3), max_skip_size=s.size(0, 2), include_all_ngrams=s.chance()
    )


@recipe("DENSIFY", "float32")
def _densify(s: Sketch) -> Tensor:
    shape = (s.size(2, 9), s.channels())
    kept = s.rng.random(shape) < 0.4
    kept[0, 0] = True
    segments = np.cumsum([0, *kept.sum(1)]).astype(np.int32)
    sparsity = Sparsity((0, 1), (), (Level(shape[0]), Level(0, segments, kept.nonzero()[1].astype(np.int32))))
    stored = s.rng.uniform(-1, 1, kept.sum()).astype(np.float32)
    weights = s.apply(s.builder.tensor(shape, data=stored, sparsity=sparsity))
    return s.apply(s.input((s.size(), shape[1])), weights, None, op="FULLY_CONNECTED")
