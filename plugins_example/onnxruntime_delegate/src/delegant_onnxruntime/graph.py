"""An ONNX graph under construction, in which every value is a name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from delegant import Node, Partition, Tensor
from delegant.conventions.quantization import activation_bounds

_OPSET, _IR_VERSION = 20, 9


def name_of(tensor: Tensor) -> str:
    return f"tensor_{tensor.index}"


class OnnxGraph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}

    def _operand(self, operand: Tensor | ArrayLike) -> str:
        """Plain floats and integers become float32 and int64 constants."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor):
            name, values = name_of(operand), operand.data
        else:
            name, values = f"constant_{len(self._constants)}", np.asarray(operand)
            values = values.astype(np.float32 if values.dtype.kind == "f" and values.size else np.int64)
        if values is not None:
            self._constants[name] = numpy_helper.from_array(values, name)
        return name

    def op(self, op: str, *operands: Tensor | ArrayLike, output: str = "", **attributes: Any) -> str:
        output = output or f"value_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, list(map(self._operand, operands)), [output], **attributes))
        return output

    def finish(self, node: Node, value: str) -> None:
        """Applies the node's fused activation to `value`, and makes that the node's output."""
        low, high = activation_bounds(node)
        if (low, high) == (0, np.inf):
            value = self.op("Relu", value)
        elif low > -np.inf:
            value = self.op("Clip", value, low, high)
        self.op("Identity", value, output=name_of(node.outputs[0]))

    def serialized(self, partition: Partition) -> bytes:
        inputs, outputs = (
            [helper.make_tensor_value_info(name_of(t), TensorProto.FLOAT, t.shape) for t in tensors]
            for tensors in (partition.inputs, partition.outputs)
        )
        graph = helper.make_graph(self._nodes, "partition", inputs, outputs, list(self._constants.values()))
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )
        return bytes(model.SerializeToString())
