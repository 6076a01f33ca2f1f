"""Every operator that is compiled, alone, against the reference kernels."""

import numpy as np
import pytest

from delegant import GraphBuilder, PluginError
from delegant_conformance.case import Case
from delegant_conformance.generated import case_names
from delegant_jit.lower.context import RULES
from delegant_jit.targets import host_targets
from jit.graphs import QUANTIZED_FORMS, case_of, extreme_case
from jit.harness import assert_same, checked, compiled, expected_outputs, is_compiled, outputs

NAMES = [name for name in case_names(1) if name.split("/")[0] in RULES]
# The kit's operands for these are seldom among the few that have a compiled form.
OPS = sorted({name.split("/")[0] for name in NAMES} - {"FLOOR_DIV", "FLOOR_MOD", "POW"})


def check_those_compiled(cases):
    taken = [case for case in cases if is_compiled(compiled(case.content))]
    assert taken
    for case in taken:
        checked(case)


@pytest.mark.parametrize("op", OPS)
def test_operator(op):
    check_those_compiled(case_of(name) for name in NAMES if name.startswith(f"{op}/"))


@pytest.mark.parametrize(
    "kind",
    [
        *(f"QUANTIZE/{form}" for form in ("float32", *QUANTIZED_FORMS)),
        *("SOFTMAX/int16", "UNIDIRECTIONAL_SEQUENCE_LSTM/int8", "SVDF/int8"),
    ],
)
def test_these_equal_the_reference(kind):
    for case in (case_of(f"{kind}/{number}") for number in range(3)):
        assert_same(case, outputs(case), expected_outputs(case))


def is_valid(case):
    try:
        return bool(expected_outputs(case))
    except (ValueError, PluginError):
        return False


@pytest.mark.parametrize("form", QUANTIZED_FORMS)
def test_extreme_scales_and_zero_points(form):
    check_those_compiled(
        filter(is_valid, (extreme_case(name) for name in NAMES if name.endswith(f"/{form}/0")))
    )


def case_from(builder, result, *rounds):
    return Case(builder.graph().nodes[-1].op, builder.to_bytes(result), [[x] for x in rounds])


@pytest.mark.parametrize(
    ("op", "dtype", "operand"),
    [
        *((op, dtype, 7) for op in ("FLOOR_DIV", "FLOOR_MOD") for dtype in ("int8", "int16", "int32")),
        *(("POW", "float32", exponent) for exponent in (0.5, 1, 2, 3, 4)),
    ],
)
def test_a_constant_divisor_or_exponent(op, dtype, operand):
    builder, x = GraphBuilder(), np.arange(-128, 128).astype(dtype)
    result = builder.op(op, builder.input(x.shape, dtype), np.array(operand, dtype))
    check_those_compiled([case_from(builder, result, x)])


def ends(shape, dtype):
    limits = np.iinfo(dtype)
    checkered = np.where(np.indices(shape)[1:3].sum(axis=0) % 2, limits.min, limits.max).astype(dtype)
    return [np.full(shape, limits.min, dtype), np.full(shape, limits.max, dtype), checkered]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(("taps", "depth"), [(1, 255), (1, 520), (1, 20_000), (3, 28), (3, 900), (3, 2000)])
def test_the_largest_sums_of_products(dtype, taps, depth):
    """Every product is as large as it can be, and has the same sign."""
    builder, shape, limits = GraphBuilder(), (1, 8, 8, depth), np.iinfo(dtype)
    is_wide, is_unsigned = dtype == "int16", dtype == "uint8"
    x = builder.input(shape, dtype, (1.0, 0 if is_wide else limits.min))
    values = np.broadcast_to(
        np.reshape([255, 0] * 8 if is_unsigned else [127, -127] * 8, (16, 1, 1, 1)), (16, taps, taps, depth)
    )
    weights = builder.constant(values, "uint8" if is_unsigned else "int8", (1.0, 0))
    bias = builder.constant(np.zeros(16), "int64" if is_wide else "int32", (1.0, 0))
    scale = taps**2 * depth * (130.0 if is_wide else 260.0)
    case = case_from(
        builder, builder.op("CONV_2D", x, weights, bias, quantization=(scale, 0)), *ends(shape, dtype)
    )
    assert_same(case, outputs(case, host_targets()[-1].name), checked(case))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("op", ["MEAN", "AVERAGE_POOL_2D"])
def test_the_largest_sums(op, dtype):
    builder, shape = GraphBuilder(), (1, 250, 250, 2)
    x = builder.input(shape, dtype, (0.1, 0))
    window = {"filter_height": 250, "filter_width": 250, "padding": "VALID"}
    result = builder.op(op, x, [1, 2]) if op == "MEAN" else builder.op(op, x, **window)
    check_those_compiled([case_from(builder, result, *ends(shape, dtype))])
