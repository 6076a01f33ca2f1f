"""Runs a model's named entry points."""

from typing import TYPE_CHECKING, Any

import numpy as np

from delegant.details import Details
from delegant.model.graph import Tensor
from delegant.runtime.plan import Plan

if TYPE_CHECKING:
    from delegant.interpreter import Interpreter


class SignatureRunner:
    """Called with a signature's inputs by name, it resizes to fit them and returns the outputs by name."""

    def __init__(self, interpreter: "Interpreter | None" = None, signature_key: str | None = None) -> None:
        if not interpreter:
            raise ValueError("None interpreter provided.")
        if not signature_key:
            raise ValueError("None signature_key provided.")
        signatures = {signature.key: signature for signature in interpreter._session.model.signatures}
        if not (signature := signatures.get(signature_key)):
            raise ValueError(
                f'Invalid signature_key provided: "{signature_key}". It has: {list(signatures)}.'
            )
        self._interpreter, self._subgraph_index = interpreter, signature.subgraph
        self._gate, self._access = interpreter._gate, interpreter._access(signature.subgraph)
        self._inputs = sorted(signature.inputs.items())
        self._outputs = sorted(signature.outputs.items())

    def __call__(self, /, **arguments: Any) -> dict[str, np.ndarray]:
        # Small models take less time than a few Python calls, so this spells out the gate and set_tensor.
        gate = self._gate
        access = self._access
        try:
            del gate.is_free
        except AttributeError:
            raise gate.refusal() from None
        try:
            try:
                plan = access.plan if len(arguments) == len(self._inputs) else None
                for name, index in self._inputs:
                    stored, shape, dtype = access.writers[index]
                    value = arguments[name]
                    if plan is None or value.shape != shape or value.dtype != dtype:
                        plan = None
                        break
                    stored.raw = value
            except Exception:  # `_fit` raises again, if something is wrong.
                plan = None
            plan = plan or self._fit(arguments)
            try:
                (plan.shortcut or plan.run)()
            except Exception as error:
                plan.explain(error)
            results = {}
            for name, index in self._outputs:
                results[name] = plan.readers[index]() if index in plan.readers else access.get(index)
            return results
        finally:
            gate.is_free = True

    def _fit(self, arguments: dict[str, Any]) -> Plan:
        """Resizes to fit the arguments, allocates, and writes them."""
        access, inputs, arrays = self._access, dict(self._inputs), {}
        if len(arguments) != len(inputs):
            raise ValueError(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(inputs)} vs provided {len(arguments)}"
            )
        for name, value in arguments.items():
            if (index := inputs.get(name)) is None:
                raise ValueError(f"Invalid Input name ({name}) for SignatureDef. It has: {list(inputs)}.")
            arrays[index] = (
                value if isinstance(value, np.ndarray) else _converted(value, access.stored(index))
            )
        for index, array in arrays.items():
            access.resize(index, array.shape)
        plan = access.allocate()
        for index, array in arrays.items():
            access.set(index, array)
        return plan

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._details(index) for name, index in self._inputs}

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
