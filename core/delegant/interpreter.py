"""The interpreter, with the interface of LiteRT's."""

import enum
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from delegant.model.graph import Tensor
from delegant.model.reader import read_model
from delegant.model.types import as_strings
from delegant.plugins.delegate import Delegate
from delegant.plugins.discovery import Registerer, environment_delegates, load_delegate
from delegant.runtime.claims import Limits, Placement
from delegant.runtime.plan import Plan
from delegant.runtime.session import Session

__all__ = ["Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "load_delegate"]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    _custom_op_registerers: Iterable[Registerer] = ()

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        strict_delegates: bool = False,
        delegate_limits: Mapping[str, Limits] | None = None,
    ) -> None:
        if not (source := model_path or model_content):
            raise ValueError("`model_path` or `model_content` must be specified.")
        self._delegates = list(experimental_delegates or ())
        use_default = experimental_op_resolver_type in (OpResolverType.AUTO, OpResolverType.BUILTIN)
        self._session = Session(
            read_model(source),
            delegates=[*self._delegates, *(environment_delegates() if use_default else ())],
            registerers=self._custom_op_registerers,
            use_default_delegate=use_default,
            num_threads=num_threads or 1,
            preserve_all=experimental_preserve_all_tensors,
            strict=strict_delegates,
            limits=delegate_limits,
        )
        self._finalizer = weakref.finalize(self, self._session.close)
        self._main = self._session.subgraphs[0]
        self._plan: Plan | None = None

    def allocate_tensors(self) -> None:
        self._plan = self._main.allocated(self._main.input_shapes)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int]) -> None:
        shape, main = tuple(map(int, tensor_size)), self._main
        pairs = zip(main.source.inputs, main.input_shapes, strict=True)
        main.input_shapes = tuple(shape if tensor.index == input_index else old for tensor, old in pairs)
        self._plan = None

    def _ready(self) -> Plan:
        if self._plan is None:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first.")
        return self._plan

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        plan, value = self._ready(), np.asarray(value)
        array = plan.values[tensor_index]
        if array.dtype.hasobject:
            value = as_strings(value)
        if value.dtype != array.dtype or value.shape != array.shape:
            tensor = plan.graph.tensors[tensor_index]
            raise ValueError(f"Cannot set tensor: got {value.dtype} {list(value.shape)} for {tensor}.")
        array[...] = value

    def invoke(self) -> None:
        self._ready().run()

    def get_tensor(self, tensor_index: int) -> np.ndarray:
        plan = self._ready()
        if not plan.holds(tensor := plan.graph.tensors[tensor_index]):
            raise ValueError(
                f"The value of {tensor} is not kept. Pass experimental_preserve_all_tensors=True."
            )
        array: np.ndarray = plan.values[tensor_index]
        return array.copy()

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        tensor = self._plan.graph.tensors[tensor.index] if self._plan else tensor
        quantization = tensor.quantization
        single = quantization and quantization.is_per_tensor
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(tensor.shape, np.int32),
            "dtype": np.bytes_ if tensor.type == "STRING" else tensor.dtype.type,
            "quantization": (quantization.scale, quantization.zero_point)
            if quantization and single
            else (0.0, 0),
        }

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(tensor) for tensor in self._main.source.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._details(tensor) for tensor in self._main.source.outputs]

    def placement(self) -> list[Placement]:
        """Who runs each node, in the file's order, and why other delegates did not take it."""
        return self._main.draft(self._main.input_shapes).claims.placement()

    def close(self) -> None:
        self._plan, self._delegates = None, []
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Iterable[Registerer] | None = None, **kwargs: Any) -> None:
        self._custom_op_registerers = list(custom_op_registerers or ())
        super().__init__(**kwargs)
