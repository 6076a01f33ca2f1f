"""Each of these models loses most of its signal to plain minima and maxima."""

import numpy as np
import pytest

from delegant import GraphBuilder
from delegant_convert import quantize
from float_models import INTEGER_MODES, assert_faithful, convnet, nodes, normal, ops, run, samples, snr


def check(content, least, mode="int8", dataset=None):
    dataset = dataset or samples(content)
    quantized = quantize(content, mode, dataset=dataset)
    assert_faithful(content, quantized, dataset, least)
    return quantized


@pytest.mark.parametrize("activation", ["RELU", "RELU6"])
def test_quiet_channels_are_stretched(activation):
    content = convnet(spread=200, activation=activation)
    quantized = quantize(content, "int8", dataset=samples(content, 16))
    assert snr(content, quantized, samples(content, seed=2)) > 32


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_biases_make_up_for_the_rounding_of_weights(op):
    """One large weight, whose input is zero, leaves the others less than half a step."""
    builder = GraphBuilder()
    kernel, shape = {
        "CONV_2D": ((1, 9, 9, 2), (1, 9, 9, 2)),
        "DEPTHWISE_CONV_2D": ((1, 9, 9, 1), (1, 9, 9, 1)),
        "FULLY_CONNECTED": ((1, 100), (1, 100)),
    }[op]
    weights, x = np.full(kernel, 0.3, np.float32), np.ones(shape, np.float32)
    weights.flat[0], x.flat[0] = 127, 0
    options = {} if op == "FULLY_CONNECTED" else {"padding": "VALID"}
    content = builder.to_bytes(builder.op(op, builder.input(shape), weights, np.float32([0]), **options))
    [[exact], [rounded]] = run(content, [x]), run(quantize(content, "int16x8", dataset=[x]), [x])
    np.testing.assert_allclose(rounded, exact, rtol=0.02)


@pytest.mark.parametrize("op", ["RELU", "HARD_SWISH", "LOGISTIC", "TANH"])
def test_no_steps_go_to_values_that_the_reader_flattens(op):
    builder = GraphBuilder()
    offsets = np.float32([-500] + [0] * 63)
    quantized = check(
        builder.to_bytes(builder.op(op, builder.op("ADD", builder.input((1, 64)), offsets))), 30
    )
    assert "RELU" not in ops(quantized)


@pytest.mark.parametrize("mode", INTEGER_MODES)
@pytest.mark.parametrize("form", ["constant", "product", "select"])
def test_a_mask_does_not_swamp_the_logits(mode, form):
    builder, hidden = GraphBuilder(), np.float32([[0, 0, 1, 0, 1, 1]])
    x, mask = builder.input((8, 6)), builder.input((1, 6), bool if form == "select" else np.float32)
    if form == "select":
        x = builder.op("SELECT_V2", mask, -1e9, x, shape=(8, 6), dtype=np.float32)
    else:
        x = builder.op("ADD", x, hidden * -1e9 if form == "constant" else builder.op("MUL", mask, -1e9))
    dataset = [[normal(8, 6, seed=seed), hidden.astype(mask.dtype)] for seed in range(4)]
    check(builder.to_bytes(builder.op("SOFTMAX", x)), 28, mode, dataset)


def test_a_global_average_gets_a_grid_of_its_own():
    builder = GraphBuilder()
    x, window = builder.input((1, 32, 32, 16)), {"filter_width": 32, "filter_height": 32, "padding": "VALID"}
    check(builder.to_bytes(builder.op("AVERAGE_POOL_2D", x, shape=(1, 1, 1, 16), **window)), 33)


def test_joined_tensors_share_a_grid_only_where_that_costs_little():
    builder = GraphBuilder()
    x = builder.input((1, 64))
    private, faint, loud = (builder.op("MUL", x, factor) for factor in (0.02, 0.01, 10.0))
    joined = builder.op(
        "CONCATENATION", private, faint, loud, builder.op("LOGISTIC", x), shape=(1, 256), axis=1
    )
    content = builder.to_bytes(joined, builder.op("MUL", faint, 1000.0))
    [node] = nodes(quantized := check(content, 33), "CONCATENATION")
    assert len({(t.quantization.scale, t.quantization.zero_point) for t in node.inputs + node.outputs}) == 1
    assert ops(quantized)["QUANTIZE"] == 3  # The input, the faint tensor and the logistic's fixed grid.


def test_floats_are_not_rounded_only_to_be_moved():
    builder = GraphBuilder()
    x = builder.op("RESHAPE", builder.input((4, 4)), [16], shape=(16,))
    x = builder.op("COS", builder.op("REVERSE_V2", builder.op("SIN", x), [0]))
    assert "QUANTIZE" not in ops(check(builder.to_bytes(x), 90))


def test_rows_of_a_table_that_calibration_missed_still_fit():
    builder, table = GraphBuilder(), normal(64, 32) * np.float32([[1]] * 63 + [[3]])
    content = builder.to_bytes(builder.op("GATHER", table, builder.input((2,), np.int32), shape=(2, 32)))
    quantized = quantize(content, "int8", dataset=[np.int32([0, 1])])
    assert snr(content, quantized, [[np.int32([63, 62])]]) > 35


@pytest.mark.parametrize("mode", INTEGER_MODES)
@pytest.mark.parametrize(("gain", "bias"), [(1e-12, 0), (1e-9, 1), (0, 1), (1e12, 0), (1, -1e3), (0, 0)])
def test_extreme_scales_and_dead_layers_run_everywhere(mode, gain, bias):
    builder = GraphBuilder()
    x = builder.input((1, 16))
    weights, biases = normal(16, 16, scale=gain), np.full(16, bias, np.float32)
    y = builder.op("FULLY_CONNECTED", x, weights, biases, fused_activation_function="RELU")
    y = builder.op("FULLY_CONNECTED", y, normal(16, 16), None)
    check(builder.to_bytes(builder.op("ADD", y, builder.op("SUB", y, y))), 25, mode)
