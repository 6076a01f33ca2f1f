"""Builds small models in code."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from delegant.model.graph import Graph, Model, Node, Quantization, Tensor, frozen
from delegant.model.schema import BUILTIN_OPS, default_options
from delegant.model.types import as_strings, dtype_of, type_of
from delegant.model.writer import write_model

Operand = Tensor | ArrayLike | None
QuantizationLike = Quantization | tuple[float, int] | None

# The format's defaults for these are 0, which no model means.
_USABLE_DEFAULTS = {"stride_w": 1, "stride_h": 1, "stride_d": 1, "depth_multiplier": 1, "beta": 1.0}


class GraphBuilder:
    """Collects tensors and nodes. A `dtype` is a NumPy type or a name of the format's, such as "INT4".

    >>> builder = GraphBuilder()
    >>> x = builder.input((1, 4))
    >>> content = builder.to_bytes(builder.op("ADD", x, np.float32([1, 2, 3, 4])))
    """

    def __init__(self, index: int = 0, name: str = "main") -> None:
        self._index, self._name = index, name
        self._tensors: list[Tensor] = []
        self._nodes: list[Node] = []
        self._inputs: list[Tensor] = []

    def tensor(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        quantization: QuantizationLike = None,
        name: str = "",
        **fields: Any,
    ) -> Tensor:
        """A tensor for a node to write. A size of -1 may change, and starts as 1."""
        index, signature = len(self._tensors), tuple(map(int, shape))
        if isinstance(quantization, tuple):
            quantization = Quantization.of(*quantization)
        if -1 in signature:
            fields["shape_signature"] = signature
        sizes = tuple(1 if size == -1 else size for size in signature)
        self._tensors.append(
            Tensor(index, name or f"tensor_{index}", sizes, type_of(dtype), quantization, **fields)
        )
        return self._tensors[-1]

    def input(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        quantization: QuantizationLike = None,
        name: str = "",
    ) -> Tensor:
        self._inputs.append(self.tensor(shape, dtype, quantization, name))
        return self._inputs[-1]

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        name: str = "",
    ) -> Tensor:
        """Python floats and ints become float32 and int32; NumPy values keep their type."""
        array = np.asarray(values)
        if dtype is None:
            narrowed = {} if isinstance(values, np.ndarray | np.generic) else {"f": "float32", "i": "int32"}
            dtype = narrowed.get(array.dtype.kind, array.dtype)
        type = type_of(dtype)
        data = frozen(as_strings(values) if type == "STRING" else array, dtype_of(type))
        return self.tensor(data.shape, type, quantization, name, data=data)

    def node(
        self,
        op: str,
        inputs: Sequence[Operand],
        outputs: Sequence[Tensor],
        options: Mapping[str, Any] | None = None,
        *,
        version: int = 1,
        raw_options: bytes = b"",
        intermediates: Sequence[Tensor] = (),
    ) -> Node:
        """Adds a node. Plain values among `inputs` become constants, and an unknown `op` is a custom op."""
        options, is_custom = dict(options or {}), op not in BUILTIN_OPS
        if not is_custom:
            known = default_options(op)
            if unknown := options.keys() - known.keys():
                raise ValueError(f"{op} has no option {min(unknown)!r}; it has: {', '.join(known) or 'none'}")
            options = {name: options.get(name, _USABLE_DEFAULTS.get(name, v)) for name, v in known.items()}
        elif options:
            from flatbuffers import flexbuffers

            raw_options = bytes(flexbuffers.Dumps(options))
        node = Node(
            len(self._nodes),
            op,
            tuple(map(self._operand, inputs)),
            tuple(outputs),
            MappingProxyType(options),
            version,
            self._index,
            is_custom,
            raw_options,
            tuple(intermediates),
        )
        self._nodes.append(node)
        return node

    def _operand(self, operand: Operand) -> Any:
        return operand if operand is None or isinstance(operand, Tensor) else self.constant(operand)

    def op(
        self,
        op: str,
        *inputs: Operand,
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        name: str = "",
        version: int = 1,
        **options: Any,
    ) -> Tensor:
        """Adds a node with one output, which is like the first input in whatever is not given.

        Runtimes work out a builtin's output shape for themselves, so `shape` matters only to a custom op.
        """
        operands = [self._operand(operand) for operand in inputs]
        if shape is None:
            shape = operands[0].shape_signature or operands[0].shape
        if dtype is None:
            dtype, quantization = operands[0].type, quantization or operands[0].quantization
        output = self.tensor(shape, dtype, quantization, name)
        self.node(op, operands, [output], options, version=version)
        return output

    def graph(self, *outputs: Tensor) -> Graph:
        return Graph(
            self._index, self._name, tuple(self._tensors), tuple(self._nodes), tuple(self._inputs), outputs
        )

    def to_bytes(self, *outputs: Tensor) -> bytes:
        """The file of a model that has this graph alone. For more, use `write_model(Model(graphs))`."""
        return write_model(Model((self.graph(*outputs),)))
