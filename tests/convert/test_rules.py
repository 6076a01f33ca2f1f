"""Ops without a built-in rule: the error, custom ops, a converter's own rules, and plugins."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import delegant
import oracle
from convert.checks import assert_matches, converter_of, details, ops_of
from delegant_convert import ConverterError, TFLiteConverter

X = np.float32([0.5, -2, 3])
PLUGIN = "[delegant.registerers]\n{} = convert.plugin\n"


def test_one_error_lists_every_op_without_a_rule(tf):
    def function(x):
        tf.math.zeta(x, x)  # Nothing uses it.
        return tf.cond(x[0] > 0, lambda: tf.math.lgamma(x), lambda: x) + tf.asinh(x, "first") + tf.asinh(-x)

    with pytest.raises(ConverterError) as refusal:
        converter_of(tf, function, X).convert()
    assert str(refusal.value).splitlines()[1:-1] == [
        "  Asinh, at 'first' and 1 more",
        "  Lgamma, at 'cond/Lgamma'",
    ]


def test_custom_ops_keep_their_names_and_attributes(tf):
    converter = converter_of(tf, lambda x: tf.raw_ops.NthElement(input=x, n=1, reverse=True), X)
    (node,) = delegant.read_model(converter.configure(allow_custom_ops=True).convert()).subgraphs[0].nodes
    assert (node.op, node.is_custom, node.outputs[0].shape) == ("NthElement", True, ())
    assert flexbuffers.Loads(node.raw_options)["reverse"] is True


def test_an_op_that_tensorflow_does_not_know_can_end_a_detector(tf, v1):
    boxes, scores = (v1.placeholder(tf.float32, [1, 2, size], name) for name, size in (("b", 4), ("s", 3)))
    tf.constant([[0.5, 0.5, 1, 1], [5, 5, 1, 1]], name="anchors")
    graph_def, name = boxes.graph.as_graph_def(), "TFLite_Detection_PostProcess"
    node = graph_def.node.add(name=name, op=name, input=["b", "s", "anchors"])
    node.attr["_output_types"].list.type.extend([tf.float32.as_datatype_enum] * 4)
    for key, count in {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}.items():
        node.attr[key].i = count
    for key in ("nms_score_threshold", "nms_iou_threshold", "x_scale", "y_scale", "h_scale", "w_scale"):
        node.attr[key].f = 0.25
    outputs = [name, *(f"{name}:{index}" for index in (1, 2, 3))]
    content = (
        TFLiteConverter.from_graph_def(graph_def, None, outputs).configure(allow_custom_ops=True).convert()
    )
    assert [row[0] for row in details(content, "output")] == outputs
    inputs = [np.zeros(boxes.shape, np.float32), np.linspace(0, 1, 6, dtype=np.float32).reshape(scores.shape)]
    expected = [[[4.5, 4.5, 5.5, 5.5], [0, 0, 1, 1]]], [[1, 1]], [[1, 0.4]], [2]
    assert_matches(content, inputs, list(map(np.float32, expected)))


def test_a_converter_s_own_rules_come_first(tf):
    converter = converter_of(tf, lambda x: tf.tanh(tf.atan(x)), X)
    converter.rules.op("Atan")(lambda graph, node, x: graph.op("ATAN2", x, np.ones(x.shape, np.float32)))
    converter.rules.op("Tanh")(lambda graph, node, x: graph.op("MUL", x, 2.0))
    assert_matches(converter.convert(), [X], np.arctan(X) * 2)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda graph, node, x: graph.op("TANH", x, slope=2), "'Atan'.*TANH has no option 'slope'"),
        (lambda graph, node, x: graph.op("ARCTANGENT", x), "'Atan'.*ARCTANGENT"),
        (lambda graph, node, x: node["gain"], "'Atan'.*lacks the attribute 'gain'"),
        (lambda graph, node, x: graph.op("ADD", x, np.ones(2, np.float32)), "ADD.*Atan"),
        (lambda graph, node, x: [], "'Atan'.*no such output"),
        (lambda graph, node, x: None, "'Atan'.*no such output"),
    ],
)
def test_a_faulty_rule_is_reported_with_its_node(tf, rule, message):
    (converter := converter_of(tf, lambda x: tf.atan(x), X)).rules.op("Atan")(rule)
    with pytest.raises(ConverterError, match=message):
        converter.convert()


def test_a_plugin_adds_rules_and_replaces_none(tf, install):
    install("first_package", PLUGIN.format("first"))
    content = converter_of(tf, lambda x: tf.tanh(tf.asinh(x)), X).convert()
    assert ops_of(content) == ["Asinh", "TANH"]
    oracle.assert_same(oracle.invoke(oracle.ours(content), X), [np.tanh(np.arcsinh(X))])


def test_a_broken_plugin_is_named_and_disturbs_no_other(tf, install):
    install("first_package", PLUGIN.format("first") + "broken = convert.absent\n")
    assert ops_of(converter_of(tf, lambda x: tf.asinh(x), X).convert()) == ["Asinh"]
    with pytest.raises(ConverterError, match=r"(?s)Acosh.*'broken' failed to load"):
        converter_of(tf, lambda x: tf.acosh(x), X).convert()


def test_two_plugins_with_a_rule_for_one_op_are_both_named(tf, install):
    install("first_package", PLUGIN.format("first") + "second = convert.plugin\n")
    with pytest.raises(ConverterError, match="'first' and 'second' both convert Asinh"):
        converter_of(tf, lambda x: tf.asinh(x), X).convert()
