"""Writes a Model as a standard .tflite file. The same model always gives the same bytes."""

from collections.abc import Iterable, Mapping

import numpy as np

from delegant.model.enums import UNIONS
from delegant.model.flatbuffer import Table, encode
from delegant.model.graph import Graph, Model, Node, Quantization, Signature, Tensor
from delegant.model.schema import BUILTIN_OPS, OPTIONS_TABLES, default_options
from delegant.model.sparsity import Level, Sparsity
from delegant.model.types import encode_values

_LARGEST_BYTE_CODE = BUILTIN_OPS.index("PLACEHOLDER_FOR_GREATER_OP_CODES")


def write_model(model: Model) -> bytes:
    """The model's file. Constants with equal bytes share one buffer."""
    return _Writer().file(model)


class _Writer:
    def __init__(self) -> None:
        self._buffers: list[Table] = [{}]  # By convention the first is empty, for tensors without data.
        self._buffer_of: dict[bytes, int] = {}
        self._codes: dict[tuple[str, bool, int], int] = {}

    def file(self, model: Model) -> bytes:
        subgraphs = [self._graph(graph) for graph in model.subgraphs]
        metadata = [
            {"name": name, "buffer": self._buffer(np.frombuffer(value, np.uint8))}
            for name, value in model.metadata.items()
        ]
        return encode(
            {
                "version": 3,
                "operator_codes": [_operator_code(*key) for key in self._codes],
                "subgraphs": subgraphs,
                "description": model.description,
                "buffers": self._buffers,
                "metadata": metadata,
                "signature_defs": [_signature(signature) for signature in model.signatures],
            }
        )

    def _buffer(self, stored: np.ndarray) -> int:
        import hashlib  # It loads OpenSSL, which a process that only runs models can do without.

        index = self._buffer_of.setdefault(hashlib.sha256(stored.data).digest(), len(self._buffers))
        if index == len(self._buffers):
            self._buffers.append({"data": stored})
        return index

    def _graph(self, graph: Graph) -> Table:
        return {
            "tensors": [self._tensor(tensor) for tensor in graph.tensors],
            "inputs": _indices(graph.inputs),
            "outputs": _indices(graph.outputs),
            "operators": [self._node(node) for node in graph.nodes],
            "name": graph.name,
        }

    def _tensor(self, tensor: Tensor) -> Table:
        return {
            "shape": tensor.shape,
            "type": tensor.type,
            "buffer": 0 if tensor.data is None else self._buffer(encode_values(tensor.data, tensor.type)),
            "name": tensor.name,
            "quantization": tensor.quantization and _quantization(tensor.quantization),
            "is_variable": tensor.is_variable,
            "sparsity": tensor.sparsity and _sparsity(tensor.sparsity),
            "shape_signature": tensor.shape_signature,
            "has_rank": tensor.has_rank,
        }

    def _node(self, node: Node) -> Table:
        table: Table = {
            "opcode_index": self._codes.setdefault((node.op, node.is_custom, node.version), len(self._codes)),
            "inputs": _indices(node.inputs),
            "outputs": _indices(node.outputs),
            "intermediates": _indices(node.intermediates) or None,
            "custom_options": node.raw_options or None,
        }
        if not node.is_custom and (kind := OPTIONS_TABLES.get(node.op)):
            union = "builtin_options" if kind in UNIONS["BuiltinOptions"] else "builtin_options_2"
            table[union] = (kind, {**default_options(node.op), **node.options})
        return table


def _indices(tensors: Iterable[Tensor | None]) -> list[int]:
    return [-1 if tensor is None else tensor.index for tensor in tensors]


def _operator_code(op: str, is_custom: bool, version: int) -> Table:
    code = BUILTIN_OPS.index("CUSTOM" if is_custom else op)
    return {
        "deprecated_builtin_code": min(code, _LARGEST_BYTE_CODE),
        "custom_code": op if is_custom else None,
        "version": version,
        "builtin_code": code,
    }


def _quantization(quantization: Quantization) -> Table:
    if places := quantization.block_tensors:
        details = {
            "scales": places[0],
            "zero_points": places[1],
            "block_size": quantization.block_size,
            "block_shape": quantization.block_shape or None,
        }
        return {"details": ("BlockwiseQuantization", details)}
    return {
        "scale": quantization.scales,
        "zero_point": np.ascontiguousarray(quantization.zero_points),
        "quantized_dimension": quantization.axis,
    }


def _sparsity(sparsity: Sparsity) -> Table:
    def vector(values: np.ndarray) -> tuple[str, Table]:
        kind = {"uint8": "Uint8Vector", "uint16": "Uint16Vector"}.get(values.dtype.name, "Int32Vector")
        return kind, {"values": values}

    def level(entry: Level) -> Table:
        if entry.segments is None or entry.indices is None:
            return {"format": "DENSE", "dense_size": entry.dense_size}
        return {
            "format": "SPARSE_CSR",
            "array_segments": vector(entry.segments),
            "array_indices": vector(entry.indices),
        }

    return {
        "traversal_order": sparsity.traversal_order,
        "block_map": sparsity.block_map if sparsity.has_block_map else None,
        "dim_metadata": [level(entry) for entry in sparsity.levels],
    }


def _signature(signature: Signature) -> Table:
    def entries(tensors: Mapping[str, int]) -> list[Table]:
        return [{"name": name, "tensor_index": index} for name, index in tensors.items()]

    return {
        "inputs": entries(signature.inputs),
        "outputs": entries(signature.outputs),
        "signature_key": signature.key,
        "subgraph_index": signature.subgraph,
    }
