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


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["delegant", "delegant_builtins", "delegant_customs"]):
        import delegant

        delegant.registered_operators()

    def mutate(content, max_size, seed):
        return damaged(content, seed) if len(content) > 16 and seed % 4 else atheris.Mutate(content, max_size)

    atheris.Setup(sys.argv, exercise, custom_mutator=mutate)
    atheris.Fuzz()
