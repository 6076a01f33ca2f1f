"""NaN, infinities and subnormal floats."""

from dataclasses import replace

import numpy as np
import pytest

from delegant_jit.targets import host_machine
from jit.graphs import case_of, names
from jit.harness import assert_near, compiled, expected_outputs, outputs, reference, run_once
from jit.models import IMAGE, convolutions, one_op

OPS = [
    "ABS",
    "ADD",
    "ARG_MAX",
    "ARG_MIN",
    "AVERAGE_POOL_2D",
    "BATCH_MATMUL",
    "CAST",
    "CEIL",
    "DEPTHWISE_CONV_2D",
    "DIV",
    "ELU",
    "EQUAL",
    "EXP",
    "FLOOR",
    "FULLY_CONNECTED",
    "GELU",
    "GREATER",
    "HARD_SWISH",
    "L2_NORMALIZATION",
    "LEAKY_RELU",
    "LESS_EQUAL",
    "LOG",
    "LOGISTIC",
    "LOG_SOFTMAX",
    "MAXIMUM",
    "MAX_POOL_2D",
    "MEAN",
    "MINIMUM",
    "MUL",
    "NEG",
    "NOT_EQUAL",
    "PRELU",
    "QUANTIZE",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "RELU",
    "RELU6",
    "RESIZE_NEAREST_NEIGHBOR",
    "ROUND",
    "RSQRT",
    "SIGN",
    "SOFTMAX",
    "SQRT",
    "SQUARE",
    "SUB",
    "SUM",
    "TANH",
    "TRANSPOSE",
]


def sprinkled(case, values):
    rng = np.random.default_rng(0)

    def changed(array):
        if array.dtype != np.float32:
            return array
        return np.where(rng.random(array.shape) < 0.15, rng.choice(np.float32(values), array.shape), array)

    return replace(case, rounds=[list(map(changed, inputs)) for inputs in case.rounds])


@pytest.mark.parametrize("values", [[np.nan], [np.inf, -np.inf, -0.0, 0.0, 200, -200]], ids=["nan", "inf"])
@pytest.mark.parametrize("op", OPS)
def test_an_operator_treats_them_as_the_reference_does(op, values):
    if op == "GELU":  # The reference's formula gives NaN there, and ours the limit, 0.
        values = [value for value in values if value != -np.inf]
    for name in names(op, 2, ["float32"]):
        case = sprinkled(case_of(name), values)
        assert_near(case, outputs(case), expected_outputs(case))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_convolution_spreads_them_no_further_than_a_tile(value):
    content, x = convolutions(layers=1), IMAGE.copy()
    x[0, 12, 12, 0] = value
    interpreter = compiled(content)
    found, expected = run_once(interpreter, x), run_once(reference(content), x)
    assert not np.isfinite(found[0, 11:14, 11:14]).any()
    found[0, 6:19, 6:19] = expected[0, 6:19, 6:19]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.isfinite(run_once(interpreter, IMAGE)).all()


def test_subnormals_are_flushed_on_x86_and_only_inside():
    x = np.full(9, 1e-30, np.float32)
    found = run_once(compiled(one_op("MUL", x, 1e-10)), x)
    assert (x * np.float32(1e-10) > 0).all()
    np.testing.assert_array_equal(found, 0 if host_machine() == "x86_64" else x * np.float32(1e-10))
