"""A delegate that turns each partition into an ONNX model, and runs it on ONNX Runtime."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from delegant import ACCEPT, Decline, Delegate, Kernel, Node, Partition, Verdict
from delegant_onnxruntime.graph import OnnxGraph, name_of
from delegant_onnxruntime.rules import RULES, refusal


class OnnxRuntime(Delegate):
    """Runs the common float ops on ONNX Runtime.

    The option `providers` lists execution providers in order: as a list, or as text with commas.
    """

    name = "onnxruntime"
    keep_kernels = True

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        if unknown := self.options.keys() - {"providers"}:
            raise ValueError(f"there is no option {min(unknown)!r}, only 'providers'")
        given = self.options.get("providers", "CPUExecutionProvider")
        self.providers = (
            [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
        )
        # ONNX Runtime would only warn, and run on the CPU.
        available = onnxruntime.get_available_providers()
        for provider in self.providers:
            if (name := provider if isinstance(provider, str) else provider[0]) not in available:
                raise ValueError(f"provider {name!r} is not available, only {', '.join(available)}")

    def claim(self, node: Node) -> Verdict:
        return Decline(reason) if (reason := refusal(node)) else ACCEPT

    def compile(self, partition: Partition) -> Kernel:
        if not partition.outputs:  # Nothing reads these nodes, and ONNX Runtime refuses to compute nothing.
            return lambda *inputs: ()
        return Session(partition, [p if isinstance(p, str) else tuple(p) for p in self.providers])


class Session:
    def __init__(self, partition: Partition, providers: list[Any]) -> None:
        graph = OnnxGraph()
        for node in partition.nodes:
            graph.finish(node, RULES[node.op](graph, node))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = partition.host.num_threads
        settings.log_severity_level = 3
        self._inputs = list(map(name_of, partition.inputs))
        self._session = onnxruntime.InferenceSession(graph.serialized(partition), settings, providers)
        self._process = None
        if partition.host.num_threads != 1:
            self._process = os.getpid()
            _threaded.add(self._session)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        if self._process not in (None, os.getpid()):
            raise RuntimeError("ONNX Runtime's threads do not survive a fork; make a new interpreter here")
        outputs: list[np.ndarray] = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))
        return outputs


# Freeing a session waits for its threads, which a forked child does not have. So the child keeps it.
_threaded: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_threaded))
