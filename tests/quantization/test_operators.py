"""Every op that the quantizer rewrites, on the conformance kit's cases, beside LiteRT."""

import numpy as np
import pytest

from delegant import GraphBuilder, Model, write_model
from delegant_conformance.generated import case_names, generate
from delegant_convert import quantize
from delegant_convert.quantization import MODES, Settings, quantize_with_report
from float_models import (
    INTEGER_MODES,
    assert_faithful,
    decibels,
    dense,
    nodes,
    normal,
    run,
    samples,
)
from oracle import theirs

# One is quantized already. LiteRT fails the others' cases in float, or disagrees with itself on them.
LEFT_OUT = ("QUANTIZE/", "LOCAL_RESPONSE_NORMALIZATION/", "SLICE/", "STABLEHLO_GATHER/", "RANDOM")
CASES = [name for name in case_names(1) if name.endswith("/float32/0") and not name.startswith(LEFT_OUT)]


def comparable(outputs):
    return [y for y in outputs if y.dtype.kind == "f"] or [np.ones(1)]


@pytest.mark.parametrize("name", CASES)
def test_each_op_runs_in_litert_as_it_does_here(name):
    case = generate(name)
    dataset = [list(inputs) for inputs in case.rounds]
    exact = comparable(run(case.content, dataset[0]))
    for mode in MODES:
        quantized, _ = quantize_with_report(case.content, Settings(mode, dataset, None, "float32", "float32"))
        here = comparable(run(quantized, dataset[0]))
        assert decibels(exact, here) > 20, mode
        assert decibels(here, comparable(run(quantized, dataset[0], theirs))) > 55, mode
        assert decibels(here, comparable(run(quantized, dataset[0], theirs, "AUTO"))) > 25, mode


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_a_slice_keeps_its_inputs_grid(mode):
    builder = GraphBuilder()
    x = dense(builder, builder.input((1, 32)), 32)
    content = builder.to_bytes(builder.op("SLICE", x, [0, 8], [1, 16], shape=(1, 16)))
    quantized = quantize(content, mode, dataset=samples(content))
    [node] = nodes(quantized, "SLICE")
    assert node.inputs[0].quantization.scale == node.outputs[0].quantization.scale
    assert_faithful(content, quantized, samples(content), 33)


def loop(counter):
    """Applies a layer four times. `counter` is the type in which it counts."""
    main, condition, body = (GraphBuilder(index) for index in range(3))
    x, results = main.input((1, 32)), [main.tensor((), counter), main.tensor((1, 32))]
    main.node(
        "WHILE",
        [counter(0), dense(main, x, 32, seed=1)],
        results,
        {"cond_subgraph_index": 1, "body_subgraph_index": 2},
    )
    step, _ = condition.input((), counter), condition.input((1, 32))
    verdict = condition.op("LESS", step, counter(4), dtype=bool)
    step, state = body.input((), counter), body.input((1, 32))
    carried = body.op("ADD", step, counter(1)), body.op("TANH", dense(body, state, 32))
    return write_model(Model((main.graph(results[1]), condition.graph(verdict), body.graph(*carried))))


@pytest.mark.parametrize("count", [1, 70], ids=["reference", "compiled"])
@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_a_loops_body_is_calibrated_and_quantized(mode, count):
    content = loop(np.int32)
    dataset = samples(content, count)
    quantized, report = quantize_with_report(content, Settings(mode, dataset, integer_only=True))
    assert nodes(quantized, "FULLY_CONNECTED")[1].inputs[0].type != "FLOAT32"
    assert all(layer.snr > 25 for layer in report.layers if layer.subgraph == 2)
    assert_faithful(content, quantized, dataset, 25)


@pytest.mark.parametrize(("mode", "counter"), [("int8", np.int32), ("int16x8", np.float32)])
def test_a_loop_keeps_float_activations_where_rounding_would_harm_it(mode, counter):
    content = loop(counter)
    quantized = quantize(content, mode, dataset=samples(content))
    assert [t.type for t in nodes(quantized, "FULLY_CONNECTED")[1].inputs] == ["FLOAT32", "INT8", "FLOAT32"]
    assert nodes(quantized, "FULLY_CONNECTED")[0].inputs[0].type == {"int8": "FLOAT32"}.get(mode, "INT16")
    assert_faithful(content, quantized, samples(content), 30)


def test_a_branch_that_calibration_never_took_keeps_float_activations():
    main, *branches = (GraphBuilder(index) for index in range(3))
    inputs, y = [main.input((), bool), main.input((1, 32))], main.tensor((1, 32))
    main.node("IF", inputs, [y], {"then_subgraph_index": 1, "else_subgraph_index": 2})
    bodies = [b.graph(dense(b, b.input((1, 32)), 32, seed=seed)) for seed, b in enumerate(branches)]
    content = write_model(Model((main.graph(y), *bodies)))
    dataset = [[np.array(taken), normal(1, 32)] for taken in (True, False)]
    quantized = quantize(content, "int8", dataset=dataset[:1])
    assert [node.inputs[0].type for node in nodes(quantized, "FULLY_CONNECTED")] == ["INT8", "FLOAT32"]
    assert_faithful(content, quantized, dataset, 33)


@pytest.mark.parametrize(("mode", "type"), [("int8", "INT8"), ("dynamic", "FLOAT32"), ("int16x8", "FLOAT32")])
def test_an_lstm_gets_int8_weights(mode, type):
    builder, cells = GraphBuilder(), 16
    x = builder.input((1, 10, 12))
    matrices = [normal(cells, size, seed=gate, scale=0.3) for size in (12, cells) for gate in range(4)]
    biases = [normal(cells, seed=gate) for gate in range(4)]
    states = [builder.tensor((1, cells), is_variable=True) for _ in range(2)]
    inputs = [x, *matrices, None, None, None, *biases, None, None, *states]
    y = builder.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, shape=(1, 10, cells), fused_activation_function="TANH"
    )
    content = builder.to_bytes(y)
    quantized = quantize(content, mode, dataset=samples(content))
    [node] = nodes(quantized, "UNIDIRECTIONAL_SEQUENCE_LSTM")
    assert (node.inputs[0].type, {t.type for t in node.inputs[1:9]}) == (type, {"INT8"})
    assert_faithful(content, quantized, samples(content), 30)


def test_a_custom_op_is_calibrated_through_its_registerer():
    def register(registry):
        registry.op("Cube")(lambda node, x: x**3)

    builder = GraphBuilder()
    content = builder.to_bytes(dense(builder, builder.op("Cube", builder.input((1, 32))), 8))
    quantized = quantize(content, "int8", dataset=[np.full(32, 2)], registerers=[register])
    assert [node.op for node in nodes(quantized)] == ["Cube", "QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert 8 <= 255 * nodes(quantized, "QUANTIZE")[0].outputs[0].quantization.scale < 11
