"""Shows how time and memory grow with the graph and with the batch. Run: python benchmarks/scaling.py

Times are this process's CPU time. The compile cache starts empty.
"""

import os
import random
import tempfile
import time
import tracemalloc

import numpy as np
from ai_edge_litert import interpreter as litert

import delegant
from delegant import ACCEPT, Decline, Delegate, GraphBuilder, OpResolverType


def long_graph(nodes):
    """Dense layers and additions that reach back at random, so that many tensors are alive at once."""
    builder, rng = GraphBuilder(), random.Random(0)
    tensors = [builder.input((1, 16))]
    for index in range(nodes):
        if index % 2:
            tensors.append(builder.op("ADD", tensors[-1], rng.choice(tensors)))
        else:
            weights = np.full((16, 16), 1 / (64 + index), np.float32)
            tensors.append(builder.op("FULLY_CONNECTED", tensors[-1], weights, None))
    return builder.to_bytes(tensors[-1])


def convolutions():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    y = builder.input((-1, 32, 32, 16))
    for _ in range(4):
        weights = rng.normal(0, 0.1, (16, 3, 3, 16)).astype(np.float32)
        y = builder.op("CONV_2D", y, weights, np.zeros(16, np.float32), fused_activation_function="RELU")
    return builder.to_bytes(y)


class EveryOther(Delegate):
    """Makes as many partitions as a graph allows."""

    def claim(self, node):
        return ACCEPT if node.op == "ADD" else Decline("only ADD")

    def compile(self, partition):
        return lambda *arrays: arrays[0] + arrays[-1]


def timed(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def prepare(content, module=delegant, **settings):
    interpreter = module.Interpreter(model_content=content, **settings)
    interpreter.allocate_tensors()
    return interpreter


def peak_bytes(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def by_nodes(nodes):
    content, reference = long_graph(nodes), {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}
    stages = {
        "read": lambda: delegant.read_model(content),
        "read, infer and plan": lambda: prepare(content, **reference),
        "the same, partitioned": lambda: prepare(content, experimental_delegates=[EveryOther()], **reference),
        "the same, compiled": lambda: prepare(content),
        "the same, from the cache": lambda: prepare(content),
        "LiteRT": lambda: prepare(content, litert),
    }
    for name, stage in stages.items():
        seconds = timed(stage)
        print(f"{nodes:6} nodes  {name:26} {seconds * 1e3:9.1f} ms {seconds / nodes * 1e6:8.1f} us a node")
    peak = peak_bytes(stages["the same, partitioned"])
    name = "memory, partitioned"
    print(f"{nodes:6} nodes  {name:26} {peak / 2**20:9.1f} MiB {peak / nodes:7.0f} bytes a node")


def by_batch(batch):
    times = []
    for module in (delegant, litert):
        interpreter = module.Interpreter(model_content=convolutions())
        interpreter.resize_tensor_input(0, (batch, 32, 32, 16))
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones((batch, 32, 32, 16), np.float32))
        times.append(min(timed(interpreter.invoke) for _ in range(10)) / batch * 1e6)
    print(f"batch {batch:3}  {times[0]:8.1f} us an image, LiteRT {times[1]:8.1f}")


def main():
    with tempfile.TemporaryDirectory() as os.environ["DELEGANT_CACHE_DIR"]:
        prepare(long_graph(2))
        for nodes in (1000, 10_000):
            by_nodes(nodes)
        for batch in (1, 10, 100):
            by_batch(batch)


if __name__ == "__main__":
    main()
