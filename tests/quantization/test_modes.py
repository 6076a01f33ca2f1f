import io
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from delegant import GraphBuilder, read_model, write_model
from delegant_convert import ConverterError, quantize
from delegant_convert.quantization import MODES, Settings, quantize_with_report
from float_models import (
    INTEGER_MODES,
    assert_faithful,
    convnet,
    ends,
    nodes,
    normal,
    ops,
    perceptron,
    run,
    samples,
    snr,
)
from oracle import theirs

LEAST = {"dynamic": 38, "float16": 60, "int8": 30, "int16x8": 40, "uint8": 28}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [perceptron, convnet])
def test_each_mode_stays_close_shrinks_the_file_and_repeats(mode, make):
    content = make()
    dataset = samples(content)
    quantized = quantize(content, mode, dataset=dataset)
    assert_faithful(content, quantized, dataset, LEAST[mode])
    assert len(quantized) < len(content)
    assert quantize(content, mode, dataset=iter(dataset)) == quantized
    assert [t.name for t in ends(quantized)] == [t.name for t in ends(content)]


@pytest.mark.parametrize(
    ("mode", "types", "scales", "version"),
    [
        ("dynamic", ["FLOAT32", "INT8", "FLOAT32"], 16, 5),
        ("int8", ["INT8", "INT8", "INT32"], 16, 3),
        ("int16x8", ["INT16", "INT8", "INT64"], 16, 4),
        ("uint8", ["UINT8", "UINT8", "INT32"], 1, 1),
    ],
)
def test_a_convolution_gets_its_modes_types_and_lowest_version(mode, types, scales, version):
    node = nodes(quantize(convnet(), mode, dataset=samples(convnet())), "CONV_2D")[-1]
    x, weights, bias = node.inputs
    assert ([t.type for t in node.inputs], weights.quantization.scales.size) == (types, scales)
    assert node.version == version
    if mode != "uint8":
        assert weights.data.min() >= -127 and not weights.quantization.zero_points.any()
    if mode != "dynamic":
        wanted = x.quantization.scale * weights.quantization.scales
        np.testing.assert_allclose(bias.quantization.scales, wanted, rtol=1e-6)


def test_int8_is_integer_between_its_float_ends():
    quantized = quantize(convnet(), "int8", dataset=samples(convnet()))
    first, *middle, last = nodes(quantized)
    assert (first.op, last.op) == ("QUANTIZE", "DEQUANTIZE")
    assert {node.outputs[0].type for node in middle} == {"INT8"} and ops(quantized)["QUANTIZE"] == 1


@pytest.mark.parametrize(
    ("mode", "type"), [("int8", "int8"), ("int8", "uint8"), ("uint8", "float32"), ("int16x8", "int16")]
)
def test_ends_take_the_type_asked_for(mode, type):
    content, dataset = perceptron(), samples(perceptron())
    quantized = quantize(content, mode, dataset=dataset, input_type=type, output_type=np.dtype(type))
    assert [tensor.dtype for tensor in ends(quantized)] == [type, type]
    assert_faithful(content, quantized, dataset, 30)


@pytest.mark.parametrize("mode", MODES)
def test_a_free_batch_size_stays_free(mode):
    content, dataset = perceptron(batch=-1), [[normal(5, 32)], [normal(3, 32)]]
    quantized = quantize(content, mode, dataset=dataset)
    assert ends(quantized)[0].shape_signature == (-1, 32)
    assert_faithful(content, quantized, dataset, 30)


def test_ends_stay_apart_when_the_op_between_them_has_nothing_to_do():
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("RELU", builder.input((1, 32), name="x"), name="y"))
    quantized = quantize(content, "uint8", dataset=samples(content))
    assert [tensor.name for tensor in ends(quantized)] == ["x", "y"]
    assert_faithful(content, quantized, samples(content), 35)


def test_float16_spares_constants_that_it_would_ruin():
    builder = GraphBuilder()
    x = builder.op("ADD", builder.op("MUL", builder.input((1, 4)), normal(4)), 1e-12)
    content = builder.to_bytes(builder.op("RSQRT", x), builder.op("MUL", x, -1e9))
    quantized = quantize(content, "float16")
    assert ops(quantized)["DEQUANTIZE"] == 1
    np.testing.assert_allclose(run(quantized, [np.zeros((1, 4), "f")])[0], 1e6, rtol=1e-5)


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_float16_weights_count_as_float(mode):
    content, dataset = perceptron(), samples(perceptron())
    quantized = quantize(quantize(content, "float16"), mode, dataset=dataset)
    assert {node.inputs[1].type for node in nodes(quantized, "FULLY_CONNECTED")} == {"INT8"}
    assert snr(content, quantized, dataset) > 30


@pytest.mark.parametrize("mode", MODES)
def test_a_quantized_model_is_refused(mode):
    dataset = samples(perceptron())
    with pytest.raises(ValueError, match="already quantized"):
        quantize(quantize(perceptron(), mode, dataset=dataset), mode, dataset=dataset)


@pytest.mark.parametrize(
    ("mode", "settings", "message"),
    [
        ("int4", {}, "no mode 'int4'"),
        ("int8", {}, "Give a dataset"),
        ("int8", {"input_range": (3, 3)}, "the lower first"),
        ("int8", {"default_range": (0, np.nan)}, "finite"),
        ("dynamic", {"input_range": (0, 1)}, "takes no input_range"),
        ("float16", {"output_type": np.int8}, "output type is float32, not int8"),
        ("int16x8", {"input_type": np.uint8}, "float32 or int16"),
        ("uint8", {"input_stats": {"y": (0, 1)}}, "stats for 'y'"),
        ("uint8", {"input_stats": {"x": (0, 0)}}, "positive std"),
        ("uint8", {"input_stats": {"x": (-5, 1)}}, "zero point"),
        ("dynamic", {"keep_float": ["missing"]}, "Cannot keep 'missing'"),
        ("dynamic", {"keep_float": [2]}, "Cannot keep 2"),
    ],
)
def test_bad_settings_are_named(mode, settings, message):
    with pytest.raises(ValueError, match=message):
        quantize(perceptron(), mode, **settings)


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_weights_that_hold_nan_are_named(mode):
    builder = GraphBuilder()
    weights = builder.constant(np.full((32, 32), np.nan, "f"), name="broken")
    content = builder.to_bytes(builder.op("FULLY_CONNECTED", builder.input((1, 32)), weights, None))
    with pytest.raises(ValueError, match=r"'broken'.*NaN"):
        quantize(content, mode, dataset=samples(content))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("choice", [0, "block/hidden", "block/*"])
def test_chosen_nodes_stay_as_they_are(mode, choice):
    content, dataset = perceptron(), samples(perceptron())
    quantized = quantize(content, mode, dataset=dataset, keep_float=[choice])
    kept, other = nodes(quantized, "FULLY_CONNECTED")
    np.testing.assert_array_equal(kept.inputs[1].data, nodes(content)[0].inputs[1].data, strict=True)
    assert other.inputs[1].type != "FLOAT32" or other.inputs[1].data is None
    assert_faithful(content, quantized, dataset, 30)


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_an_op_without_an_integer_form_stays_float_unless_that_is_ruled_out(mode):
    content = perceptron(between="SIN")
    dataset = samples(content)
    quantized = quantize(content, mode, dataset=dataset)
    assert nodes(quantized, "SIN")[0].inputs[0].type == "FLOAT32"
    assert_faithful(content, quantized, dataset, 28)
    with pytest.raises(ConverterError, match=r"SIN \('between'\): it has no"):
        quantize(content, mode, dataset=dataset, integer_only=True)
    assert quantize(content, mode, dataset=dataset, integer_only=True, keep_float=["SIN"]) == quantized


def test_metadata_and_packed_labels_survive():
    metadata = {"TFLITE_METADATA": b"about the inputs", "min_runtime_version": b"1.5.0"}
    file = io.BytesIO(write_model(replace(read_model(perceptron()), metadata=metadata)))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    quantized = quantize(file.getvalue(), "dynamic")
    assert dict(read_model(quantized).metadata) == {"TFLITE_METADATA": b"about the inputs"}
    assert zipfile.ZipFile(io.BytesIO(quantized)).read("labels.txt") == b"cat\ndog\n"
    assert snr(perceptron(), quantized, samples(perceptron(), 1), theirs) > 30


def test_the_report_finds_the_layer_at_fault_and_matches_the_real_error():
    builder = GraphBuilder()
    x = builder.op("ADD", builder.input((1, 64)), normal(64))
    x = builder.op("SIN", builder.op("RELU", builder.op("MUL", x, 0.5)))
    content = builder.to_bytes(builder.op("TANH", builder.op("MUL", x, 0.05), name="faint"))
    dataset = samples(content)
    quantized, report = quantize_with_report(content, Settings("int8", dataset))
    assert quantized == quantize(content, "int8", dataset=dataset)
    assert [layer.node for layer in report.layers] == list(range(6))
    assert [layer.op for layer in report.layers if (layer.own_snr or 99) < 30] == ["TANH"]
    assert [(layer.op, layer.type) for layer in report.layers if layer.reason] == [("SIN", "float32")]
    assert report.outputs == {"faint": pytest.approx(snr(content, quantized, dataset), abs=0.01)}


def test_without_a_dataset_the_report_covers_the_weights():
    _, report = quantize_with_report(perceptron(), Settings("dynamic"))
    assert all(40 < layer.weights_snr < 55 and layer.snr is None for layer in report.layers)
    assert (len(report.layers), report.samples) == (2, 0)


def test_it_needs_no_tensorflow():
    script = (
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None; import delegant_convert, numpy;"
        "out = delegant_convert.quantize(sys.stdin.buffer.read(), 'int8', dataset=numpy.eye(32));"
        "sys.stdout.buffer.write(out)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=perceptron(), capture_output=True, check=True
    )
    assert result.stdout == quantize(perceptron(), "int8", dataset=np.eye(32))
