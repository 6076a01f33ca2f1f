"""Seeded one-node models for the operators that move values."""

from typing import NamedTuple

import numpy as np
import pytest

from delegant import GraphBuilder, Model, dtype_of, write_model
from oracle import assert_same, invoke, ours, theirs

COMMON = ["FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64"]
HALVES = ["FLOAT16", "BFLOAT16"]
ROUNDS = 12


class Fed(NamedTuple):
    """An operand that is an input of the model, and not a constant."""

    values: np.ndarray
    quantization: tuple[float, int] | None = None


def rounds(count=ROUNDS):
    return (Draw(seed) for seed in range(count))


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.seed = seed

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def shape(self, low=1, high=4, empty=True):
        """Every fourth draw has no elements."""
        sizes = [self.number(1, 5) for _ in range(self.number(low, high))]
        if sizes and empty and self.seed % 4 == 3:
            sizes[self.axis(len(sizes))] = 0
        return tuple(sizes)

    def values(self, shape, type, special=True):
        """Values with ties, and with the type's extremes or NaN."""
        dtype = dtype_of(type)
        if type == "STRING":
            pool = np.array([b"", b"a", b"two words", "é".encode(), b"nul\0inside"], object)
        elif type == "BOOL":
            pool = np.array([False, True])
        elif dtype.kind in "iu":
            limits = np.iinfo(dtype)
            pool = np.array([*range(9), *(limits.min, limits.max) * special], dtype)
        else:
            pool = np.array([*self.rng.normal(size=12), 0, *(np.nan, np.inf, -np.inf) * special]).astype(
                dtype
            )
        return np.asarray(pool[self.rng.integers(len(pool), size=shape), ...])

    def quantization(self, type):
        zero = {"INT8": self.number(-128, 127), "UINT8": self.number(0, 255), "INT16": 0}.get(type)
        return None if zero is None or self.seed % 3 == 0 else (self.rng.uniform(0.01, 1), zero)

    def fed(self, shape, type):
        return Fed(self.values(shape, type), self.quantization(type))

    def operand(self, values, type="INT32"):
        """A constant in half of the draws, and an input in the others."""
        array = np.asarray(values, dtype_of(type))
        return Fed(array) if self.choice(False, True) or not array.size else array

    def index_type(self):
        return self.choice("INT32", "INT64")


def model(op, *operands, like=0, outputs=1, version=1, output_rank=0, bodies=(), **options):
    """The file and its inputs, which all need a resize. `outputs` counts copies of operand `like`, or lists
    a (type, quantization) for each."""
    builder = GraphBuilder()
    tensors = [
        builder.input([-1] * x.values.ndim, x.values.dtype, x.quantization)
        if isinstance(x, Fed)
        else builder.constant(x)
        for x in operands
    ]
    if isinstance(outputs, int):
        outputs = [(tensors[like].type, tensors[like].quantization)] * outputs
    results = [builder.tensor([-1] * output_rank, *kind) for kind in outputs]
    builder.node(op, tensors, results, options, version=version)
    content = write_model(Model((builder.graph(*results), *bodies)))
    return content, [x.values for x in operands if isinstance(x, Fed)]


def run(op, *operands, **settings):
    content, inputs = model(op, *operands, **settings)
    return invoke(ours(content), *inputs)


def expected(content, inputs):
    """LiteRT's outputs. Its `get_tensor` refuses empty ones, so those are made from their details."""
    interpreter = theirs(content)
    read = interpreter.get_tensor

    def get_tensor(index):
        detail = interpreter.get_tensor_details()[index]
        dtype = object if detail["dtype"] is np.bytes_ else detail["dtype"]
        return np.empty(detail["shape"], dtype) if 0 in detail["shape"] else read(index)

    interpreter.get_tensor = get_tensor
    return invoke(interpreter, *inputs)


def agree(op, *operands, tolerance=0, **settings):
    content, inputs = model(op, *operands, **settings)
    assert_same(invoke(ours(content), *inputs), expected(content, inputs), tolerance)


def refused(problem, op, *operands, **settings):
    with pytest.raises(RuntimeError, match=rf"node 0 \({op}\).*{problem}"):
        run(op, *operands, **settings)


def ones(*shape, dtype=np.float32):
    return Fed(np.ones(shape, dtype))


def ints(values):
    return Fed(np.array(values, np.int32))
