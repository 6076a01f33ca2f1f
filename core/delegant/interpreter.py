"""The interpreter, with the interface of LiteRT's."""

import enum
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from delegant import inspection
from delegant.details import Details, node_details, tensor_details
from delegant.model.graph import Graph, Model
from delegant.model.source import read_model
from delegant.plugins.delegate import Delegate
from delegant.plugins.discovery import Registerer, environment_delegates, load_delegate
from delegant.plugins.host import Host
from delegant.plugins.lifecycle import counters
from delegant.runtime.access import Access
from delegant.runtime.claims import Limits, Placement
from delegant.runtime.plan import Plan
from delegant.runtime.session import Session
from delegant.runtime.steps import Step
from delegant.signatures import SignatureRunner

__all__ = [
    "Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "counters",
    "load_delegate",
]  # fmt: skip


class OpResolverType(enum.Enum):
    """The first two use the default delegate. The others run the reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a .tflite model. docs/migration.md says how it differs from LiteRT's.

    strict_delegates: raise when a delegate fails to compile, in place of giving its nodes to the next.
    delegate_limits: by delegate name, what to keep from it.
    """

    _custom_op_registerers: Iterable[Registerer] = ()

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | Model | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        strict_delegates: bool = False,
        delegate_limits: Mapping[str, Limits] | None = None,
    ) -> None:
        if not isinstance(resolver := experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"Unrecognized passed in op resolver type: {resolver}")
        if num_threads is not None and not isinstance(num_threads, int):
            raise ValueError("type of num_threads should be int")
        if num_threads is not None and num_threads < 1:
            raise ValueError("num_threads should >= 1")
        self._delegates = list(experimental_delegates or ())
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points
        use_default = resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN)
        self._session = Session(
            _model(model_path, model_content),
            delegates=[*self._delegates, *(environment_delegates() if use_default else ())],
            registerers=self._custom_op_registerers,
            use_default_delegate=use_default,
            num_threads=int(num_threads or 1),
            preserve_all=experimental_preserve_all_tensors,
            keep_order=experimental_disable_delegate_clustering,
            strict=strict_delegates,
            limits=delegate_limits,
        )
        self._gate = self._session.gate
        self._accesses = [Access(subgraph) for subgraph in self._session.subgraphs]
        self._main = self._accesses[0]

    def _access(self, subgraph_index: int) -> Access:
        if not 0 <= subgraph_index < len(self._accesses):
            raise ValueError(
                f"subgraph_index is out of range: {subgraph_index} for the model, "
                f"which has {len(self._accesses)} subgraphs."
            )
        return self._accesses[subgraph_index]

    def allocate_tensors(self) -> None:
        with self._gate:
            self._main.refuse_views()
            self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        if (sizes := np.asarray(tensor_size, np.int32)).ndim != 1:
            raise ValueError(f"Shape should be 1D instead of {sizes.ndim}.")
        with self._gate:
            self._main.refuse_views()
            self._main.resize(input_index, tuple(sizes.tolist()), strict)

    # Small models take less time than a few Python calls, so the next four spell out their usual case.
    # Reading `is_free` raises AttributeError while the interpreter is busy.

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        try:
            stored, shape, dtype = self._main.writers[tensor_index]
            if value.shape == shape and value.dtype == dtype and self._gate.is_free:
                stored.raw = value
                return
        except Exception:  # The full path below raises again, if something is wrong.
            pass
        with self._gate:
            self._main.set(tensor_index, value)

    def invoke(self) -> None:
        gate = self._gate
        main = self._main
        try:
            del gate.is_free
        except AttributeError:
            raise gate.refusal() from None
        try:
            if main.anchors and main.has_views():
                main.refuse_views()
            plan = main.plan or main.ready()
            try:
                (plan.shortcut or plan.run)()
            except Exception as error:
                plan.explain(error)
        finally:
            gate.is_free = True

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        try:
            if not subgraph_index and self._gate.is_free:
                return self._main.readers[tensor_index]()
        except (KeyError, AttributeError, TypeError):
            pass
        with self._gate:
            return self._access(subgraph_index).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a writable view. The interpreter refuses to run while a view lives."""

        def view() -> np.ndarray:
            try:
                if tensor_index >= 0 and self._gate.is_free:
                    return self._main.anchors[tensor_index].view()
            except (KeyError, AttributeError, TypeError):
                pass
            with self._gate:
                return self._main.view(tensor_index)

        return view

    def _safe_to_run(self) -> bool:
        return not self._main.has_views()

    def _ensure_safe(self) -> None:
        self._main.refuse_views()

    def reset_all_variables(self) -> None:
        with self._gate:
            self._session.reset_variables()

    def num_subgraphs(self) -> int:
        return len(self._accesses)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        access = self._access(int(subgraph_index))
        compress = self.experimental_compress_quantization_zero_points
        return tensor_details(access.current(int(tensor_index)), access.subgraph.source, compress)

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        tensors = self._access(subgraph_index).subgraph.source.tensors
        return [self._get_tensor_details(tensor.index, subgraph_index) for tensor in tensors]

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(tensor.index) for tensor in self._main.subgraph.source.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(tensor.index) for tensor in self._main.subgraph.source.outputs]

    def _get_op_details(self, op_index: int) -> Details:
        if not 0 <= op_index < len(nodes := self._main.subgraph.source.nodes):
            raise ValueError(f"Invalid node index {op_index}: the model has {len(nodes)} nodes.")
        return node_details(nodes[op_index])

    def _get_ops_details(self) -> list[Details]:
        return [node_details(node) for node in self._main.subgraph.source.nodes]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            s.key: {"inputs": dict(sorted(s.inputs.items())), "outputs": dict(sorted(s.outputs.items()))}
            for s in self._session.model.signatures
        }

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._session.model.signatures
        return {s.key: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for s in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(signatures := self._session.model.signatures) != 1:
                raise ValueError(
                    f"SignatureDef signature_key is None and model has {len(signatures)} Signatures. "
                    "None is only allowed when the model has 1 SignatureDef"
                )
            signature_key = signatures[0].key
        return SignatureRunner(self, signature_key)

    # LiteRT has none of the rest.

    @cached_property  # Unlike a property, this leaves the name free for a program's own subclass.
    def model(self) -> Model:
        return self._session.model

    @cached_property
    def host(self) -> Host:
        """What this interpreter offers to its plugins. It serves for as long as the interpreter is open."""
        return self._session.host

    def graph(self, subgraph_index: int = 0) -> Graph:
        """A subgraph with all its nodes and their present shapes. A folded node's outputs have `data`."""
        with self._gate:
            access = self._access(subgraph_index)
            plan = access.allocated_plan
            return plan.graph if plan else access.subgraph.inference(access.input_shapes).graph

    def placement(self, subgraph_index: int = 0) -> list[Placement]:
        """Who runs each node, in the file's order, and why other delegates did not take it."""
        with self._gate:
            return inspection.placement(self._session, self._accesses, self._access(subgraph_index).index)

    def _allocated(self, subgraph_index: int) -> Plan:
        access = self._access(subgraph_index)
        return access.allocated_plan or access.allocate()

    def steps(self, subgraph_index: int = 0) -> list[Step]:
        """What invoke runs, in order. It allocates the subgraph if need be."""
        with self._gate:
            return list(self._allocated(subgraph_index).steps)

    def arena_size(self, subgraph_index: int = 0) -> int:
        """The bytes that hold what passes between steps. Delegates keep their own working memory."""
        with self._gate:
            return self._allocated(subgraph_index).arena.size

    def profile(self, subgraph_index: int = 0) -> list[tuple[Step, float]]:
        """Invokes once, and gives each step that ran with the seconds that it took."""
        times: list[tuple[Step, float]] = []
        with self._gate:
            self._main.refuse_views()
            self._allocated(subgraph_index).run(times)
        return times

    def close(self) -> None:
        """Frees the kernels and lets go of the delegates. Dropping the last reference does the same."""
        if not self._gate.is_closed:
            with self._gate:
                for access in self._accesses:
                    access.close()
                self._session.close()
                self._delegates = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An Interpreter cannot be pickled or copied. Build one in each process, or use the batch API: "
            "delegant_cli.batch.BatchRunner is picklable, and does that for you."
        )


class InterpreterWithCustomOps(Interpreter):
    """Each registerer is a callable, an entry point's name, a global C symbol, or `library.Symbol`."""

    def __init__(self, custom_op_registerers: Iterable[Registerer] | None = None, **kwargs: Any) -> None:
        self._custom_op_registerers = list(custom_op_registerers or ())
        super().__init__(**kwargs)


def _model(path: Any, content: Any) -> Model:
    if not path and not content:
        empty = "" if content is None else " The content given is empty."
        raise ValueError(f"`model_path` or `model_content` must be specified.{empty}")
    if path and content:
        raise ValueError("Can't both provide `model_path` and `model_content`")
    if path:
        return read_model(os.fsdecode(path))
    if isinstance(content, str | os.PathLike):
        raise ValueError("`model_content` takes the model's bytes. Give a file's name as `model_path`.")
    return content if isinstance(content, Model) else read_model(content)
