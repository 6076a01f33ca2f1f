"""Feeds damaged models to the reader, the option decoders, the shape rules and the reference kernels.

tests/core/test_damage.py runs a few seeded ones. For a search, install atheris and run
`python tests/fuzzing.py FOLDER_OF_MODELS -max_total_time=600`; it adds what it finds to the folder.
"""

import random
import sys

import numpy as np


def exercise(content, resolver="BUILTIN_REF"):
    """The error that refused the model, or None if it ran. Any other kind of error is a fault."""
    import delegant

    try:
        kind = delegant.OpResolverType[resolver]
        interpreter = delegant.Interpreter(model_content=content, experimental_op_resolver_type=kind)
        interpreter.get_tensor_details(), interpreter._get_ops_details(), interpreter.get_signature_list()
        interpreter.placement()
        if sum(tensor.size for tensor in interpreter.graph().tensors) > 1e6:
            return None
        interpreter.allocate_tensors()
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
        if not any(node.op == "WHILE" for graph in interpreter.model.subgraphs for node in graph.nodes):
            interpreter.invoke()
            for details in interpreter.get_output_details():
                interpreter.get_tensor(details["index"])
        interpreter.reset_all_variables()
    except (ValueError, RuntimeError) as error:
        return error
    return None


def damaged(content, seed):
    """The file with a few bytes or whole numbers changed."""
    rng, changed = random.Random(seed), bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(8, len(changed))
        if rng.random() < 0.5:
            changed[at] = rng.choice((rng.randrange(256), rng.randrange(20)))
        else:
            number = rng.choice((-1, -2, 0, 1, 2, 3, 4, 5, 1 << 16, 2**31 - 1, -(2**31)))
            changed[at & ~3 : (at & ~3) + 4] = number.to_bytes(4, "little", signed=True)
    return bytes(changed)


def misshapen(content, seed):
    """A well-formed file with one shape, type, scale, connection or option changed, for the shape rules."""
    from delegant.model.enums import ENUMS
    from delegant.model.flatbuffer import Decoder, encode

    rng, root = random.Random(seed), Decoder(memoryview(content)).root()
    graph = rng.choice(root["subgraphs"])
    tensor, node = rng.choice(graph["tensors"]), rng.choice(graph["operators"] or [{}])
    shape, inputs = list(tensor["shape"] or ()), list(node.get("inputs") or ())
    options = (node.get("builtin_options") or ("", {}))[1]
    numbers = [name for name, value in options.items() if type(value) is int]
    at, kind = rng.randrange(6), rng.randrange(7)
    if kind < 2:
        at %= len(shape) + 1
        shape[at : at + rng.randrange(2)] = rng.choice(([], [0], [1], [2], [7]))
        tensor["shape"] = shape
    elif kind == 2:
        tensor["type"] = rng.choice(ENUMS["TensorType"])
    elif kind == 3:
        scale = rng.choice((0, -1, 1e-38, 1e38, float("nan"), float("inf"), 0.5))
        zero_point = rng.choice((0, 0, -129, 256, 2**40))
        tensor["quantization"] = rng.choice((None, {"scale": [scale], "zero_point": [zero_point]}))
    elif kind == 4 and numbers:
        options[rng.choice(numbers)] = rng.choice((-5, -1, 0, 1, 2, 3, 100, 2**31 - 1))
    elif kind == 5:
        node["outputs"] = rng.choice(
            ([], [*(node.get("outputs") or ()), rng.randrange(len(graph["tensors"]))])
        )
    else:
        at %= len(inputs) + 1
        inputs[at : at + 1] = rng.choice(([], [-1], [rng.randrange(len(graph["tensors"]))]))
        node["inputs"] = inputs
    return encode(root)


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["delegant", "delegant_builtins", "delegant_customs"]):
        import delegant

        delegant.registered_operators()

    def mutate(content, max_size, seed):
        return damaged(content, seed) if len(content) > 16 and seed % 4 else atheris.Mutate(content, max_size)

    atheris.Setup(sys.argv, exercise, custom_mutator=mutate)
    atheris.Fuzz()
