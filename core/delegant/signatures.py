"""Runs a model's named entry points."""

from typing import TYPE_CHECKING, Any

import numpy as np

from delegant.details import Details
from delegant.model.graph import Tensor

if TYPE_CHECKING:
    from delegant.interpreter import Interpreter


class SignatureRunner:
    """Called with a signature's inputs by name, it resizes to fit them and returns the outputs by name."""

    def __init__(self, interpreter: "Interpreter | None" = None, signature_key: str | None = None) -> None:
        if not interpreter:
            raise ValueError("None interpreter provided.")
        if not signature_key:
            raise ValueError("None signature_key provided.")
        signatures = {signature.key: signature for signature in interpreter.model.signatures}
        if not (signature := signatures.get(signature_key)):
            raise ValueError(
                f'Invalid signature_key provided: "{signature_key}". It has: {list(signatures)}.'
            )
        self._interpreter, self._subgraph_index = interpreter, signature.subgraph
        self._gate, self._access = interpreter._gate, interpreter._access(signature.subgraph)
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = sorted(signature.outputs.items())

    def __call__(self, /, **arguments: Any) -> dict[str, np.ndarray]:
        access, inputs = self._access, self._inputs
        if len(arguments) != len(inputs):
            raise ValueError(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(inputs)} vs provided {len(arguments)}"
            )
        with self._gate:
            if not (access.plan and self._write(arguments)):
                self._fit(arguments)
            access.ready().invoke()
            results = {}
            for name, index in self._outputs:
                results[name] = read() if (read := access.readers.get(index)) else access.get(index)
            return results

    def _write(self, arguments: dict[str, Any]) -> bool:
        """Writes the arguments if they are arrays like the last ones."""
        try:
            for name, value in arguments.items():
                array, shape, dtype = self._access.writers[self._inputs[name]]
                if value.shape != shape or value.dtype != dtype:
                    return False
                array[...] = value
        except (KeyError, AttributeError, TypeError):
            return False
        return True

    def _fit(self, arguments: dict[str, Any]) -> None:
        access, arrays = self._access, {}
        for name, value in arguments.items():
            if (index := self._inputs.get(name)) is None:
                raise ValueError(
                    f"Invalid Input name ({name}) for SignatureDef. It has: {list(self._inputs)}."
                )
            arrays[index] = (
                value if isinstance(value, np.ndarray) else _converted(value, access.stored(index))
            )
        for index, array in arrays.items():
            access.resize(index, array.shape)
        access.allocate()
        for index, array in arrays.items():
            access.set(index, array)

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._details(index) for name, index in self._outputs}

    def _details(self, index: int) -> Details:
        return self._interpreter._get_tensor_details(index, self._subgraph_index)


def _converted(value: Any, tensor: Tensor) -> np.ndarray:
    """Python numbers have no width of their own, so they take the tensor's if they are of its kind."""
    if tensor.type == "STRING":
        return np.array(value, object)
    array, kinds = np.asarray(value), {"i": "iufcV", "f": "fcV", "c": "c"}
    if hasattr(value, "dtype") or (array.size and tensor.dtype.kind not in kinds.get(array.dtype.kind, "")):
        return array
    try:
        return np.asarray(array.tolist(), tensor.dtype)
    except OverflowError as error:
        raise ValueError(f"Cannot set {tensor}: {error}.") from None
