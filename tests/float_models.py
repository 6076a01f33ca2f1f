"""Small float models with seeded weights, and ways to judge their quantized forms."""

from collections import Counter

import numpy as np

from delegant import GraphBuilder, Model, Signature, read_model, write_model
from delegant.conventions.quantization import dequantize, quantize
from oracle import invoke, ours, theirs

INTEGER_MODES = ["int8", "int16x8", "uint8"]


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def dense(builder, x, units, activation="NONE", name="", seed=0):
    weights = normal(units, x.shape[-1], seed=seed, scale=x.shape[-1] ** -0.5)
    shape = ((x.shape_signature or x.shape)[0], units)
    return builder.op(
        "FULLY_CONNECTED", x, weights, normal(units, seed=seed, scale=0.1), shape=shape, name=name,
        fused_activation_function=activation,
    )  # fmt: skip


def perceptron(batch=1, between=None):
    builder = GraphBuilder()
    hidden = dense(builder, builder.input((batch, 32), name="x"), 64, "RELU", "block/hidden")
    if between:
        hidden = builder.op(between, hidden, name="between")
    return builder.to_bytes(dense(builder, hidden, 16, name="logits"))


def convnet(spread=1.0, activation="RELU"):
    """The first layer's channels differ in size by up to `spread`, which the next layer undoes."""
    builder, gains = GraphBuilder(), np.geomspace(1, 1 / spread, 16, dtype=np.float32)
    x, shape = builder.input((1, 12, 12, 3), name="image"), (1, 12, 12, 16)
    options = {"shape": shape, "fused_activation_function": activation}
    weights = normal(16, 3, 3, 3, scale=0.4) * gains[:, None, None, None]
    x = builder.op("CONV_2D", x, weights, normal(16, scale=0.1) * gains, **options)
    x = builder.op("DEPTHWISE_CONV_2D", x, normal(1, 3, 3, 16, scale=0.3) / gains, normal(16), **options)
    y = builder.op("CONV_2D", x, normal(16, 3, 3, 16, scale=0.1), normal(16), shape=shape)
    x = builder.op("MAX_POOL_2D", builder.op("ADD", x, y), filter_width=2, filter_height=2)
    x = builder.op(
        "AVERAGE_POOL_2D", x, shape=(1, 1, 1, 16), filter_width=12, filter_height=12, padding="VALID"
    )
    x = builder.op("RESHAPE", x, [1, 16], shape=(1, 16))
    return builder.to_bytes(dense(builder, x, 10, name="logits"))


def two_signatures():
    """Both apply the same weights."""
    graphs, signatures = [], []
    for index, (key, activation) in enumerate([("encode", "RELU"), ("score", "NONE")]):
        builder = GraphBuilder(index, key)
        y = dense(builder, builder.input((1, 64), name=f"{key}_x"), 128, activation, f"{key}_y")
        graphs.append(builder.graph(y))
        signatures.append(Signature(key, index, {"x": 0}, {"y": y.index}))
    return write_model(Model(tuple(graphs), tuple(signatures)))


def samples(content, count=8, seed=1):
    inputs = read_model(content).subgraphs[0].inputs
    return [[normal(*t.shape, seed=1000 * seed + 10 * n + t.index) for t in inputs] for n in range(count)]


def run(content, sample, runtime=ours, resolver="BUILTIN_REF"):
    """Takes and gives real values, whatever the model's ends hold."""
    graph = read_model(content).subgraphs[0]
    inputs = [quantize(x, t) if t.quantization else x for x, t in zip(sample, graph.inputs, strict=True)]
    outputs = zip(invoke(runtime(content, resolver), *inputs), graph.outputs, strict=True)
    return [dequantize(y, t) if t.quantization else y for y, t in outputs]


def decibels(exact, rounded):
    exact, rounded = (np.concatenate([np.ravel(a) for a in side], dtype=float) for side in (exact, rounded))
    noise = np.sum((exact - rounded) ** 2)
    return 10 * np.log10(np.sum(exact**2) / noise) if noise else np.inf


def snr(content, quantized, dataset, runtime=ours, resolver="BUILTIN_REF"):
    exact = [y for sample in dataset for y in run(content, sample)]
    return decibels(exact, [y for sample in dataset for y in run(quantized, sample, runtime, resolver)])


def assert_faithful(content, quantized, dataset, least):
    """It is close to float on every path here and in LiteRT, and the two references agree."""
    for runtime, resolver in (
        (ours, "AUTO"),
        (theirs, "AUTO"),
        (theirs, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    ):
        assert snr(content, quantized, dataset[:3], runtime, resolver) > least
    assert decibels(run(quantized, dataset[0]), run(quantized, dataset[0], theirs)) > 90


def nodes(content, op=None):
    found = [node for graph in read_model(content).subgraphs for node in graph.nodes]
    return [node for node in found if op in (None, node.op)]


def ops(content):
    return Counter(node.op for node in nodes(content))


def ends(content):
    graph = read_model(content).subgraphs[0]
    return graph.inputs[0], graph.outputs[0]
