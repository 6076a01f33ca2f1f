import numpy as np
import pytest

from delegant import GraphBuilder, Quantization
from one_op import limits, random_values
from oracle import assert_agrees, assert_same, invoke, ours, theirs


def blockwise(rng, builder, type, shape, block, *, has_shape=True, has_zeros=False, grid=None):
    grid = grid or tuple(np.floor_divide(shape, block))
    scales = (rng.uniform(-1, 1, grid) / limits(type)[1]).astype(np.float16)
    zeros = rng.integers(0, 1 + has_zeros, grid, np.int32)
    places = builder.constant(scales).index, builder.constant(zeros).index if has_zeros else -1
    quantization = Quantization(scales.astype(np.float32), zeros, 0, block[-1], places, block * has_shape)
    return builder.constant(random_values(rng, type, shape), type, quantization)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("type", ["INT2", "INT4", "UINT4", "INT8", "UINT8"])
@pytest.mark.parametrize(("block", "grid"), [((1, 32), None), ((4, 2), None), ((2, 16), (1, 4))])
def test_dequantize(rng, type, block, grid):
    builder = GraphBuilder()
    weights = blockwise(rng, builder, type, (8, 64), block, has_zeros=True, grid=grid)
    assert_agrees(builder.to_bytes(builder.op("DEQUANTIZE", weights, dtype="FLOAT32")))


def test_dense_without_a_block_shape(rng):
    builder = GraphBuilder()
    weights = blockwise(rng, builder, "INT4", (8, 64), (1, 32), has_shape=False)
    bias, x = random_values(rng, "FLOAT32", (8,)), random_values(rng, "FLOAT32", (3, 64))
    content = builder.to_bytes(builder.op("FULLY_CONNECTED", builder.input(x.shape), weights, bias))
    assert_same(invoke(ours(content), x), invoke(theirs(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"), x))


@pytest.mark.parametrize("type", ["INT2", "INT4", "UINT4", "INT8", "UINT8", "INT16"])
@pytest.mark.parametrize("input_type", ["FLOAT32", "INT8"])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_dense(rng, type, input_type, asymmetric):
    builder, is_integer = GraphBuilder(), input_type == "INT8"
    x = builder.input((30, 64), input_type, (0.02, 3) if is_integer else None)
    weights = blockwise(rng, builder, type, (8, 64), (2, 16), has_zeros=True)
    bias = (
        builder.constant(random_values(rng, "INT32", (8,)), None, (1e-3, 0))
        if is_integer
        else np.ones(8, "f4")
    )
    options = {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": "RELU"}
    y = builder.op(
        "FULLY_CONNECTED", x, weights, bias, quantization=(0.13, -4) if is_integer else None, **options
    )
    assert_agrees(builder.to_bytes(y), random_values(rng, input_type, x.shape))


@pytest.mark.parametrize("type", ["INT4", "INT8"])
@pytest.mark.parametrize("adj_y", [False, True])
def test_batch_matmul(rng, type, adj_y):
    builder = GraphBuilder()
    x = builder.input((2, 9, 32), "INT8", (0.02, 3))
    weights = blockwise(rng, builder, type, (2, 32, 32), (1, 16, 2))
    y = builder.op("BATCH_MATMUL", x, weights, quantization=(0.13, -4), adj_y=adj_y)
    assert_agrees(builder.to_bytes(y), random_values(rng, "INT8", x.shape))


@pytest.mark.parametrize(
    ("block", "grid", "problem"), [((1, 48), None, "divides"), ((1, 32), (8, 3), "do not fit")]
)
def test_refusals(rng, block, grid, problem):
    builder = GraphBuilder()
    weights = blockwise(rng, builder, "INT4", (8, 64), block, grid=grid)
    content = builder.to_bytes(builder.op("FULLY_CONNECTED", builder.input((1, 64)), weights))
    with pytest.raises(RuntimeError, match=problem):
        ours(content).allocate_tensors()
