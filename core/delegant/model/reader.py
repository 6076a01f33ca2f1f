"""Reads a .tflite file into a Model, refusing whatever does not hold together."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from delegant.model.flatbuffer import Decoder, Table
from delegant.model.graph import Graph, Model, Node, Quantization, Signature, Tensor, frozen
from delegant.model.schema import BUILTIN_OPS, OPTIONS_TABLES, default_options
from delegant.model.sparsity import Level, Sparsity
from delegant.model.types import Shape, decode_values


def _ints(vector: np.ndarray | None) -> tuple[int, ...]:
    return () if vector is None else tuple(vector.tolist())


def _pick(items: Any, index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index} of {len(items)}")
    return items[index]


class Reader:
    def __init__(self, content: memoryview) -> None:
        self._content = np.frombuffer(content, np.uint8)
        self._root = Decoder(content).root()
        self._buffers = [
            self._inline_or_after(buffer["data"], buffer["offset"], buffer["size"])
            for buffer in self._root["buffers"] or ()
        ]

    def model(self) -> Model:
        root = self._root
        if root["version"] != 3:
            raise ValueError(f"it has schema version {root['version']}, and only 3 exists")
        if not root["subgraphs"]:
            raise ValueError("it has no subgraph")
        graphs = tuple(self._graph(index, table) for index, table in enumerate(root["subgraphs"]))
        metadata = {
            entry["name"] or "": _pick(self._buffers, entry["buffer"], "buffer").tobytes()
            for entry in root["metadata"] or ()
        }
        signatures = tuple(_signature(table, graphs) for table in root["signature_defs"] or ())
        return Model(graphs, signatures, MappingProxyType(metadata), root["description"] or "")

    def _inline_or_after(self, inline: np.ndarray | None, offset: int, size: int) -> np.ndarray:
        # Offset 1 is the placeholder that writers use before they know the layout.
        if offset <= 1:
            return self._content[:0] if inline is None else inline
        if offset + size > len(self._content):
            raise ValueError(f"it needs data up to byte {offset + size}, and has {len(self._content)} bytes")
        return self._content[offset : offset + size]

    def _graph(self, index: int, table: Table) -> Graph:
        tables = table["tensors"] or ()
        tensors = [self._tensor(i, tensor) for i, tensor in enumerate(tables)]
        for i, tensor in enumerate(tables):
            if tensor["quantization"] and (details := tensor["quantization"]["details"]):
                tensors[i] = replace(tensors[i], quantization=_blockwise(*details, tensors))
        nodes = tuple(self._node(index, i, node, tensors) for i, node in enumerate(table["operators"] or ()))
        inputs, outputs = (_tensors(table[side], tensors) for side in ("inputs", "outputs"))
        return Graph(index, table["name"] or "", tuple(tensors), nodes, inputs, outputs)

    def _tensor(self, index: int, table: Table) -> Tensor:
        name, shape, type = table["name"] or "", _ints(table["shape"]), table["type"]
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"shape {list(shape)} has a negative size")
            if table["external_buffer"]:
                raise ValueError("its data is in another file, which is not supported")
            sparsity = table["sparsity"] and _sparsity(table["sparsity"])
            stored = _pick(self._buffers, table["buffer"], "buffer") if table["buffer"] else ()
            data = None
            if len(stored):
                data = decode_values(
                    np.asarray(stored), type, (sparsity.stored_count(),) if sparsity else shape
                )
            quantization = table["quantization"] and _quantization(table["quantization"], shape)
        except ValueError as error:
            raise ValueError(f"in tensor {index} ({name!r}), {error}") from None
        signature, has_rank = _ints(table["shape_signature"]) or None, table["has_rank"] or bool(shape)
        return Tensor(
            index, name, shape, type, quantization, data, signature, table["is_variable"], sparsity, has_rank
        )

    def _node(self, subgraph: int, index: int, table: Table, tensors: list[Tensor]) -> Node:
        code = _pick(self._root["operator_codes"] or (), table["opcode_index"], "operator code")
        op = _pick(
            BUILTIN_OPS, max(code["builtin_code"], code["deprecated_builtin_code"]), "builtin operator"
        )
        inputs = tuple(None if i == -1 else _pick(tensors, i, "tensor") for i in _ints(table["inputs"]))
        is_custom, raw = op == "CUSTOM", b""
        if is_custom:
            large = table["large_custom_options_offset"], table["large_custom_options_size"]
            op, raw = (
                code["custom_code"] or "",
                self._inline_or_after(table["custom_options"], *large).tobytes(),
            )
        options = MappingProxyType(_custom_options(raw) if is_custom else _builtin_options(op, table))
        outputs, intermediates = (_tensors(table[side], tensors) for side in ("outputs", "intermediates"))
        return Node(
            index, op, inputs, outputs, options, code["version"], subgraph, is_custom, raw, intermediates
        )  # type: ignore[arg-type]


def _tensors(indices: np.ndarray | None, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(_pick(tensors, index, "tensor") for index in _ints(indices))


def _builtin_options(op: str, node: Table) -> Mapping[str, Any]:
    options = default_options(op)
    for union in (node["builtin_options"], node["builtin_options_2"]):
        if union and union[0] == OPTIONS_TABLES.get(op):
            return options | {name: _plain(value) for name, value in union[1].items() if value is not None}
    return options


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype == np.uint8 else tuple(value.tolist())
    return tuple(value) if isinstance(value, list) else value


def _custom_options(raw: bytes) -> Mapping[str, Any]:
    """The options as a FlexBuffer map. An op may store anything else there, and then reads `raw_options`."""
    if not raw:
        return {}
    from flatbuffers import flexbuffers

    try:
        root = flexbuffers.GetRoot(raw)
        return dict(root.Value) if root.IsMap else {}
    except Exception:
        return {}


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
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, axis)


def _blockwise(kind: str, details: Table, tensors: list[Tensor]) -> Quantization:
    if kind != "BlockwiseQuantization":
        raise ValueError(f"it uses {kind}, which is not supported")
    places = details["scales"], details["zero_points"]
    scales = _pick(tensors, places[0], "tensor").data
    zero_points = 0 if places[1] == -1 else _pick(tensors, places[1], "tensor").data
    if scales is None or zero_points is None or details["block_size"] < 1:
        raise ValueError("a blockwise tensor needs constant scales and a positive block size")
    zero_points = np.broadcast_to(frozen(zero_points, np.int64), scales.shape)
    return Quantization(frozen(scales, np.float32), zero_points, 0, details["block_size"], places)


def _sparsity(table: Table) -> Sparsity:
    def level(entry: Table) -> Level:
        if entry["format"] == "DENSE":
            return Level(entry["dense_size"])
        vectors = [entry[part] and entry[part][1]["values"] for part in ("array_segments", "array_indices")]
        if any(vector is None for vector in vectors):
            raise ValueError("a compressed level has no segments or no indices")
        return Level(0, *vectors)

    levels = tuple(map(level, table["dim_metadata"] or ()))
    return Sparsity(_ints(table["traversal_order"]), _ints(table["block_map"]), levels)


def _signature(table: Table, graphs: tuple[Graph, ...]) -> Signature:
    graph = _pick(graphs, table["subgraph_index"], "subgraph")
    inputs, outputs = (
        MappingProxyType(
            {
                e["name"] or "": _pick(graph.tensors, e["tensor_index"], "tensor").index
                for e in table[side] or ()
            }
        )
        for side in ("inputs", "outputs")
    )
    return Signature(table["signature_key"] or "", graph.index, inputs, outputs)
