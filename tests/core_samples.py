"""Small models and plugins for the tests of the core."""

import subprocess
import sys
import textwrap
from itertools import count

import numpy as np

from delegant import (
    ACCEPT,
    Decline,
    Delegate,
    GraphBuilder,
    InterpreterWithCustomOps,
    Level,
    Model,
    OpResolverType,
    Quantization,
    Signature,
    Sparsity,
    counters,
    write_model,
)

X = np.float32([[1, -2, 3, -4]])
_serial = count()


def chain(*ops, shape=(-1, 4)):
    builder = GraphBuilder()
    tensor = builder.input(shape, name="input")
    for op in ops:
        tensor = builder.op(op, tensor)
    return builder.to_bytes(tensor)


def permutation(dtype=np.float32):
    builder, quantization = GraphBuilder(), (1.0, 0) if dtype == np.uint8 else None
    x = builder.input((1, 4), dtype, quantization, "input")
    weights = builder.constant(np.eye(4)[::-1], dtype, quantization)
    return builder.to_bytes(builder.op("FULLY_CONNECTED", x, weights, None, name="output"))


def string_gather():
    builder = GraphBuilder()
    strings, indices = builder.input((4,), "STRING"), builder.input((3,), np.int32)
    scalar = builder.input((), "STRING")
    return builder.to_bytes(builder.op("GATHER", strings, indices, shape=(3,)), scalar)


def two_signatures():
    graphs, signatures = [], []
    for index, (key, op) in enumerate((("subtract", "SUB"), ("multiply", "MUL"))):
        builder = GraphBuilder(index, key)
        y, x = builder.input((-1,), name="y"), builder.input((-1,), name="x")
        result = builder.op(op, x, y)
        graphs.append(builder.graph(result))
        signatures.append(Signature(key, index, {"y": y.index, "x": x.index}, {"out": result.index}))
    return write_model(Model(tuple(graphs), tuple(signatures), {"note": b"\0text"}, "two"))


def recurrent():
    builder = GraphBuilder()
    x, state = builder.input((-1, 2)), builder.tensor((1, 2), is_variable=True, name="state")
    identity = np.eye(2, dtype=np.float32)
    return builder.to_bytes(builder.op("RNN", x, identity, identity, np.zeros(2, np.float32), state))


def loop(body_op="NEG", step=1):
    """Applies an op to a vector while a counter is below 3."""
    builders = main, condition, body = [GraphBuilder(index) for index in range(3)]
    inputs = [(builder.input((), np.int32), builder.input((1, 4))) for builder in builders]
    outputs = main.tensor((), np.int32), main.tensor((1, 4))
    main.node("WHILE", inputs[0], outputs, {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    graphs = (
        main.graph(*outputs),
        condition.graph(condition.op("LESS", inputs[1][0], 3, dtype=bool)),
        body.graph(body.op("ADD", inputs[2][0], step), body.op(body_op, inputs[2][1])),
    )
    return write_model(Model(graphs))


def sparse():
    builder = GraphBuilder()
    levels = Level(2), Level(0, np.uint8([0, 1, 3]), np.uint8([2, 0, 3]))
    stored = builder.tensor((2, 4), data=np.float32([1, 2, 3]), sparsity=Sparsity((0, 1), (), levels))
    return builder.to_bytes(
        builder.op("ADD", builder.input((2, 4)), builder.op("DENSIFY", stored, name="Densify_output"))
    )


def convolution():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x, scales = builder.input((-1, 6, 6, 2), np.int8, (0.5, -3)), np.float32([0.01, 0.02, 0.03])
    weights = builder.constant(rng.integers(-127, 128, (3, 3, 3, 2)), np.int8, Quantization.of(scales))
    bias = builder.constant([5, -5, 0], np.int32, Quantization.of(scales / 2))
    y = builder.op("CONV_2D", x, weights, bias, shape=(-1, 6, 6, 3), quantization=(4.0, 1), version=3)
    return builder.to_bytes(builder.op("MEAN", y, [1, 2], shape=(-1, 3), version=2))


def with_custom_options():
    builder = GraphBuilder()
    return builder.to_bytes(builder.op("Scale", builder.input((1, 4)), factor=2.0, tags=["a", {"b": [1, 2]}]))


def scale_op(registry):
    @registry.op("Scale", shapes=lambda node: [node.inputs[0].shape])
    def scale(node, x):
        return x * np.float32(node.options.get("factor", 2))


SAMPLES = {
    sample.__name__: sample
    for sample in (permutation, string_gather, two_signatures, recurrent, loop, sparse, convolution)
}


def load(content, *delegates, registerers=(), resolver="BUILTIN_REF", **settings):
    return InterpreterWithCustomOps(
        registerers,
        model_content=content,
        experimental_delegates=delegates,
        experimental_op_resolver_type=OpResolverType[resolver],
        **settings,
    )


def owners(interpreter, subgraph=0):
    return [row.owner for row in interpreter.placement(subgraph)]


class Evaluating(Delegate):
    """Takes the listed ops, or nodes by index, and logs its life. Each has a name of its own for counting."""

    def __init__(self, *taken):
        super().__init__()
        self.taken, self.log, self.name = taken, [], f"evaluating_{next(_serial)}"

    def claim(self, node):
        if node.op not in self.taken and node.index not in self.taken:
            return Decline(f"no {node.op}")
        return Decline("no integers") if node.outputs[0].type == "INT32" else ACCEPT

    def compile(self, partition):
        self.log.append("compile")
        return self.Kernel(partition, self.log)

    def close(self):
        self.log.append("close")

    class Kernel:
        def __init__(self, partition, log):
            self.partition, self.log = partition, log

        def __call__(self, *arrays):
            partition = self.partition
            values = {tensor.index: array for tensor, array in zip(partition.inputs, arrays, strict=True)}
            for node in partition.nodes:
                inputs = [tensor and values.get(tensor.index, tensor.data) for tensor in node.inputs]
                results = partition.host.evaluate(node, *inputs)
                values.update(zip((tensor.index for tensor in node.outputs), results, strict=True))
            return tuple(values[tensor.index] for tensor in partition.outputs)

        def close(self):
            self.log.append("free")


def is_balanced(name):
    counts = counters()[name]
    return (counts.created, counts.kernels_created) == (counts.destroyed, counts.kernels_destroyed)


def run_script(source, *folders):
    """What a new process prints. It has these samples imported, and `folders` on its path."""
    path = [*map(str, folders), *sys.path]
    script = f"import sys; sys.path[:] = {path!r}\nfrom core_samples import *\n{textwrap.dedent(source)}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
