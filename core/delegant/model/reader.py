"""Reads the bytes of a .tflite file into a Model, refusing whatever does not hold together."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from delegant.model.flatbuffer import Decoder, Table
from delegant.model.flexbuffer import decode_options
from delegant.model.graph import Graph, Model, Node, Quantization, Signature, Tensor, altered, frozen
from delegant.model.schema import BUILTIN_OPS, OPTIONS_TABLES, default_options
from delegant.model.sparsity import Level, Sparsity
from delegant.model.types import PACKED_BITS, Shape, decode_values

Item = TypeVar("Item")

# Altering these takes a third of the time of a frozen dataclass's own constructor.
_TENSOR, _NODE = Tensor(0, "", (), "FLOAT32"), Node(0, "", (), ())


def _pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index} of {len(items)}")
    return items[index]


def _tensors(indices: Sequence[int] | None, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple([_pick(tensors, index, "tensor") for index in indices]) if indices else ()


class Reader:
    def __init__(self, content: memoryview) -> None:
        self._content, self._decoder = np.frombuffer(content, np.uint8), Decoder(content)
        self._root = self._decoder.root()
        self._buffers = [self._after(b["offset"], b["size"], b["data"]) for b in self._root["buffers"] or ()]
        self._codes: list[Table] = self._root["operator_codes"] or []
        self._values: dict[tuple[int, str, Shape], np.ndarray] = {}

    def model(self) -> Model:
        root = self._root
        if root["version"] != 3:
            raise ValueError(f"it has schema version {root['version']}, and only 3 exists")
        if not root["subgraphs"]:
            raise ValueError("it has no subgraph")
        graphs = tuple(self._graph(index, table) for index, table in enumerate(root["subgraphs"]))
        metadata = {
            entry["name"] or "": self._copy(_pick(self._buffers, entry["buffer"], "buffer"))
            for entry in root["metadata"] or ()
        }
        signatures = tuple(_signature(table, graphs) for table in root["signature_defs"] or ())
        return Model(graphs, signatures, MappingProxyType(metadata), root["description"] or "")

    def _after(self, offset: int, size: int, inline: np.ndarray | None = None) -> np.ndarray | None:
        """Data that follows the flatbuffer. Offset 1 is what writers put before they know the layout."""
        if offset <= 1:
            return inline
        if offset + size > len(self._content):
            raise ValueError(f"it needs data up to byte {offset + size}, and has {len(self._content)} bytes")
        return self._content[offset : offset + size]

    def _copy(self, stored: np.ndarray | None) -> bytes:
        if stored is None:
            return b""
        self._decoder.spend(len(stored))
        return stored.tobytes()

    def _graph(self, index: int, table: Table) -> Graph:
        tables = table["tensors"] or ()
        tensors = [self._tensor(i, tensor) for i, tensor in enumerate(tables)]
        for i, tensor in enumerate(tables):
            if tensor["quantization"] and (details := tensor["quantization"]["details"]):
                tensors[i] = altered(tensors[i], quantization=self._blockwise(details, tensors))
        nodes = tuple(self._node(index, i, node, tensors) for i, node in enumerate(table["operators"] or ()))
        inputs, outputs = (_tensors(table[side], tensors) for side in ("inputs", "outputs"))
        return Graph(index, table["name"] or "", tuple(tensors), nodes, inputs, outputs)

    def _tensor(self, index: int, table: Table) -> Tensor:
        name, shape, type = table["name"] or "", table["shape"] or (), table["type"]
        try:
            if shape and min(shape) < 0:
                raise ValueError(f"shape {list(shape)} has a negative size")
            if len(shape) > 255:
                raise ValueError(f"rank {len(shape)} is past every limit")
            if table["external_buffer"]:
                raise ValueError("its data is in another file, which is not supported")
            sparsity = table["sparsity"] and _sparsity(table["sparsity"])
            data = self._data(table["buffer"], type, (sparsity.stored_count(),) if sparsity else shape)
            quantization = table["quantization"] and _quantization(table["quantization"], shape)
        except ValueError as error:
            raise ValueError(f"in tensor {index} ({name!r}), {error}") from None
        return altered(
            _TENSOR,
            index=index,
            name=name,
            shape=shape,
            type=type,
            quantization=quantization,
            data=data,
            shape_signature=table["shape_signature"] or None,
            is_variable=table["is_variable"],
            sparsity=sparsity,
            has_rank=table["has_rank"] or bool(shape),
        )

    def _data(self, buffer: int, type: str, shape: Shape) -> np.ndarray | None:
        stored = _pick(self._buffers, buffer, "buffer") if buffer else None
        if stored is None or not len(stored):
            return None
        if (key := (buffer, type, shape)) not in self._values:
            if type == "STRING" or type in PACKED_BITS:  # The others are views, which cost nothing.
                self._decoder.spend(len(stored) // 4)
            self._values[key] = decode_values(stored, type, shape)
        return self._values[key]

    def _blockwise(self, union: tuple[str, Table], tensors: list[Tensor]) -> Quantization:
        kind, details = union
        if kind != "BlockwiseQuantization":
            raise ValueError(f"it uses {kind}, which is not supported")
        places = details["scales"], details["zero_points"]
        scales = _pick(tensors, places[0], "tensor").data
        zero_points = np.zeros((), int) if places[1] == -1 else _pick(tensors, places[1], "tensor").data
        block_shape = details["block_shape"] or ()
        block_size = block_shape[-1] if block_shape else details["block_size"]
        if scales is None or zero_points is None or min((block_size, *block_shape)) < 1:
            raise ValueError("a blockwise tensor needs constant scales and a positive block size")
        if scales.dtype.kind not in "fV" or zero_points.dtype.kind not in "iuf" or not scales.size:
            raise ValueError("a blockwise tensor's scales or zero points are not numbers of the right kind")
        self._decoder.spend(scales.size)
        zero_points = np.broadcast_to(frozen(zero_points, np.int64), scales.shape)
        return Quantization(frozen(scales, np.float32), zero_points, 0, block_size, places, block_shape)

    def _node(self, subgraph: int, index: int, table: Table, tensors: list[Tensor]) -> Node:
        code = _pick(self._codes, table["opcode_index"], "operator code")
        number = max(code["builtin_code"], code["deprecated_builtin_code"])
        if not 0 <= number < len(BUILTIN_OPS):
            raise ValueError(
                f"node {index} has builtin code {number}, which is unknown or newer than Delegant"
            )
        op, raw = BUILTIN_OPS[number], b""
        if is_custom := op == "CUSTOM":
            large = self._after(table["large_custom_options_offset"], table["large_custom_options_size"])
            op, raw = code["custom_code"] or "", self._copy(large) or table["custom_options"] or b""
        return altered(
            _NODE,
            index=index,
            op=op,
            inputs=tuple([None if i == -1 else _pick(tensors, i, "tensor") for i in table["inputs"] or ()]),
            outputs=_tensors(table["outputs"], tensors),
            options=MappingProxyType(decode_options(raw)) if is_custom else _builtin_options(op, table),
            version=code["version"],
            subgraph=subgraph,
            is_custom=is_custom,
            raw_options=raw,
            intermediates=_tensors(table["intermediates"], tensors),
        )


def _builtin_options(op: str, node: Table) -> Mapping[str, Any]:
    for union in (node["builtin_options"], node["builtin_options_2"]):
        if union and union[0] == OPTIONS_TABLES.get(op):
            options = union[1]
            if None in options.values():
                options = default_options(op) | {
                    k: value for k, value in options.items() if value is not None
                }
            return MappingProxyType(options)
    return _default_options(op)


@cache
def _default_options(op: str) -> Mapping[str, Any]:
    return MappingProxyType(default_options(op))


def _quantization(table: Table, shape: Shape) -> Quantization | None:
    scales, zero_points, axis = table["scale"], table["zero_point"], table["quantized_dimension"]
    if scales is None or not len(scales):
        return None
    if zero_points is None or len(zero_points) not in (1, len(scales)):
        raise ValueError(f"its {len(scales)} scales have no matching zero points")
    if len(scales) > 1:
        # Old converters gave a bias the quantized dimension of its filter.
        axis = 0 if len(shape) == 1 else axis
        if shape and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
            raise ValueError(f"{len(scales)} scales do not fit dimension {axis} of shape {list(shape)}")
        if len(zero_points) == 1:
            zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, axis)


def _sparsity(table: Table) -> Sparsity:
    def level(entry: Table) -> Level:
        if entry["format"] == "DENSE":
            if entry["dense_size"] < 0:
                raise ValueError("a dense level has a negative size")
            return Level(entry["dense_size"])
        vectors = [entry[part] and entry[part][1]["values"] for part in ("array_segments", "array_indices")]
        if any(vector is None for vector in vectors):
            raise ValueError("a compressed level has no segments or no indices")
        return Level(0, *vectors)

    if len(entries := table["dim_metadata"] or ()) > 255:
        raise ValueError(f"it has {len(entries)} sparse levels")
    order, blocks = table["traversal_order"] or (), table["block_map"]
    return Sparsity(order, blocks or (), tuple(map(level, entries)), blocks is not None)


def _signature(table: Table, graphs: tuple[Graph, ...]) -> Signature:
    graph = _pick(graphs, table["subgraph_index"], "subgraph")

    def indices(entries: list[Table] | None) -> Mapping[str, int]:
        tensors = {e["name"] or "": _pick(graph.tensors, e["tensor_index"], "tensor") for e in entries or ()}
        return MappingProxyType({name: tensor.index for name, tensor in tensors.items()})

    return Signature(
        table["signature_key"] or "", graph.index, indices(table["inputs"]), indices(table["outputs"])
    )
