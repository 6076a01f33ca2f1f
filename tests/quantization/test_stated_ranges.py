import numpy as np
import pytest

from delegant import GraphBuilder
from delegant_convert import ConverterError, quantize
from float_models import assert_faithful, convnet, dense, ends, nodes, normal, ops, run, samples
from oracle import ours, theirs


def product():
    builder = GraphBuilder()
    y = builder.op("BATCH_MATMUL", builder.input((3, 2)), builder.input((2, 4)), shape=(3, 4))
    inputs = [np.arange(1, 7, dtype="f").reshape(3, 2), np.linspace(0.8, 0.1, 8, dtype="f").reshape(2, 4)]
    return builder.to_bytes(y), inputs


def biased():
    builder = GraphBuilder()
    y = builder.op("ADD", builder.input((1, 1, 2, 6)), np.arange(1, 7, dtype="f"))
    return builder.to_bytes(y), [np.arange(1, 13, dtype="f").reshape(1, 1, 2, 6)]


def summed(fake_quant):
    builder = GraphBuilder()
    y = builder.op("ADD", builder.input((1, 8), name="a"), builder.input((1, 8), name="b"), name="sum")
    return builder.to_bytes(builder.op("FAKE_QUANT", y, min=0, max=1, num_bits=8) if fake_quant else y)


def grid(tensor):
    return tensor.type, pytest.approx(tensor.quantization.scale), tensor.quantization.zero_point


@pytest.mark.parametrize("mode", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("make", "limits"), [(product, (-1, 20)), (product, (0, 6)), (biased, (-1, 20)), (biased, (0, 12))]
)
def test_inputs_arrive_over_a_stated_range_and_outputs_stay_float(mode, make, limits):
    content, inputs = make()
    quantized = quantize(content, mode, input_range=limits)
    first, last = ends(quantized)
    assert (first.type, last.type) == (mode.upper(), "FLOAT32") and "QUANTIZE" not in ops(quantized)
    assert first.quantization.scale == pytest.approx((limits[1] - limits[0]) / 255)
    for runtime in (ours, theirs):
        np.testing.assert_allclose(run(quantized, inputs, runtime, "AUTO"), run(content, inputs), atol=0.5)


def test_with_only_an_input_range_bounded_layers_are_integer_and_the_rest_have_int8_weights():
    content = convnet(activation="RELU6")
    quantized = quantize(content, "int8", input_range=(-4, 4))
    types = [[t.type for t in node.inputs[:2]] for node in nodes(quantized, "CONV_2D")]
    assert types == [["INT8", "INT8"], ["FLOAT32", "INT8"]]
    assert_faithful(content, quantized, samples(content), 30)


def test_a_stated_input_range_outranks_the_dataset():
    quantized = quantize(convnet(), "int8", dataset=samples(convnet()), input_range=(-25.5, 25.5))
    assert grid(ends(quantized)[0])[:2] == ("INT8", 0.2)


def test_uint8_takes_its_ranges_from_stats_and_fake_quant():
    quantized = quantize(summed(True), "uint8", input_stats={"a": (0, 1), "b": (127.5, 4)})
    [add] = nodes(quantized)
    assert list(map(grid, (*add.inputs, *add.outputs))) == [
        ("UINT8", 1, 0), ("UINT8", 0.25, 128), ("UINT8", 1 / 255, 0),
    ]  # fmt: skip
    inputs = [np.float32([[0, 0, 0, 1, 1, 2, 9, 0]]), np.float32([[0, 0.25, 0.5, -0.25, 1, -1.5, 0, -3]])]
    np.testing.assert_allclose(run(quantized, inputs, theirs, "AUTO"), run(summed(True), inputs), atol=0.005)


def test_uint8_falls_back_on_the_default_range_or_names_the_tensor():
    stats = {"a": (0, 1), "b": (0, 1)}
    quantized = quantize(summed(False), "uint8", input_stats=stats, default_range=(0, 6))
    assert grid(ends(quantized)[1]) == ("UINT8", 6 / 255, 0)
    with pytest.raises(ConverterError, match=r"'sum'.* has no range"):
        quantize(summed(False), "uint8", input_stats=stats)


@pytest.mark.parametrize("mode", ["int8", "uint8"])
def test_a_model_trained_with_fake_quant_needs_nothing_else(mode):
    builder = GraphBuilder()

    def fake(x, low, high):
        return builder.op("FAKE_QUANT", x, min=low, max=high, num_bits=8)

    x = fake(builder.op("RELU", dense(builder, fake(builder.input((1, 32)), -4, 4), 32)), 0, 3)
    weights = fake(builder.constant(normal(32, 32, scale=0.2)), -0.5, 0.5)
    content = builder.to_bytes(fake(builder.op("FULLY_CONNECTED", x, weights, None), -4, 4))
    quantized = quantize(content, mode, input_type=mode, output_type=mode, integer_only=True)
    assert ops(quantized) == {"FULLY_CONNECTED": 2}
    assert_faithful(content, quantized, samples(content), 28)
