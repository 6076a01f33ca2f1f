"""Runs .tflite models. Public are these names, `delegant.interpreter` and `delegant.conventions`."""

from delegant.inspection import registered_operators, specialize
from delegant.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner
from delegant.runtime.steps import Step
from delegant.model.builder import GraphBuilder
from delegant.model.graph import DependsOnData, Graph, Model, Node, Quantization, Signature, Tensor
from delegant.model.source import read_model
from delegant.model.schema import BUILTIN_OPS
from delegant.model.sparsity import Level, Sparsity
from delegant.model.types import Shape, dtype_of, type_of
from delegant.model.writer import write_model
from delegant.plugins.delegate import ACCEPT, Accept, Decline, Delegate, Kernel, Offer, Partition, Verdict
from delegant.plugins.discovery import DELEGATES, REGISTERERS, EntryPoint, Registerer, entry_points, hooks_of, load_delegate, operators_of
from delegant.plugins.errors import DelegateWarning, PluginError
from delegant.plugins.hooks import hookimpl
from delegant.plugins.host import Host, Variable, aligned_zeros
from delegant.plugins.lifecycle import Counts, Event, counters, observing
from delegant.plugins.registry import Operator, Registry, ShapeRule
from delegant.runtime.claims import Limits, Placement
from delegant.runtime.memory import Lifetime, plan_memory

__all__ = [
    "ACCEPT", "BUILTIN_OPS", "Accept", "Counts", "Decline", "Delegate", "DelegateWarning", "DependsOnData",
    "Event", "Graph", "GraphBuilder", "Host", "Interpreter", "InterpreterWithCustomOps", "Kernel", "Level",
    "Lifetime", "Limits", "Model", "Node", "Offer", "OpResolverType", "Operator", "Partition", "Placement",
    "PluginError", "Quantization", "Registry", "Shape", "ShapeRule", "Signature", "Sparsity", "Tensor",
    "Variable", "Verdict", "aligned_zeros", "counters", "dtype_of", "hookimpl", "load_delegate", "observing",
    "plan_memory", "read_model", "type_of", "write_model",
"DELEGATES", "REGISTERERS", "EntryPoint", "Registerer", "SignatureRunner", "Step", "entry_points",
"hooks_of", "operators_of", "registered_operators", "specialize",
]  # fmt: skip
