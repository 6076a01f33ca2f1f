"""Each row of `tf.lite`'s quantization settings gives the kind of file that programs expect."""

import numpy as np
import pytest

import delegant
import oracle
from convert.checks import converter_of, details, ops_of
from delegant_convert import (
    OpsSet,
    Optimize,
    RepresentativeDataset,
    TargetSpec,
    TFLiteConverter,
    constants,
    toco_convert_graph_def,
)

RNG = np.random.default_rng(0)
KERNEL, DENSE = (RNG.normal(0, 0.2, shape).astype(np.float32) for shape in ((3, 3, 8, 32), (32, 64)))
SAMPLES = RNG.uniform(-1, 1, (12, 1, 5, 5, 8)).astype(np.float32)
INT8 = TargetSpec([OpsSet.TFLITE_BUILTINS_INT8])
INT16 = TargetSpec([OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8])
FLOAT16 = TargetSpec(supported_types=[np.float16])
OPTIMIZED = {"optimizations": [Optimize.DEFAULT]}
CALIBRATED = {"representative_dataset": lambda: ([sample] for sample in SAMPLES)}
WRAPPED = {"representative_dataset": RepresentativeDataset(SAMPLES.__iter__)}


def network(tf, x):
    return tf.matmul(tf.nn.relu(tf.nn.conv2d(x, KERNEL, 1, "VALID")), DENSE, name="head")


@pytest.fixture
def converter(tf):
    return converter_of(tf, lambda x: network(tf, x), SAMPLES[0])


def layer_types(content):
    """The types of the input and of the stored weights of each layer."""
    graph = delegant.read_model(content).subgraphs[0]
    stored = {node.outputs[0].index: node.inputs[0] for node in graph.nodes if node.op == "DEQUANTIZE"}
    layers = [node.inputs for node in graph.nodes if node.op in ("CONV_2D", "FULLY_CONNECTED")]
    return [(x.type, stored.get(weights.index, weights).type) for x, weights, *_ in layers]


def assert_near(content, inputs, expected, tolerance):
    """In real numbers, with LiteRT and here. Integer kernels also agree exactly."""
    stored = [
        np.clip(np.rint(x / scale) + zero, np.iinfo(type).min, np.iinfo(type).max).astype(type)
        if scale
        else x
        for x, (_, type, _, (scale, zero)) in zip(inputs, details(content, "input"), strict=True)
    ]
    oracle.assert_agrees(content, *stored, tolerance=1e-4)
    ((*_, (scale, zero)),) = details(content, "output")
    for interpreter in (oracle.theirs(content, "AUTO"), oracle.ours(content, "AUTO")):
        result = oracle.invoke(interpreter, *stored)[0].astype(np.float32)
        oracle.assert_same([(result - zero) * (scale or 1)], [np.asarray(expected)], tolerance)


def ends(type):
    return {"inference_input_type": type, "inference_output_type": type}


@pytest.mark.parametrize(
    ("settings", "types", "end", "tolerance"),
    [
        (OPTIMIZED, ("FLOAT32", "INT8"), np.float32, 0.03),
        ({"optimizations": {Optimize.OPTIMIZE_FOR_SIZE}}, ("FLOAT32", "INT8"), np.float32, 0.03),
        ({"post_training_quantize": True}, ("FLOAT32", "INT8"), np.float32, 0.03),
        (OPTIMIZED | {"target_spec": FLOAT16}, ("FLOAT32", "FLOAT16"), np.float32, 1e-3),
        (OPTIMIZED | CALIBRATED, ("INT8", "INT8"), np.float32, 0.05),
        (OPTIMIZED | WRAPPED, ("INT8", "INT8"), np.float32, 0.05),
        (CALIBRATED | {"target_spec": INT8}, ("INT8", "INT8"), np.float32, 0.05),
        (OPTIMIZED | CALIBRATED | ends(constants.INT8), ("INT8", "INT8"), np.int8, 0.05),
        (CALIBRATED | {"target_spec": INT8} | ends(np.uint8), ("INT8", "INT8"), np.uint8, 0.05),
        (OPTIMIZED | CALIBRATED | {"target_spec": INT16}, ("INT16", "INT8"), np.float32, 0.02),
        (OPTIMIZED | CALIBRATED | {"target_spec": INT16} | ends(np.int16), ("INT16", "INT8"), np.int16, 0.02),
    ],
)  # fmt: skip
def test_post_training_quantization(tf, converter, settings, types, end, tolerance):
    plain, content = converter.convert(), converter.configure(**settings).convert()
    assert layer_types(content) == [types] * 2
    assert [type for side in ("input", "output") for _, type, *_ in details(content, side)] == [end] * 2
    assert [details(content, side)[0][0] for side in ("input", "output")] == ["x", "Identity"]
    assert len(content) < 0.6 * len(plain)
    assert converter.convert() == content
    assert_near(content, [SAMPLES[0]], network(tf, SAMPLES[0]), tolerance)


def test_a_dataset_or_a_type_alone_changes_nothing(converter):
    plain = converter.convert()
    converter.target_spec.supported_types = [constants.FLOAT16]
    converter.target_spec.supported_ops = [OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS]
    assert converter.configure(**CALIBRATED).convert() == plain


def test_tensorflow_s_own_constants_and_tensors_serve(tf, converter):
    ours = converter.configure(target_spec=INT8, **OPTIMIZED, **CALIBRATED, **ends(np.int8)).convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec = tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8])
    converter.representative_dataset = lambda: ({"x": tf.constant(sample)} for sample in SAMPLES)
    assert converter.configure(**ends(tf.int8)).convert() == ours


def test_chosen_nodes_stay_in_float(converter):
    content = converter.configure(keep_float=["CONV_2D"], **OPTIMIZED, **CALIBRATED).convert()
    assert layer_types(content) == [("FLOAT32", "FLOAT32"), ("INT8", "INT8")]


def test_an_op_that_cannot_be_quantized_is_an_error_only_with_the_integer_set(tf):
    converter = converter_of(tf, lambda x: tf.math.floormod(network(tf, x), 9.0), SAMPLES[0])
    assert {"FLOOR_MOD", "DEQUANTIZE"} <= set(
        ops_of(converter.configure(**OPTIMIZED, **CALIBRATED).convert())
    )
    with pytest.raises(ValueError, match="FLOOR_MOD"):
        converter.configure(target_spec=INT8).convert()


@pytest.mark.parametrize("target_spec", [TargetSpec(), INT8], ids=["loop", "integer only"])
def test_a_recurrent_layer_is_quantized(tf, target_spec):
    def recurrence(x):
        return tf.scan(
            lambda h, step: tf.tanh(step @ DENSE[:8, :32] + h @ DENSE[:, 32:] / 2), x, tf.zeros([1, 32])
        )

    samples = SAMPLES.reshape(-1, 50, 1, 8)
    converter = converter_of(tf, recurrence, samples[0])
    content = converter.configure(
        target_spec=target_spec, representative_dataset=samples, **OPTIMIZED
    ).convert()
    assert ("WHILE" in ops_of(content)) == (target_spec is not INT8)
    graphs = delegant.read_model(content).subgraphs
    dense = [node for graph in graphs for node in graph.nodes if node.op == "FULLY_CONNECTED"]
    assert {n.inputs[0].type for n in dense} == {"INT8" if target_spec is INT8 else "FLOAT32"}
    assert dense[-1].inputs[1].type == "INT8"
    assert_near(content, [samples[0]], recurrence(tf.constant(samples[0])), 0.06)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_spec": INT8}, "representative_dataset is required"),
        ({"target_spec": INT16}, "representative_dataset is required"),
        (OPTIMIZED | ends(np.int8), "must be float32 unless"),
        (OPTIMIZED | CALIBRATED | ends(np.int16), "not int16"),
        (OPTIMIZED | {"representative_dataset": lambda: iter(())}, "empty"),
        (OPTIMIZED | {"target_spec": TargetSpec(supported_types=[np.float64])}, "cannot hold float64"),
        (CALIBRATED | {"target_spec": TargetSpec(INT8.supported_ops, [np.float16])}, "cannot be combined"),
        ({"optimizations": ["FASTER"]}, "FASTER"),
        ({"inference_type": np.int32}, "not int32"),
        ({"inference_type": np.uint8}, "stats are not available for input tensors 'x'"),
        ({"inference_type": np.uint8, "quantized_input_stats": {"x": (0, 1)}}, "'Relu'.* has no range"),
        ({"inference_type": np.uint8, "quantized_input_stats": {"x": (0, 1), "z": (0, 1)}}, "stats for 'z'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(converter, settings, message):
    with pytest.raises(ValueError, match=message):
        converter.configure(**settings).convert()


def test_uint8_takes_its_ranges_from_fake_quantization(tf, v1):
    a, b = (v1.placeholder(tf.float32, [1, 4], name) for name in ("inputA", "inputB"))
    y = tf.quantization.fake_quant_with_min_max_args(a + b, 0, 5.1, name="output")
    stats = {"inputA": (0.0, 100.0), "inputB": (128.0, 50.0)}
    with v1.Session() as session:
        converter = TFLiteConverter.from_session(session, [a, b], [y])
    content = converter.configure(
        inference_type=constants.QUANTIZED_UINT8, quantized_input_stats=stats
    ).convert()
    assert details(content, "input") + details(content, "output") == [
        (name, np.uint8, [1, 4], pytest.approx(grid))
        for name, grid in {"inputA": (0.01, 0), "inputB": (0.02, 128), "output": (0.02, 0)}.items()
    ]
    assert ops_of(content) == ["ADD"]
    x = np.float32([[0, 0.5, 1, 2]])
    assert_near(content, [x, x], x + x, 0.01)
    arguments = y.graph.as_graph_def(), [(name, [1, 4]) for name in stats], ["output"]
    settings = {"inference_type": constants.QUANTIZED_UINT8, "quantized_input_stats": list(stats.values())}
    assert toco_convert_graph_def(*arguments, **settings) == content
    with pytest.raises(ValueError, match="There are 2 inputs"):
        toco_convert_graph_def(*arguments, **settings | {"quantized_input_stats": [(0, 1)]})


def test_uint8_falls_back_on_the_default_range(tf, converter):
    converter.inference_type = constants.QUANTIZED_UINT8
    content = converter.configure(
        quantized_input_stats={"x": (128, 127)}, default_ranges_stats=(-5, 5)
    ).convert()
    assert layer_types(content) == [("UINT8", "UINT8")] * 2
    assert details(content, "output")[0][3][0] == pytest.approx(10 / 255)
    assert_near(content, [SAMPLES[0]], network(tf, SAMPLES[0]), 0.05)


def test_a_model_trained_for_quantization_needs_no_dataset(tf):
    def trained(x):
        fake = tf.quantization.fake_quant_with_min_max_vars
        y = tf.nn.conv2d(fake(x, -1.0, 1.0), fake(KERNEL, -0.6, 0.6, narrow_range=True), 1, "VALID")
        return fake(tf.nn.relu(y + DENSE[0, :32]), 0.0, 3.0)

    content = converter_of(tf, trained, SAMPLES[0]).configure(target_spec=INT8).convert()
    assert ops_of(content) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert_near(content, [SAMPLES[0]], trained(SAMPLES[0]), 0.01)
