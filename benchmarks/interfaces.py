"""Times each way of calling an interpreter, beside LiteRT. Run: python benchmarks/interfaces.py [WORD]

Each figure is the best of many short rounds that alternate between the two runtimes.
"""

import sys

import numpy as np
from ai_edge_litert import interpreter as litert
from timing import best_times

import delegant
from delegant import GraphBuilder, Model, Signature, write_model


def dense(width, layers=2, between=None):
    """Fully connected layers, with the op `between` after each but the last, and a signature."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x = y = builder.input((-1, width))
    for layer in range(layers):
        weights = rng.normal(0, width**-0.5, (width, width)).astype(np.float32)
        y = builder.op("FULLY_CONNECTED", y, weights, None)
        if between and layer < layers - 1:
            y = builder.op(between, y)
    signature = Signature("main", 0, {"x": x.index}, {"y": y.index})
    return write_model(Model((builder.graph(y),), (signature,)))


def opened(module, content, *arrays, **settings):
    interpreter = module.InterpreterWithCustomOps(model_content=content, **settings)
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    return interpreter, interpreter.get_output_details()[0]["index"]


def round_trip(module, content, x, **settings):
    interpreter, output = opened(module, content, x, **settings)

    def step():
        interpreter.set_tensor(0, x)
        interpreter.invoke()
        return interpreter.get_tensor(output)

    return step


def single_call(name):
    def case(module, batch, width):
        interpreter, output = opened(module, dense(width), x := ones(batch, width))
        return {
            "set_tensor": lambda: interpreter.set_tensor(0, x),
            "invoke": lambda: interpreter.invoke(),
            "get_tensor": lambda: interpreter.get_tensor(output),
            "get_output_details": lambda: interpreter.get_output_details(),
        }[name]

    return case


def ones(batch, width):
    return np.ones((batch, width), np.float32)


def plain(module, batch, width):
    return round_trip(module, dense(width), ones(batch, width))


def runner(module, batch, width):
    run, x = module.Interpreter(model_content=dense(width)).get_signature_runner(), ones(batch, width)
    return lambda: run(x=x)["y"]


def runner_resizing(module, batch, width):
    run = module.Interpreter(model_content=dense(width)).get_signature_runner()
    small, large = ones(batch, width), ones(2 * batch, width)
    return lambda: run(x=small) and run(x=large)["y"]


def views(module, batch, width):
    interpreter, output = opened(module, dense(width), x := ones(batch, width))
    source, result = interpreter.tensor(0), interpreter.tensor(output)

    def step():
        source()[...] = x
        interpreter.invoke()
        return result()[0, 0]

    return step


def resizing(module, batch, width):
    arrays = ones(batch, width), ones(2 * batch, width)
    interpreter, output = opened(module, dense(width), arrays[0])

    def step():
        for x in arrays:
            interpreter.resize_tensor_input(0, x.shape)
            interpreter.allocate_tensors()
            interpreter.set_tensor(0, x)
            interpreter.invoke()
        return interpreter.get_tensor(output)

    return step


def strings(module, batch, width):
    builder, words = GraphBuilder(), np.array([f"word {n}" for n in range(batch * width)])
    picked = builder.op("GATHER", builder.input(words.shape, "STRING"), np.int32(range(0, words.size, 2)))
    return round_trip(module, builder.to_bytes(picked), words)


def python_op(module, batch, width):
    """LiteRT has no Python ops, so it runs its own SIN."""
    if module is litert:
        return round_trip(module, dense(width, between="SIN"), ones(batch, width))
    registerers = [lambda registry: registry.op("Sine", shapes=same_shape)(lambda node, x: np.sin(x))]
    content = dense(width, between="Sine")
    return round_trip(module, content, ones(batch, width), custom_op_registerers=registerers)


def same_shape(node):
    return [node.inputs[0].shape]


def many_partitions(module, batch, width):
    """Twenty layers with a node between them that the default delegates do not take."""
    limits = {"jit": delegant.Limits(skip_ops=["SIGN"])}
    settings = {} if module is litert else {"delegate_limits": limits}
    return round_trip(module, dense(width, 20, "SIGN"), ones(batch, width), **settings)


CALLS = ("set_tensor", "invoke", "get_tensor", "get_output_details")
CASES = {
    **{name: single_call(name) for name in CALLS},
    "set, invoke, get": plain,
    "signature runner": runner,
    "runner, two sizes": runner_resizing,
    "tensor() views": views,
    "resize back and forth": resizing,
    "strings": strings,
    "Python op in mid-graph": python_op,
    "20 partitions": many_partitions,
}


def main():
    print(f"{'':24} {'input':>9} {'ours, us':>10} {'LiteRT, us':>11} {'speed-up':>9}")
    for name, case in CASES.items():
        for batch, width in ((1, 16), (64, 256)) if "".join(sys.argv[1:]) in name else ():
            steps = [case(module, batch, width) for module in (delegant, litert)]
            results = [step() for step in steps]
            if name not in CALLS and name != "strings":
                np.testing.assert_allclose(*results, atol=1e-3)
            ours, theirs = best_times(steps, 0.2, burst=0.002)
            size = f"{batch}x{width}"
            print(f"{name:24} {size:>9} {ours:10.2f} {theirs:11.2f} {theirs / ours:8.2f}x")


if __name__ == "__main__":
    main()
