"""Models of one node, with random operands, for the tests of the arithmetic builtins."""

import os
from typing import NamedTuple

import numpy as np
import pytest

from delegant import GraphBuilder, Quantization, dtype_of
from oracle import assert_same, invoke, ours, theirs

QUANTIZED = ["UINT8", "INT8", "INT16"]
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 1e30, -1e30])
_PACKED_RANGES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}


class Operand(NamedTuple):
    """An input, or without `values` an output."""

    type: str
    quantization: Quantization | None = None
    values: np.ndarray | None = None
    is_constant: bool = False


FLOAT = Operand("FLOAT32")


def seeded(count=8):
    """Random generators. Set DELEGANT_TEST_ROUNDS to run that many times more of them."""
    return map(np.random.default_rng, range(count * int(os.environ.get("DELEGANT_TEST_ROUNDS", "1"))))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank=None, largest=5):
    return tuple(rng.integers(1, largest + 1, rng.integers(1, 5) if rank is None else rank).tolist())


def broadcastable_shapes(rng):
    shape = random_shape(rng)
    other = tuple(pick(rng, size, size, 1) for size in shape[rng.integers(len(shape) + 1) :])
    return pick(rng, (shape, shape), (shape, other), (other, shape))


def limits(type):
    return _PACKED_RANGES.get(type) or (np.iinfo(dtype_of(type)).min, np.iinfo(dtype_of(type)).max)


def spanning(rng, type, span=8.0):
    """An output whose type covers about `span` real units. Its zero point is often at an extreme."""
    if type not in QUANTIZED:
        return Operand(type)
    low, high = limits(type)
    zero = 0 if type == "INT16" else pick(rng, low, high, *rng.integers(low, high, 4))
    scale = span / (high - low) * rng.uniform(0.5, 2)
    # Products of powers of two land exactly between two steps, which tests the rounding of ties.
    return Operand(type, Quantization.of(pick(rng, scale, scale, 2 ** np.round(np.log2(scale))), zero))


def fixed(type, scale, zero=0):
    return Operand(type, Quantization.of(scale, zero))


def random_values(rng, type, shape, span=8.0):
    dtype = dtype_of(type)
    if type == "BOOL":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        low, high = limits(type) if dtype.itemsize <= 2 else (max(limits(type)[0], -1000), 1000)
        return rng.integers(low, high, shape, dtype, endpoint=True)
    real, imaginary = rng.uniform(-span / 2, span / 2, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def draw(rng, type, shape, span=8.0):
    return spanning(rng, type, span)._replace(values=random_values(rng, type, shape, span))


def every_value(operand):
    low, high = limits(operand.type)
    return operand._replace(values=np.arange(low, high + 1).astype(dtype_of(operand.type)))


def plain(values, type="FLOAT32", is_constant=False):
    return Operand(type, None, np.asarray(values, dtype_of(type)), is_constant)


def constant(values, type="INT32"):
    return plain(values, type, is_constant=True)


def random_weights(rng, type, shape, axis=None):
    """Constant weights of about unit size: with a scale for each index of `axis`, or else with one."""
    values = random_values(rng, type, shape, 2.0)
    if type == "FLOAT32":
        return Operand(type, None, values, True)
    values = np.maximum(values, -127) if type == "INT8" else values
    scales = rng.uniform(0.5, 2, 1 if axis is None else shape[axis]) / (limits(type)[1] + 1)
    scales = pick(rng, scales, scales, 2 ** np.round(np.log2(scales)))
    zero = rng.integers(256) if type == "UINT8" else 0
    return Operand(type, Quantization.of(scales, zero, axis or 0), values, True)


def random_bias(rng, type, x, weights, count):
    values = rng.uniform(-1, 1, count)
    if type == "FLOAT32":
        return constant(values, type)
    scales = x.quantization.scales * weights.quantization.scales
    return Operand(type, Quantization.of(scales), (values / scales).astype(dtype_of(type)), True)


def build(op, inputs, output, version=1, **options):
    """The model and its feed. The file gives inputs sizes of 1, so that every test also resizes them."""
    builder = GraphBuilder()

    def tensor(operand):
        type, quantization, values, is_constant = operand
        if is_constant:
            return builder.constant(values, type, quantization)
        is_resizable = quantization is None or quantization.is_per_tensor
        return builder.input((1,) * values.ndim if is_resizable else values.shape, type, quantization)

    tensors = [operand and tensor(operand) for operand in inputs]
    per_channel = output.quantization and not output.quantization.is_per_tensor
    result = builder.tensor(inputs[0].values.shape if per_channel else (), output.type, output.quantization)
    builder.node(op, tensors, [result], options, version=version)
    return builder.to_bytes(result), [x.values for x in inputs if x and not x.is_constant]


def run(op, inputs, output, **options):
    content, feed = build(op, inputs, output, **options)
    return invoke(ours(content), *feed)[0]


def run_litert(op, inputs, output, resolver="BUILTIN_REF", **options):
    content, feed = build(op, inputs, output, **options)
    return invoke(theirs(content, resolver), *feed)[0]


def agrees(op, inputs, output, resolver="BUILTIN_REF", **options):
    """Our kernel and LiteRT's under `resolver` give the same integers, and nearly the same floats."""
    tolerance = {"FLOAT16": 2e-3, "BFLOAT16": 2e-2}.get(output.type, 1e-5)
    expected = run_litert(op, inputs, output, resolver, **options)
    assert_same([run(op, inputs, output, **options)], [expected], tolerance)


def refuses(problem, op, inputs, output, **options):
    """The error names the node, the op and the problem."""
    with pytest.raises((ValueError, RuntimeError), match=rf"node 0 \({op}\).*{problem}"):
        run(op, inputs, output, **options)
