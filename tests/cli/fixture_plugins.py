"""Delegates that the `installed` fixture offers by name, to this process and to its workers."""

import os
import signal
from pathlib import Path

import numpy as np

from delegant import ACCEPT, Decline, Delegate

FUNCTIONS = {"ADD": np.add, "MUL": np.multiply, "NEG": np.negative, "TANH": np.tanh}


class Plain(Delegate):
    """Runs a few float ops in NumPy.

    wrong: the index of a node that adds `by` to its result. fused_only: only if that is no partition output.
    log: a file that gets this process's id for each delegate created.
    fuse: a file; the first process to see the value `fatal` removes it and is killed.
    """

    name = "plain"

    def __init__(self, options=None):
        super().__init__(options)
        if "log" in self.options:
            with open(self.options["log"], "a") as log:
                log.write(f"{os.getpid()}\n")

    def claim(self, node):
        return ACCEPT if node.op in FUNCTIONS else Decline(f"no kernel for {node.op}")

    def compile(self, partition):
        options = self.options

        def kernel(*inputs):
            if "fatal" in options and inputs[0].flat[0] == options["fatal"]:
                die(options.get("fuse"))
            values = {tensor.index: array for tensor, array in zip(partition.inputs, inputs, strict=True)}
            for node in partition.nodes:
                result = FUNCTIONS[node.op](*(values.get(t.index, t.data) for t in node.inputs))
                spared = options.get("fused_only") and node.outputs[0] in partition.outputs
                if node.index == options.get("wrong") and not spared:
                    result = result + np.float32(options.get("by", 0.5))
                values[node.outputs[0].index] = result
            return tuple(values[tensor.index] for tensor in partition.outputs)

        return kernel


def die(fuse):
    try:
        if fuse:
            Path(fuse).unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)
