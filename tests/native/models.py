"""Small models and readings that several of the native tests share."""

import ctypes

import numpy as np

from delegant import GraphBuilder, InterpreterWithCustomOps, Model, OpResolverType, write_model

X = np.float32([[1, -2, 3, -4]])


def chain(*ops, shape=(1, 4)):
    builder = GraphBuilder()
    tensor = builder.input(shape)
    for op in ops:
        tensor = builder.op(op, tensor)
    return builder.to_bytes(tensor)


def network():
    """Three nodes that the example delegate takes, one that it leaves, and one more that it takes."""
    random, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.input((1, 4))
    weights, bias = (random.normal(size=shape).astype(np.float32) for shape in ((6, 4), (6,)))
    hidden = builder.op("FULLY_CONNECTED", x, weights, bias, fused_activation_function="RELU6")
    product = builder.op("MUL", hidden, builder.op("ADD", hidden, hidden))
    return builder.to_bytes(builder.op("ADD", builder.op("TANH", product), hidden))


def loop():
    """Doubles its input until the sum passes 100, in three subgraphs."""
    main, condition, body = (GraphBuilder(index, f"graph_{index}") for index in range(3))
    result = main.op("WHILE", main.input((1, 4)), cond_subgraph_index=1, body_subgraph_index=2)
    total = condition.op("SUM", condition.input((1, 4)), [0, 1], shape=())
    goes_on = condition.op("LESS", total, 100.0, dtype=bool)
    value = body.input((1, 4))
    doubled = body.op("ADD", value, value)
    return write_model(Model((main.graph(result), condition.graph(goes_on), body.graph(doubled))))


def with_ops(content, *registerers):
    resolver = OpResolverType.BUILTIN_REF
    return InterpreterWithCustomOps(
        registerers, model_content=content, experimental_op_resolver_type=resolver
    )


def owners(interpreter):
    return [row.owner for row in interpreter.placement()]


def c_int(library, name):
    return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value
