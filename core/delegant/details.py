"""Describes tensors and nodes as the dictionaries that LiteRT's interpreter returns."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from delegant.model.graph import Graph, Node, Tensor
from delegant.model.sparsity import Level, Sparsity

Details = dict[str, Any]


def tensor_details(tensor: Tensor, graph: Graph, compress_zero_points: bool = False) -> Details:
    scales, zero_points, axis, block_size = np.zeros(0, np.float32), np.zeros(0, np.int32), 0, 0
    single = 0.0, 0
    if quantization := tensor.quantization:
        scales, zero_points = quantization.scales.flatten(), quantization.zero_points.astype(np.int32).ravel()
        axis, block_size = quantization.axis, quantization.block_size
        if places := quantization.block_tensors:
            scales = scales.astype(graph.tensors[places[0]].dtype)
            zero_points = zero_points[:0] if places[1] == -1 else zero_points
        elif quantization.is_per_tensor:
            single = quantization.scale, int(zero_points[0])
        elif compress_zero_points and (zero_points == zero_points[0]).all():
            zero_points = zero_points[:1]
    return {
        "name": tensor.name,
        "index": tensor.index,
        "shape": np.array(tensor.shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or tensor.shape, np.int32),
        "dtype": _scalar_type(tensor),
        "quantization": single,
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": axis,
            "block_size": block_size,
        },
        "sparsity_parameters": _sparsity_details(tensor.sparsity) if tensor.sparsity else {},
    }


def node_details(node: Node) -> Details:
    return {
        "index": node.index,
        "op_name": node.op,
        "inputs": _indices(node.inputs),
        "outputs": _indices(node.outputs),
        "operand_types": [_scalar_type(tensor) for tensor in node.present_inputs],
        "result_types": [_scalar_type(tensor) for tensor in node.outputs],
    }


def _scalar_type(tensor: Tensor) -> Any:
    return np.bytes_ if tensor.type == "STRING" else tensor.dtype.type


def _indices(tensors: Iterable[Tensor | None]) -> np.ndarray:
    return np.array([-1 if tensor is None else tensor.index for tensor in tensors], np.int32)


def _sparsity_details(sparsity: Sparsity) -> Details:
    def level(entry: Level) -> Details:
        if entry.segments is None or entry.indices is None:
            return {"format": 0, "dense_size": entry.dense_size}
        segments, indices = entry.segments.astype(np.int32), entry.indices.astype(np.int32)
        return {"format": 1, "array_segments": segments, "array_indices": indices}

    return {
        "traversal_order": np.array(sparsity.traversal_order, np.int32),
        **({"block_map": np.array(sparsity.block_map, np.int32)} if sparsity.has_block_map else {}),
        "dim_metadata": [level(entry) for entry in sparsity.levels],
    }
