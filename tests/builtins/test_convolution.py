import platform

import numpy as np
import pytest

from delegant import Quantization
from one_op import (
    ACTIVATIONS,
    FLOAT,
    agrees,
    build,
    constant,
    draw,
    fixed,
    pick,
    plain,
    random_bias,
    random_values,
    random_weights,
    refuses,
    run,
    run_litert,
    seeded,
    spanning,
)
from oracle import assert_same, invoke, ours, theirs

# Input, weights and bias.
TYPES = [
    ("FLOAT32", "FLOAT32", "FLOAT32"),
    ("FLOAT32", "INT8", "FLOAT32"),
    ("UINT8", "UINT8", "INT32"),
    ("INT8", "INT8", "INT32"),
    ("INT16", "INT8", "INT64"),
]
FOUR_BIT = [("FLOAT32", "INT4", "FLOAT32"), ("INT8", "INT4", "INT32"), ("INT16", "INT4", "INT64")]
NARROW_BIAS = ("INT16", "INT8", "INT32")


def window_options(rng, axes="hw", dilated=True):
    options = {"padding": pick(rng, "SAME", "VALID"), "fused_activation_function": pick(rng, *ACTIVATIONS)}
    for axis in axes:
        options[f"stride_{axis}"] = pick(rng, 1, 1, 2, 3)
        if dilated:
            options[f"dilation_{axis}_factor"] = pick(rng, 1, 1, 2)
    return options


def operands(rng, types, shape, filter_shape, axis):
    x = draw(rng, types[0], shape)
    weights = random_weights(rng, types[1], filter_shape, None if types[0] == "UINT8" else axis)
    return [x, weights, random_bias(rng, types[2], x, weights, filter_shape[axis or 0])]


def bias_option(types):
    return {"quantized_bias_type": types[2]} if types[0] == "INT16" else {}


@pytest.mark.parametrize("types", [*TYPES, *FOUR_BIT, NARROW_BIAS], ids=str)
def test_conv_2d(types):
    for rng in seeded():
        groups, depth = pick(rng, 1, 1, 2, 3), pick(rng, 1, 3, 40)
        shape = (pick(rng, 1, 2), *rng.integers(5, 10, 2), groups * depth)
        filter_shape = (groups * pick(rng, 2, 4), *rng.integers(1, 4, 2), depth)
        inputs = operands(rng, types, shape, filter_shape, pick(rng, 0, None) if groups == 1 else 0)
        agrees("CONV_2D", inputs, spanning(rng, types[0], 30), **window_options(rng), **bias_option(types))


@pytest.mark.parametrize("types", [*TYPES, FOUR_BIT[1]], ids=str)
def test_depthwise_conv_2d(types):
    for rng in seeded():
        shape, multiplier = (pick(rng, 1, 2), *rng.integers(5, 10, 2), pick(rng, 1, 4)), pick(rng, 1, 2, 3)
        inputs = operands(rng, types, shape, (1, *rng.integers(1, 4, 2), shape[3] * multiplier), 3)
        inputs = inputs[: 3 if types[0] == "INT16" else pick(rng, 2, 3)]
        output = spanning(rng, types[0], 20)
        agrees("DEPTHWISE_CONV_2D", inputs, output, depth_multiplier=multiplier, **window_options(rng))


def test_four_bit_depthwise_weights_with_int16_equal_the_same_weights_in_eight_bits():
    """LiteRT reads the packed bytes as if each were one weight, so only its 8-bit form is an oracle."""
    rng = np.random.default_rng(0)
    x, weights, bias = operands(rng, FOUR_BIT[2], (1, 5, 5, 8), (1, 3, 3, 8), 3)
    output = spanning(rng, "INT16", 30)
    expected = run_litert("DEPTHWISE_CONV_2D", [x, weights._replace(type="INT8"), bias], output)
    assert_same([run("DEPTHWISE_CONV_2D", [x, weights, bias], output)], [expected])


def source_size(size, taps, options, axis):
    span = (taps - 1) * options.get(f"dilation_{axis}_factor", 1) + 1
    return (size - (1 if options["padding"] == "SAME" else span)) // options[f"stride_{axis}"] + 1


@pytest.mark.parametrize("types", [*TYPES, NARROW_BIAS], ids=str)
def test_transpose_conv(types):
    for rng in seeded():
        options, sizes, taps = (
            window_options(rng, dilated=False),
            rng.integers(4, 10, 2),
            rng.integers(1, 5, 2),
        )
        source = [source_size(s, t, options, axis) for s, t, axis in zip(sizes, taps, "hw", strict=True)]
        x, weights, bias = operands(rng, types, (2, *source, 3), (4, *taps, 3), 0)
        wanted = plain([2, *sizes, 4], "INT32", is_constant=pick(rng, True, False))
        inputs = [wanted, weights, x, bias][: pick(rng, 3, 4)]
        agrees("TRANSPOSE_CONV", inputs, spanning(rng, types[0], 20), **options, **bias_option(types))


def test_conv_3d_and_its_transpose():
    for rng in seeded():
        options, sizes, taps = window_options(rng, "dhw"), rng.integers(5, 8, 3), rng.integers(1, 4, 3)
        agrees("CONV_3D", operands(rng, TYPES[0], (2, *sizes, 3), (*taps, 3, 4), 4), FLOAT, **options)
        source = [source_size(s, t, options, axis) for s, t, axis in zip(sizes, taps, "dhw", strict=True)]
        x, weights, bias = operands(rng, TYPES[0], (2, *source, 4), (*taps, 3, 4), 3)
        agrees("CONV_3D_TRANSPOSE", [constant([2, *sizes, 3]), weights, x, bias], FLOAT, **options)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere LiteRT fuses multiplies with adds")
@pytest.mark.parametrize(("op", "axis"), [("CONV_2D", 0), ("DEPTHWISE_CONV_2D", 3)])
def test_small_float_filters_round_exactly_as_in_litert(op, axis):
    inputs = operands(np.random.default_rng(0), TYPES[0], (1, 6, 6, 8), (1 if axis else 8, 3, 3, 8), axis)
    np.testing.assert_array_equal(run(op, inputs, FLOAT), run_litert(op, inputs, FLOAT))


def test_one_interpreter_follows_resizes():
    rng = np.random.default_rng(0)
    content, _ = build(
        "CONV_2D", operands(rng, TYPES[3], (1, 4, 4, 3), (4, 3, 3, 3), 0), spanning(rng, "INT8")
    )
    mine, oracle = ours(content), theirs(content)
    for shape in [(1, 4, 4, 3), (3, 9, 2, 3), (0, 4, 4, 3), (1, 4, 4, 3)]:
        x = random_values(rng, "INT8", shape)
        assert_same(invoke(mine, x), invoke(oracle, x))


def test_nan_spreads_only_through_its_windows():
    inputs = operands(np.random.default_rng(0), TYPES[0], (1, 6, 6, 2), (3, 3, 3, 2), 0)
    inputs[0].values[0, 0, 0, 0] = np.nan
    agrees("CONV_2D", inputs, FLOAT, fused_activation_function="RELU6")


def test_a_huge_dilation_allocates_no_padding():
    x, weights = plain(np.ones((1, 2, 2, 1))), constant(np.arange(9).reshape(1, 3, 3, 1), "FLOAT32")
    result = run("CONV_2D", [x, weights], FLOAT, dilation_h_factor=2**30, dilation_w_factor=2**30)
    np.testing.assert_array_equal(result, np.full((1, 2, 2, 1), 4))


def test_refusals():
    rng = np.random.default_rng(0)
    x, weights, bias = inputs = operands(rng, TYPES[3], (1, 4, 4, 4), (4, 3, 3, 4), 0)
    output = fixed("INT8", 0.5)
    refuses("rank 4", "CONV_2D", [draw(rng, "INT8", (4, 4, 4)), weights, bias], output)
    refuses("channels", "CONV_2D", [draw(rng, "INT8", (1, 4, 4, 6)), weights, bias], output)
    refuses("4 values", "CONV_2D", [x, weights, constant([1, 2, 3])], output)
    refuses("INT32", "CONV_2D", [x, weights, constant([1, 2, 3, 4], "FLOAT32")], output)
    refuses("same type", "CONV_2D", inputs, fixed("UINT8", 0.5))
    refuses("positive", "CONV_2D", inputs, output, stride_w=0)
    refuses("does not fit", "CONV_2D", inputs, output, padding="VALID", dilation_h_factor=4)
    refuses("dimension 0", "CONV_2D", [x, random_weights(rng, "INT8", (4, 3, 3, 4), 3), bias], output)
    refuses("multiple of 4", "DEPTHWISE_CONV_2D", [x, random_weights(rng, "INT8", (1, 3, 3, 6))], output)
    refuses("does not fit", "TRANSPOSE_CONV", [constant([1, 2**30, 2**30, 4]), weights, x], output)
    refuses("zero point 300", "CONV_2D", inputs, fixed("INT8", 0.5, 300))
    for scale in (0, -1, np.nan, np.inf):
        refuses("scale", "CONV_2D", inputs, fixed("INT8", scale))
    refuses("scale", "CONV_2D", [x, weights._replace(quantization=Quantization.of(np.nan)), bias], output)
