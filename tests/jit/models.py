"""Hand-made models, and a way to run a script beside them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from delegant import GraphBuilder, Model, write_model

IMAGE = np.random.default_rng(0).uniform(-1, 1, (1, 24, 24, 32)).astype(np.float32)


def convolutions(seed=0, layers=2):
    """Reads IMAGE, and has enough work for threads."""
    builder, rng = GraphBuilder(), np.random.default_rng(seed)
    x = builder.input(IMAGE.shape)
    for _ in range(layers):
        weights = rng.normal(0, 0.06, (32, 3, 3, 32)).astype(np.float32)
        x = builder.op("CONV_2D", x, weights, np.zeros(32, np.float32))
    return builder.to_bytes(x)


def one_op(op, *inputs, **options):
    """Its first input is fed, and has the shape and type of the array given."""
    builder = GraphBuilder()
    x = builder.input(inputs[0].shape, inputs[0].dtype)
    return builder.to_bytes(builder.op(op, x, *inputs[1:], **options))


def add_loop(graphs, builder, count, limit, body):
    """Adds `while count < limit: count = body(builder, count)`, with its subgraphs at the end of `graphs`."""
    test, step = GraphBuilder(len(graphs)), GraphBuilder(len(graphs) + 1)
    at = len(graphs)
    graphs += [test.graph(test.op("LESS", test.input((), "INT32"), limit, dtype="BOOL")), None]
    graphs[at + 1] = step.graph(body(step, step.input((), "INT32")))
    return builder.op("WHILE", count, cond_subgraph_index=at, body_subgraph_index=at + 1)


def nested_loops():
    """Never ends for an input below 1, and counts to a hundred thousand in each round."""
    graphs, main = [None], GraphBuilder()

    def stay(builder, count):
        counted = add_loop(graphs, builder, count, 100_000, lambda inner, n: inner.op("ADD", n, 1))
        return builder.op("SUB", counted, 100_000)

    result = add_loop(graphs, main, main.input((), "INT32"), 1, stay)
    return write_model(Model((main.graph(result), *graphs[1:])))


_PRELUDE = """
import os, signal, sys, threading, warnings
import numpy as np
from delegant import Interpreter
from jit.models import *

def run(interpreter, x=IMAGE):
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""


def start_script(script, **environment):
    paths = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": paths} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def printed(process):
    try:
        out, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return out.splitlines()


def run_script(script, **environment):
    return printed(start_script(script, **environment))
