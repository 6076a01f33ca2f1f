"""Embeddings, sorted tables, n-grams and locality-sensitive hashes against LiteRT."""

import numpy as np
import pytest

from delegant import GraphBuilder, Quantization
from oracle import assert_agrees, invoke, ours


def embedding(table, stored=None, scales=None, result=None, block=0, zero=0):
    builder = GraphBuilder()
    quantization = None if scales is None else Quantization.of(scales, zero)
    if block:
        places = builder.constant(np.float16(scales)).index, -1
        quantization = Quantization(quantization.scales, quantization.zero_points, 0, block, places)
    table = builder.constant(table, stored, quantization)
    ids = builder.input((1,), np.int32)
    return builder.to_bytes(builder.op("EMBEDDING_LOOKUP", ids, table, dtype=result or table.type))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"])
@pytest.mark.parametrize("ids", [[4, 0, 0, 2], []])
def test_embedding_copies_rows(dtype, ids):
    table = np.random.default_rng(0).uniform(0, 100, (5, 3, 2)).astype(dtype)
    assert_agrees(embedding(table), np.int32(ids))


@pytest.mark.parametrize(("stored", "limit"), [("INT8", 128), ("UINT8", 128), ("INT4", 8), ("INT2", 2)])
@pytest.mark.parametrize("result", ["FLOAT32", "FLOAT16"])
@pytest.mark.parametrize("scales", [1, 6])
def test_embedding_dequantizes(stored, limit, result, scales):
    rng = np.random.default_rng(limit)
    table = rng.integers(-limit, limit, (6, 2, 4), np.int8).view(np.uint8 if stored == "UINT8" else np.int8)
    content = embedding(table, stored, rng.uniform(0.01, 1, scales), result)
    assert_agrees(content, np.int32([5, 1, 1, 0, 3]), tolerance=0)


@pytest.mark.parametrize(("stored", "limit"), [("INT4", 8), ("INT2", 2)])
@pytest.mark.parametrize("result", ["FLOAT32", "FLOAT16"])
def test_blockwise_embedding(stored, limit, result):
    rng = np.random.default_rng(limit)
    table, scales = rng.integers(-limit, limit, (5, 96), np.int8), rng.uniform(0.01, 1, (5, 3))
    assert_agrees(embedding(table, stored, scales, result, block=32), np.int32([4, 0, 2]), tolerance=0)


@pytest.mark.parametrize("index", [-1, 5])
def test_embedding_refuses_an_index_out_of_range(index):
    with pytest.raises(RuntimeError, match=f"EMBEDDING_LOOKUP.*index {index} is out of range"):
        invoke(ours(embedding(np.ones((5, 2), np.float32))), np.int32([0, index]))


def test_embedding_refuses_a_zero_point():
    with pytest.raises(RuntimeError, match="zero points"):
        ours(embedding(np.ones((5, 2), np.int8), None, 0.5, "FLOAT32", zero=3)).allocate_tensors()


def sparse_embedding(combiner, rank):
    builder = GraphBuilder()
    inputs = [builder.input(shape, np.int32) for shape in ((1,), (1, rank), (rank,))] + [builder.input((1,))]
    table = np.random.default_rng(0).normal(size=(7, 2, 3)).astype(np.float32)
    output = builder.op("EMBEDDING_LOOKUP_SPARSE", *inputs, table, dtype=np.float32, combiner=combiner)
    return builder.to_bytes(output)


@pytest.mark.parametrize("combiner", ["SUM", "MEAN", "SQRTN"])
@pytest.mark.parametrize("shape", [(9,), (6, 4), (3, 2, 5)])
@pytest.mark.parametrize("share", [0, 0.4])
def test_sparse_embedding(combiner, shape, share):
    rng = np.random.default_rng(len(shape))
    places = np.argwhere(rng.random(shape) < share).astype(np.int32)
    ids, weights = rng.integers(0, 7, len(places), np.int32), rng.random(len(places), np.float32)
    assert_agrees(sparse_embedding(combiner, len(shape)), ids, places, np.int32(shape), weights)


@pytest.mark.parametrize(("row", "place"), [(7, 0), (0, 2), (0, -1)])
def test_sparse_embedding_refuses_an_index_out_of_range(row, place):
    feed = np.int32([row]), np.int32([[place, 0]]), np.int32([2, 2]), np.float32([1])
    with pytest.raises(RuntimeError, match="out of range"):
        invoke(ours(sparse_embedding("SUM", 2)), *feed)


def hashtable(keys, table):
    builder = GraphBuilder()
    table = builder.constant(table)
    outputs = builder.tensor((), table.type), builder.tensor((), np.uint8)
    builder.node("HASHTABLE_LOOKUP", [builder.input((1,), np.int32), keys, table], outputs)
    return builder.to_bytes(*outputs)


@pytest.mark.parametrize(
    "table", [np.float32([[1, 2], [3, 4], [5, 6]]), np.int64([7, 8, 9]), np.array(["one", "", "three"])]
)
def test_hashtable_lookup(table):
    assert_agrees(hashtable([-11, 0, 1234], table), np.int32([1234, -292, -11, 0, 5, 99999]))


def test_hashtable_lookup_refuses_unsorted_keys():
    with pytest.raises(RuntimeError, match="rising order"):
        invoke(ours(hashtable([3, 1], [1.0, 2.0])), np.int32([1]))


def skip_gram(size, skip, shorter):
    builder = GraphBuilder()
    options = {"ngram_size": size, "max_skip_size": skip, "include_all_ngrams": shorter}
    return builder.to_bytes(builder.op("SKIP_GRAM", builder.input((1,), "STRING"), **options))


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("skip", [0, 1, 3])
@pytest.mark.parametrize("shorter", [False, True])
def test_skip_gram(size, skip, shorter):
    for sentence in ("the quick  brown\tfox\njumps over it ", "two words", "", "naïve café au lait"):
        assert_agrees(skip_gram(size, skip, shorter), np.array([sentence.encode()]))


def test_skip_gram_keeps_the_word_after_a_leading_space():
    """LiteRT loses that word."""
    assert invoke(ours(skip_gram(1, 0, False)), np.array([b" a b"]))[0].tolist() == [b"a", b"b"]


def test_skip_gram_refuses_an_explosion():
    with pytest.raises(RuntimeError, match="past the limit"):
        invoke(ours(skip_gram(200, 400, False)), np.array([b"a " * 400]))


@pytest.mark.parametrize("kind", ["SPARSE", "DENSE"])
@pytest.mark.parametrize("width", [0, 1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 300])
def test_lsh_projection_for_each_length_of_key(kind, width):
    rng, builder = np.random.default_rng(width), GraphBuilder()
    items = rng.integers(0, 256, (5, width), np.uint8)
    seeds = rng.random((3, 32 if width == 4 else 11), np.float32)
    inputs = [seeds, builder.input(items.shape, np.uint8), rng.normal(size=5).astype(np.float32)]
    output = builder.op("LSH_PROJECTION", *inputs[: 2 + width % 2], dtype=np.int32, type=kind)
    assert_agrees(builder.to_bytes(output), items)
