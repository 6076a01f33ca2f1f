"""LSTM, RNN and SVDF against LiteRT, over several invokes so that their state counts."""

import dataclasses
import itertools
import platform
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from delegant import GraphBuilder, Model, read_model, write_model
from delegant.conventions.quantization import quantize_rows
from delegant_builtins.sequence import recurrence
from oracle import assert_same, invoke, ours, theirs

ACTIVATIONS = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]
ON_X86 = platform.machine() == "x86_64"  # Elsewhere the basic kernel may break ties another way.
FLOAT_FORMS = ["FLOAT32", "INT8", "UINT8"]


class Case(GraphBuilder):
    def __init__(self, seed, weights="FLOAT32"):
        super().__init__()
        self.rng, self.form = np.random.default_rng(seed), weights

    def sizes(self, count, most=9):
        return self.rng.integers(1, most, count, endpoint=True).tolist()

    def chance(self):
        return bool(self.rng.integers(2))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def values(self, shape, dtype):
        if np.dtype(dtype).kind == "f":
            return self.rng.uniform(-1, 1, shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def floats(self, *shape):
        return self.constant(self.values(shape, np.float32))

    def integers(self, shape, limit, dtype, scale):
        values = self.rng.integers(-limit, limit, shape, dtype, endpoint=True)
        return self.constant(values, quantization=(scale * self.rng.uniform(0.5, 1.5), 0))

    def weights(self, *shape):
        if self.form == "FLOAT32":
            return self.floats(*shape)
        values = self.rng.integers(-127, 128, shape, np.int8).view(self.form.lower())
        return self.constant(values, quantization=(self.rng.uniform(0.002, 0.008), 0))

    def affine(self, scale):
        return scale * self.rng.uniform(0.5, 1.5), int(self.rng.integers(-30, 30))

    def state(self, shape, dtype=np.float32, quantization=None):
        return self.tensor(shape, dtype, quantization, is_variable=True)

    def finish(self, op, inputs, outputs, intermediates=(), **options):
        self.node(op, inputs, outputs, options, intermediates=intermediates)
        self.content = self.to_bytes(*outputs)
        return self

    def check(self, tolerance=2e-5):
        mine, oracle = ours(self.content), theirs(self.content)
        for run in range(5):
            feed = [self.values(tensor.shape, tensor.dtype) for tensor in self.graph().inputs]
            if run == 2:
                feed[0][...] = 0
            if run == 4:
                mine.reset_all_variables()
                oracle.reset_all_variables()
            assert_same(invoke(mine, *feed), invoke(oracle, *feed), tolerance)


def agrees_with_a_tie_flipped(case, tolerance, flipped):
    """Whether the case agrees when the `flipped`th value that nearly ties rounds the other way."""
    ties = itertools.count(1)

    def quantize(values, asymmetric):
        steps, scales = quantize_rows(values, asymmetric)
        rest = values / scales.astype(np.float64) - steps
        for place in np.argwhere(np.abs(np.abs(rest) - 0.5) < 1e-4):
            steps[*place] += np.sign(rest[*place]) * (next(ties) == flipped)
        return steps, scales

    with mock.patch.object(recurrence, "quantize_rows", quantize), suppress(AssertionError):
        case.check(tolerance)
        return True
    return False


def check_seeds(make, count, tolerance):
    """With 8-bit weights the state is quantized anew at each step. Where it lies on a tie, such as 88.499997
    steps, the last bit of a tanh decides, and that differs between math libraries. Either way is right."""
    for seed in range(count):
        try:
            make(seed).check(tolerance)
        except AssertionError:
            if not any(agrees_with_a_tie_flipped(make(seed), tolerance, tie) for tie in range(1, 5)):
                raise


def leading(op, time_major, time, batch):
    """The input's first sizes, and the option that says so."""
    if "SEQUENCE" not in op:
        return (batch,), {}
    return (time, batch) if time_major else (batch, time), {"time_major": time_major}


def gated(make, coupled):
    return [None if coupled else make(), make(), make(), make()]


def lstm_weights(case, features, cells, outputs, coupled, diagonal=False):
    """Inputs 1 to 17. `outputs` is None for no projection."""
    peepholes = gated(lambda: case.weights(cells), coupled)[:3] if case.chance() else [None] * 3
    return [
        *gated(lambda: case.weights(cells, features), coupled),
        *gated(lambda: case.floats(cells) if diagonal else case.weights(cells, outputs or cells), coupled),
        *peepholes,
        *gated(lambda: case.floats(cells), coupled),
        outputs and case.weights(outputs, cells),
        case.floats(outputs) if outputs and case.chance() else None,
    ]


def cell_options(case):
    return {
        "fused_activation_function": case.pick(["TANH", "TANH", "RELU6", "RELU_N1_TO_1"]),
        "cell_clip": case.pick([0, 0.6, 10]),
        "proj_clip": case.pick([0, 0.4]),
        "asymmetric_quantize_inputs": case.chance(),
    }


def float_lstm(op, form, seed):
    case = Case(seed, form)
    (time, batch, features), cells, coupled = case.sizes(3, 6), case.sizes(1)[0] + 3, case.chance()
    outputs = case.sizes(1, cells)[0] if case.chance() else None
    diagonal = op != "LSTM" and not outputs and case.chance()
    sizes, layout = leading(op, case.chance(), time, batch)
    inputs = [
        case.input((*sizes, features)),
        *lstm_weights(case, features, cells, outputs, coupled, diagonal),
    ]
    inputs += [case.state((batch, outputs or cells)), case.state((batch, cells))]
    inputs += case.pick([[], [None] * 4, gated(lambda: case.floats(cells), coupled)])
    return case.finish(op, inputs, [case.tensor(())], **cell_options(case), **layout)


@pytest.mark.parametrize("op", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("form", FLOAT_FORMS)
def test_lstm(op, form):
    check_seeds(lambda seed: float_lstm(op, form, seed), 16, 1e-4)


def bidirectional_lstm(form, seed, merged, time_major, batch):
    case = Case(seed, form)
    time, features, extra = case.sizes(3, 5)
    sizes, layout = leading("SEQUENCE", time_major, time, batch)
    inputs, states, auxiliary = [case.input((*sizes, features))], [], []
    stacking = seed % 3
    cells = case.sizes(1)[0]
    outputs = case.sizes(1, cells)[0] if case.chance() else None
    for coupled in (case.chance(), case.chance()):
        inputs += lstm_weights(case, features, cells, outputs, coupled)
        states += [case.state((batch, outputs or cells)), case.state((batch, cells))]
        auxiliary += gated(lambda: case.weights(cells, extra), coupled) if stacking == 1 else [None] * 4
    second = case.input((*sizes, extra if stacking == 1 else features)) if stacking else None
    results = [case.tensor(()) for _ in range(2 - merged)]
    options = cell_options(case) | layout | {"merge_outputs": merged}
    return case.finish(
        "BIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, *states, second, *auxiliary], results, **options
    )


@pytest.mark.parametrize("form", FLOAT_FORMS)
@pytest.mark.parametrize(("merged", "time_major"), list(itertools.product([False, True], repeat=2)))
def test_bidirectional_lstm(form, merged, time_major):
    # LiteRT writes outside its state for a merged batch-major batch; the next test covers those.
    batch = 1 if merged and not time_major else 3
    check_seeds(lambda seed: bidirectional_lstm(form, seed, merged, time_major, batch), 6, 1e-4)


def test_merged_batch_major_outputs_are_the_separate_ones_side_by_side():
    merged, separate = (bidirectional_lstm("FLOAT32", 0, merge, False, 3) for merge in (True, False))
    x = merged.values(merged.graph().inputs[0].shape, np.float32)
    expected = np.concatenate(invoke(theirs(separate.content), x), axis=2)
    assert_same(invoke(ours(merged.content), x), [expected])


def integer_lstm(op, seed, narrow=False):
    case = Case(seed, "INT8")
    time, batch, features, cells = *case.sizes(2, 4), *case.sizes(2, 20)
    coupled, projected, normalized = (narrow or case.chance() for _ in range(3))
    outputs = case.sizes(1, cells)[0] if projected else cells
    sizes, layout = leading(op, case.chance(), time, batch)
    result, peeps = case.affine(1 / 128), not narrow and case.chance()

    def wide(scale):
        return case.integers(cells, 32767, np.int16, scale)

    inputs = [
        case.input((*sizes, features), np.int8, case.affine(case.pick([0.01, 0.2]))),
        *gated(lambda: case.weights(cells, features), coupled),
        *gated(lambda: case.weights(cells, outputs), coupled),
        *(gated(lambda: wide(2e-5), coupled)[:3] if peeps else [None] * 3),
        *gated(lambda: case.integers(cells, 10**7 if normalized else 10**4, np.int32, 1), coupled),
        case.weights(outputs, cells) if projected else None,
        case.integers(outputs, 3000, np.int32, 1) if narrow or (projected and case.chance()) else None,
        case.state((batch, outputs), np.int8, result),
        case.state((batch, cells), np.int16, (2.0 ** (-15 if narrow else -9 - seed % 7), 0)),
        *(gated(lambda: wide(4e-5), coupled) if normalized else [None] * 4),
    ]
    scales = [(2e-4, 0), case.affine(0.03), case.affine(0.02)] * 4
    scales = scales if narrow else [(case.affine(3e-4)[0], 0) for _ in range(4)] + [case.affine(1 / 128)]
    intermediates = [case.tensor((0,), np.int16, quantization) for quantization in scales]
    options = cell_options(case) | layout | {"fused_activation_function": "TANH"}
    return case.finish(op, inputs, [case.tensor((), np.int8, result)], intermediates, **options)


@pytest.mark.parametrize("op", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("seed", range(28))
def test_integer_lstm(op, seed):
    integer_lstm(op, seed).check()


@pytest.mark.parametrize("seed", range(8))
def test_integer_lstm_with_8_bit_gate_sums(seed):
    integer_lstm("LSTM", seed, narrow=True).check()


def basic_lstm(seed, quantized):
    case = Case(seed)
    batch, features, cells = case.sizes(3, 20)
    shape = (4 * cells, features + cells)
    if quantized:
        narrow, wide = (np.uint8, (1 / 128, 128)), (np.int16, (2.0**-11, 0))
        weights = case.constant(case.values(shape, np.uint8), quantization=(0.01, 120))
        bias = case.integers(4 * cells, 10**4, np.int32, case.pick([1e-4, 1e-3]) if ON_X86 else 1e-3)
    else:
        narrow = wide = (np.float32, None)
        weights, bias = case.floats(*shape), case.floats(4 * cells)
    make = case.state if seed % 2 else case.input
    x = case.input((batch, features), *narrow)
    inputs = [x, make((batch, cells), *narrow), weights, bias, make((batch, cells), *wide)]
    outputs = [case.tensor((), *kind) for kind in (narrow, wide) * 2]
    return case.finish("LSTM", inputs, outputs, kernel_type="BASIC", fused_activation_function="TANH")


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_basic_lstm(seed, quantized):
    basic_lstm(seed, quantized).check()


def rnn(op, form, seed):
    case = Case(seed, form)
    time, batch, features = case.sizes(3, 5)
    both, stacking = op.startswith("BI"), seed // 6 % 3
    # With the batch first, LiteRT's backward pass ignores an input of its own.
    sizes, options = leading(op, case.chance() or (both and stacking == 2), time, batch)
    inputs, widths = [case.input((*sizes, features))], case.sizes(1 + both)
    for units in widths:
        inputs += [case.weights(units, features), case.weights(units, units), case.floats(units)]
        inputs += [case.state((batch, units))]
    if both:
        options["merge_outputs"] = case.chance()
        inputs += [case.input((*sizes, features)) if stacking else None]
        inputs += [case.weights(units, features) if stacking == 1 else None for units in widths]
    # LiteRT crashes on symmetric inputs with merged, time-major outputs.
    asymmetric = case.chance() or (both and options["merge_outputs"] and options["time_major"])
    options |= {"fused_activation_function": ACTIVATIONS[seed % 6], "asymmetric_quantize_inputs": asymmetric}
    outputs = [case.tensor(()) for _ in widths[options.get("merge_outputs", 0) :]]
    return case.finish(op, inputs, outputs, **options)


@pytest.mark.parametrize("op", ["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"])
@pytest.mark.parametrize("form", FLOAT_FORMS)
def test_rnn(op, form):
    check_seeds(lambda seed: rnn(op, form, seed), 18, 2e-5)


def svdf(form, seed):
    case = Case(seed, form.removeprefix("ALL_"))
    batch, features, units, memory, rank = case.sizes(5, 5)
    filters, options = units * rank, {"rank": rank, "asymmetric_quantize_inputs": case.chance()}
    if form == "ALL_INT8":
        x, activation = case.input((batch, features), np.int8, case.affine(0.05)), "RELU"
        times, bias = (
            case.integers((filters, memory), 2000, np.int16, 3e-4),
            case.integers(units, 10**6, "i4", 1),
        )
        state = case.state((batch, filters * memory), np.int16, (case.pick([1e-4, 1e-3]), 0))
        output = case.tensor((), np.int8, case.affine(0.03))
    else:
        x, activation = case.input((batch, features)), ACTIVATIONS[seed % 6]
        times, bias = case.weights(filters, memory), case.floats(units)
        state, output = case.state((batch, filters * memory)), case.tensor(())
    inputs = [x, case.weights(filters, features), times, bias if case.chance() else None, state]
    return case.finish("SVDF", inputs, [output], fused_activation_function=activation, **options)


@pytest.mark.parametrize("form", [*FLOAT_FORMS, "ALL_INT8"])
def test_svdf(form):
    for seed in range(12):
        svdf(form, seed).check()


SEQUENCES = {
    "float lstm": lambda: float_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "FLOAT32", 1),
    "integer lstm": lambda: integer_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", 1),
    "bidirectional lstm": lambda: bidirectional_lstm("FLOAT32", 0, False, True, 2),
    "rnn": lambda: rnn("UNIDIRECTIONAL_SEQUENCE_RNN", "FLOAT32", 4),
}
EVERY_FORM = SEQUENCES | {
    "hybrid lstm": lambda: float_lstm("LSTM", "INT8", 3),
    "narrow lstm": lambda: integer_lstm("LSTM", 0, narrow=True),
    "basic lstm": lambda: basic_lstm(1, True),
    "auxiliary lstm": lambda: bidirectional_lstm("INT8", 1, True, False, 2),
    "auxiliary rnn": lambda: rnn("BIDIRECTIONAL_SEQUENCE_RNN", "FLOAT32", 1),
    "svdf": lambda: svdf("FLOAT32", 0),
    "integer svdf": lambda: svdf("ALL_INT8", 0),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_of_other_lengths(name):
    case = SEQUENCES[name]()
    graph, mine, oracle = case.graph(), ours(case.content), theirs(case.content)
    shape = list(graph.inputs[0].shape)
    for length in (7, 0, 2):
        shape[0 if graph.nodes[0].options["time_major"] else 1] = length
        x = case.values(shape, graph.inputs[0].dtype)
        assert_same(invoke(mine, x), invoke(oracle, x), 1e-4)
        mine.reset_all_variables()


def test_nan_stays_in_its_own_row():
    case = rnn("RNN", "FLOAT32", 0)
    x = case.values(case.graph().inputs[0].shape, np.float32)
    x[0, 0] = np.nan
    assert_same(invoke(ours(case.content), x), invoke(theirs(case.content), x))


def damaged_copies(tensor):
    for shape in ((*tensor.shape[:-1], tensor.shape[-1] + 1), ()):
        if shape or tensor.size > 1:
            data = None if tensor.data is None else np.zeros(shape, tensor.dtype)
            yield dataclasses.replace(tensor, shape=shape, data=data)
    data = None if tensor.data is None else tensor.data.astype(np.int64)
    yield dataclasses.replace(tensor, type="INT64", data=data)


@pytest.mark.parametrize("name", EVERY_FORM)
def test_any_operand_of_another_shape_or_type_is_refused(name):
    graph = read_model(EVERY_FORM[name]().content).subgraphs[0]
    for tensor in graph.nodes[0].present_inputs:
        for damaged in damaged_copies(tensor):
            tensors = tuple(damaged if t is tensor else t for t in graph.tensors)
            content = write_model(Model((dataclasses.replace(graph, tensors=tensors),)))
            with pytest.raises(RuntimeError, match=rf"node 0 \({graph.nodes[0].op}\).*(must|not supported)"):
                ours(content).allocate_tensors()
