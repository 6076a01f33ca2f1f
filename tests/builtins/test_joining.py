import numpy as np
import pytest

from movement_cases import COMMON, HALVES, Fed, agree, ints, ones, refused, rounds


def resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return sizes


@pytest.mark.parametrize("type", [*COMMON, *HALVES, "BOOL", "UINT32"])
def test_concatenation(type):
    for draw in rounds():
        shape, quantization = draw.shape(1, 6), draw.quantization(type)
        axis = draw.axis(len(shape))
        sizes = [draw.number(0, 3) for _ in range(draw.number(1, 4))]
        parts = [Fed(draw.values(resized(shape, axis, size), type), quantization) for size in sizes]
        agree("CONCATENATION", *parts, axis=axis)


def test_concatenation_rescales_uint8():
    every = np.arange(256, dtype=np.uint8)
    for draw in rounds(40):
        kinds = [(draw.choice(0.25, 0.5, draw.rng.uniform(0.1, 1)), draw.number(0, 255)) for _ in range(3)]
        agree("CONCATENATION", *(Fed(every, kind) for kind in kinds))


def test_concatenation_joins_constant_scalars():
    agree("CONCATENATION", 1, 2, 3)


@pytest.mark.parametrize("type", [*COMMON, "UINT32"])
def test_pack(type):
    for draw in rounds():
        shape, quantization, count = draw.shape(0, 4), draw.quantization(type), draw.number(1, 4)
        parts = [Fed(draw.values(shape, type), quantization) for _ in range(count)]
        agree("PACK", *parts, values_count=count, axis=draw.axis(len(shape) + 1))


@pytest.mark.parametrize("type", ["FLOAT32", "INT8", "UINT8", "INT16", "INT32", "BOOL", *HALVES])
def test_unpack(type):
    for draw in rounds():
        shape = draw.shape(empty=False)
        axis = draw.axis(len(shape))
        agree("UNPACK", draw.fed(shape, type), outputs=shape[axis], num=shape[axis], axis=axis)


@pytest.mark.parametrize("type", COMMON)
def test_split(type):
    for draw in rounds():
        shape, count = draw.shape(), draw.number(1, 4)
        axis = draw.axis(len(shape))
        x = draw.fed(resized(shape, axis, shape[axis] * count), type)
        agree("SPLIT", draw.operand(axis), x, like=1, outputs=count, num_splits=count)
        sizes = [draw.number(0, 3) for _ in range(count)]
        x = draw.fed(resized(shape, axis, sum(sizes)), type)
        if draw.choice(False, True):
            sizes[draw.axis(count)] = -1
        operands = draw.operand(sizes, draw.index_type()), draw.operand(axis)
        agree("SPLIT_V", x, *operands, outputs=count, num_splits=count)


def test_what_does_not_fit_is_refused():
    narrow = np.ones(2, np.int8)
    refused("may differ only", "CONCATENATION", ones(2, 3), ones(2, 4))
    refused("may differ only", "CONCATENATION", ones(2), ones())
    refused("out of range", "CONCATENATION", ones(2), ones(2), axis=1)
    refused("same type", "CONCATENATION", ones(2), ints([1]))
    refused("same scale", "CONCATENATION", Fed(narrow, (1.0, 0)), Fed(narrow, (2.0, 0)))
    refused("activation", "CONCATENATION", ones(2), fused_activation_function="RELU")
    refused("must have shape", "PACK", ones(2), ones(3), values_count=2)
    refused("options say 3", "PACK", ones(2), ones(2), values_count=3)
    refused("must have size 2", "UNPACK", ones(3), outputs=2, num=2)
    refused("equal parts", "SPLIT", 0, ones(3), like=1, outputs=2, num_splits=2)
    refused("num_splits", "SPLIT", 0, ones(4), like=1, outputs=2, num_splits=4)
    for sizes in ([1, 1], [-1, -1], [5, -2], [4, -1]):
        refused("cannot be cut", "SPLIT_V", ones(3), ints(sizes), 0, outputs=2, num_splits=2)
