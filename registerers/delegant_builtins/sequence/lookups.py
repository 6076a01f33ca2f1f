"""Rows of a table, by position or by key."""

import math

import numpy as np

from delegant import Node, Shape, Tensor
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family

family = Family()

_QUANTIZED = "INT8 UINT8 INT4 INT2"
_PLAIN = "FLOAT32 FLOAT16 BFLOAT16 FLOAT64 INT16 INT32 INT64 UINT16 UINT32 UINT64 BOOL COMPLEX64 COMPLEX128"


def _require_list(tensor: Tensor, type: str = "INT32") -> None:
    require_type(tensor, type)
    require_rank(tensor, 1)


def _require_table(node: Node, table: Tensor) -> Tensor:
    """Gives the output."""
    require(table.rank >= 2, f"{table} must have at least 2 dimensions")
    require(len(node.outputs) == 1, "it must have 1 output")
    return node.outputs[0]


def _rows(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    if (outside := ids[(ids < 0) | (ids >= len(table))]).size:
        raise ValueError(f"index {outside[0]} is out of range for a table of {len(table)} rows")
    rows: np.ndarray = table[ids]
    return rows


def _embedding_shapes(node: Node) -> list[Shape]:
    ids, table = node.inputs
    _require_list(ids)
    output = _require_table(node, table)
    if output.type != table.type:
        require_type(table, _QUANTIZED)
        require_type(output, "FLOAT32 FLOAT16")
        if (quantization := table.quantization) is None:
            raise ValueError(f"{table} must have a scale")
        require(not quantization.zero_points.any(), f"the zero points of {table} must be 0")
        if block := quantization.block_size:
            fits = table.shape[-1] % block == 0 and quantization.scales.size * block == table.size
            require(fits, f"{table} must have a scale for each whole block of {block}")
        elif not quantization.is_per_tensor:
            fits = quantization.axis == 0 and quantization.scales.size == table.shape[0]
            require(fits, f"{table} must have one scale, or one for each row")
    elif table.quantization:
        require(table.quantization.is_per_tensor, f"{output} must be a float, since the rows differ in scale")
    return [(ids.size, *table.shape[1:])]


@family.op(
    "EMBEDDING_LOOKUP",
    shapes=_embedding_shapes,
    versions=6,
    inputs=2,
    types=f"{_PLAIN} {_QUANTIZED} UINT4 FLOAT8_E4M3FN FLOAT8_E5M2",
    typed_input=1,
)
def embedding_lookup(node: Node, ids: np.ndarray, table: np.ndarray) -> np.ndarray:
    rows, output, quantization = _rows(table, ids), node.outputs[0], node.inputs[1].quantization
    if output.dtype == rows.dtype or quantization is None or not rows.size:
        return rows.astype(output.dtype, copy=False)
    scales = quantization.scales
    scales = scales.reshape(1, 1, 1) if scales.size == 1 else scales.reshape(len(table), -1, 1)[ids]
    # Old converters labelled these signed bytes UINT8.
    blocks = rows.view(np.int8).reshape(len(rows), scales.shape[1], -1)
    real: np.ndarray = (blocks * scales).astype(output.dtype, copy=False)
    return real.reshape(rows.shape)


def _sparse_shapes(node: Node) -> list[Shape]:
    ids, places, dense_shape, weights, table = node.inputs
    _require_list(ids)
    _require_list(dense_shape)
    _require_list(weights, "FLOAT32")
    require_type(places, "INT32")
    require_type(_require_table(node, table), "FLOAT32")
    require(dense_shape.size, f"{dense_shape} must not be empty")
    require(weights.size == ids.size, f"{weights} must have one weight for each of {ids.size} ids")
    wanted = (ids.size, dense_shape.size)
    require(places.shape == wanted, f"{places} must have shape {list(wanted)}")
    return [(*dense_shape.value[:-1].tolist(), *table.shape[1:])]


@family.op("EMBEDDING_LOOKUP_SPARSE", shapes=_sparse_shapes, inputs=5, types="FLOAT32", typed_input=4)
def embedding_lookup_sparse(
    node: Node,
    ids: np.ndarray,
    places: np.ndarray,
    dense_shape: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Combines the weighted rows of the ids whose places differ only along the last axis."""
    places, sizes = places[:, :-1], dense_shape[:-1].tolist()
    require(((places >= 0) & (places < sizes)).all(), f"an index is out of range for shape {sizes}")
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    used, groups = np.unique(places @ strides, return_inverse=True)

    def totals(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(used), values.shape[1]), np.float32)
        np.add.at(sums, groups, values)
        return sums

    width, weights = math.prod(table.shape[1:]), weights[:, None]
    combined = totals(_rows(table, ids).reshape(len(ids), width) * weights)
    if node.options["combiner"] == "MEAN":
        combined /= totals(weights)
    elif node.options["combiner"] == "SQRTN":
        combined /= np.sqrt(totals(weights * weights))
    output = np.zeros((math.prod(sizes), width), np.float32)
    output[used] = combined
    return output.reshape(node.outputs[0].shape)


def _hashtable_shapes(node: Node) -> list[Shape]:
    wanted, keys, table = node.inputs
    _require_list(wanted)
    _require_list(keys)
    require(keys.size and table.shape[:1] == keys.shape, f"{table} must have one row a key, and at least one")
    types = [table.type, "UINT8"]
    require([output.type for output in node.outputs] == types, f"its outputs must be {' and '.join(types)}")
    return [(wanted.size, *table.shape[1:]), wanted.shape]


@family.op(
    "HASHTABLE_LOOKUP", shapes=_hashtable_shapes, inputs=3, types=f"{_PLAIN} INT8 UINT8 STRING", typed_input=2
)
def hashtable_lookup(
    node: Node, wanted: np.ndarray, keys: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    require((keys[:-1] <= keys[1:]).all(), "the keys must be in rising order")
    positions = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    is_hit, rows = keys[positions] == wanted, table[positions]
    rows[~is_hit] = b"" if table.dtype.hasobject else 0
    return rows, is_hit.astype(np.uint8)
