"""The compiler's special ways give the results of its plain ones."""

import numpy as np
import pytest

from delegant import GraphBuilder, Quantization
from jit import graphs, rewrites
from jit.harness import assert_same, checked, compiled, is_compiled, outputs, run_once


@pytest.mark.parametrize("name", rewrites.names(3))
def test_special_shapes(name):
    checked(rewrites.case_of(name))


@pytest.mark.parametrize(
    "name", [*graphs.names("tangle", 5), *graphs.names("stack", 1), *graphs.names("loop", 3)]
)
@pytest.mark.parametrize("threads", [1, 3])
def test_any_schedule_gives_the_same(name, threads):
    case = graphs.case_of(name)
    expected = outputs(case)
    with rewrites.any_schedule(name):
        assert_same(case, outputs(case, threads=threads), expected)


def test_a_long_mean_is_good_to_the_last_bits():
    builder, values = GraphBuilder(), np.random.default_rng(0).uniform(1, 2, (40_000, 16)).astype(np.float32)
    interpreter = compiled(builder.to_bytes(builder.op("MEAN", builder.input(values.shape), np.int32([0]))))
    np.testing.assert_allclose(run_once(interpreter, values), values.mean(0, np.float64), rtol=2**-22)


def test_a_large_table_gives_its_last_row():
    builder, table = GraphBuilder(), np.arange(50_001 * 7, dtype=np.float32).reshape(-1, 7)
    interpreter = compiled(builder.to_bytes(builder.op("GATHER", table, builder.input((2,), "INT32"))))
    np.testing.assert_array_equal(run_once(interpreter, np.int32([50_000, 0])), table[[50_000, 0]])


@pytest.mark.parametrize(("rows", "columns", "block"), [(1, 70, 32), (17, 40, 64), (3, 5, 16)])
def test_blockwise_weights(rows, columns, block):
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    steps, x = (
        rng.integers(-8, 8, (columns, 128), np.int8),
        rng.uniform(-1, 1, (rows, 128)).astype(np.float32),
    )
    scales = rng.uniform(-0.1, 0.1, (columns, 128 // block)).astype(np.float16)
    places, zeros = (builder.constant(scales).index, -1), np.zeros(scales.shape, np.int32)
    weights = builder.constant(
        steps, "INT4", Quantization(scales.astype(np.float32), zeros, 0, block, places)
    )
    interpreter = compiled(builder.to_bytes(builder.op("FULLY_CONNECTED", builder.input(x.shape), weights)))
    expected = x @ (steps * scales.astype(np.float32).repeat(block, 1)).T
    np.testing.assert_allclose(run_once(interpreter, x), expected, atol=0.01 * np.abs(expected).max())
    assert is_compiled(interpreter)


def test_a_long_chain_of_concatenations():
    builder = GraphBuilder()
    x = y = builder.input((1,))
    for _ in range(400):
        y = builder.op("CONCATENATION", y, x, axis=0)
    np.testing.assert_array_equal(run_once(compiled(builder.to_bytes(y)), np.float32([3])), np.full(401, 3))
