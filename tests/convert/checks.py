"""What the converter's tests share."""

import numpy as np

import delegant
import oracle
from delegant_convert import TFLiteConverter


def ops_of(content, subgraph=0):
    return [node.op for node in delegant.read_model(content).subgraphs[subgraph].nodes]


def randomize(model):
    """New layers have zero biases and unit scales, which would hide mistakes."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = weight.numpy()
        if values.dtype == np.float32:
            low = 0.5 if "variance" in weight.name else -0.5
            weight.assign(rng.uniform(low, low + 1, values.shape).astype(np.float32))
    return model


def assert_matches(content, inputs, expected, then=None):
    """Stock LiteRT and both our paths give `expected`, and on a second run `then` or the same."""
    for interpreter in (oracle.theirs(content, "AUTO"), oracle.ours(content), oracle.ours(content, "AUTO")):
        for wanted in (expected, expected if then is None else then):
            wanted = [np.asarray(x) for x in (wanted if isinstance(wanted, list | tuple) else [wanted])]
            oracle.assert_same(list(map(np.asarray, oracle.invoke(interpreter, *inputs))), wanted, 1e-4)


def details(content, side):
    """Name, type, shape and quantization of the "input" or "output" tensors, as LiteRT reports them."""
    found = getattr(oracle.theirs(content), f"get_{side}_details")()
    return [(d["name"], d["dtype"], d["shape"].tolist(), d["quantization"]) for d in found]


def converter_of(tf, function, *examples, is_open=False):
    """With `is_open`, the first size of each input is unknown."""
    shapes = [(None, *x.shape[1:]) if is_open and x.shape else x.shape for x in examples]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, examples, strict=True)]
    return TFLiteConverter.from_concrete_functions([tf.function(function).get_concrete_function(*specs)])
