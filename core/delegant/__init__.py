"""Runs .tflite models. Public are these names, `delegant.interpreter` and `delegant.conventions`."""

from importlib import import_module
from typing import TYPE_CHECKING

from delegant.inspection import registered_operators, specialize
from delegant.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner
from delegant.model.builder import GraphBuilder
from delegant.model.graph import DependsOnData, Graph, Model, Node, Quantization, Signature, Tensor
from delegant.model.schema import BUILTIN_OPS
from delegant.model.source import read_model
from delegant.model.sparsity import Level, Sparsity
from delegant.model.types import Shape, dtype_of, type_of
from delegant.model.writer import write_model
from delegant.plugins.delegate import ACCEPT, Accept, Decline, Delegate, Kernel, Offer, Partition, Verdict
from delegant.plugins.discovery import (
    DELEGATES,
    REGISTERERS,
    EntryPoint,
    Registerer,
    entry_points,
    hooks_of,
    load_delegate,
    operators_of,
)
from delegant.plugins.errors import DelegateWarning, PluginError
from delegant.plugins.hooks import hookimpl
from delegant.plugins.host import Host, Variable, aligned_zeros
from delegant.plugins.lifecycle import Counts, Event, counters, observing
from delegant.plugins.registry import Operator, Registry, ShapeRule
from delegant.runtime.claims import Limits, Placement
from delegant.runtime.memory import Lifetime, plan_memory
from delegant.runtime.steps import Step

if TYPE_CHECKING:
    from delegant.native import c_include_dir, load_ops

__all__ = [
    "ACCEPT",
    "BUILTIN_OPS",
    "DELEGATES",
    "REGISTERERS",
    "Accept",
    "Counts",
    "Decline",
    "Delegate",
    "DelegateWarning",
    "DependsOnData",
    "EntryPoint",
    "Event",
    "Graph",
    "GraphBuilder",
    "Host",
    "Interpreter",
    "InterpreterWithCustomOps",
    "Kernel",
    "Level",
    "Lifetime",
    "Limits",
    "Model",
    "Node",
    "Offer",
    "OpResolverType",
    "Operator",
    "Partition",
    "Placement",
    "PluginError",
    "Quantization",
    "Registerer",
    "Registry",
    "Shape",
    "ShapeRule",
    "Signature",
    "SignatureRunner",
    "Sparsity",
    "Step",
    "Tensor",
    "Variable",
    "Verdict",
    "aligned_zeros",
    "c_include_dir",
    "counters",
    "dtype_of",
    "entry_points",
    "hookimpl",
    "hooks_of",
    "load_delegate",
    "load_ops",
    "observing",
    "operators_of",
    "plan_memory",
    "read_model",
    "registered_operators",
    "specialize",
    "type_of",
    "write_model",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """The C interface costs start-up time, so it waits for its first use."""
    if name in ("c_include_dir", "load_ops"):
        return getattr(import_module("delegant.native"), name)
    raise AttributeError(f"module 'delegant' has no attribute {name!r}")
