import tracemalloc

import numpy as np
import pytest

from delegant import GraphBuilder
from delegant_convert import quantize
from delegant_convert.quantization.grids import UNBOUNDED
from delegant_convert.quantization.statistics import Tally
from float_models import decibels, ends, nodes, normal, perceptron, samples, snr, two_signatures
from oracle import ours, theirs

X = normal(1, 32)


def test_every_spelling_of_a_dataset_gives_the_same_file():
    rows = normal(6, 1, 32)

    def refilled():
        buffer = np.empty((1, 32), np.float32)
        for row in rows:
            buffer[...] = row
            yield [buffer]

    spellings = [rows, rows[:, 0], rows.astype(float), [{"x": row} for row in rows], refilled, refilled()]
    wanted = quantize(perceptron(), "int8", dataset=[(row,) for row in rows])
    assert [quantize(perceptron(), "int8", dataset=dataset) for dataset in spellings] == [wanted] * 6


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([], "dataset is empty"),
        ([[X], [X * np.nan]], "sample 1 .* NaN for input 'x'"),
        ([[X.astype(float) * 1e300]], "infinite"),
        ([[normal(1, 33)]], r"shape \[1, 33\], and input 'x' takes \[1, 32\]"),
        ([[normal(2, 32)]], r"shape \[2, 32\]"),
        ([[X, X]], "2 arrays, and the model takes 1"),
        ([{"y": X}], r"names \['y'\], and the inputs are \['x'\]"),
        ([("serve", {"x": X})], "no signature 'serve'"),
        ([["text"]], "takes float32"),
    ],
)
def test_a_bad_dataset_is_a_clear_error(dataset, message):
    with pytest.raises(ValueError, match=message):
        quantize(perceptron(), "int8", dataset=dataset)


def test_an_input_that_is_always_zero_gets_a_warning():
    with pytest.warns(UserWarning, match="'x' is zero in every sample"):
        quantized = quantize(perceptron(), "int8", dataset=[X * 0])
    assert snr(perceptron(), quantized, [[X * 0]], theirs, "AUTO") > 30


def test_nan_inside_the_model_is_named():
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("LOG", builder.input((1, 32)), name="logarithm"))
    with pytest.raises(ValueError, match=r"'logarithm'.*NaN"):
        quantize(content, "int8", dataset=[X])


def test_a_long_dataset_streams_and_its_last_sample_counts():
    builder, counts = GraphBuilder(), []
    content = builder.to_bytes(builder.op("ABS", builder.input((1, 100_000))))

    def dataset(count):
        yield from (np.full((1, 100_000), n, np.float32) for n in range(count))

    quantize(content, "int8", dataset=dataset(70))  # Loads the JIT.
    tracemalloc.start()
    quantized = quantize(
        content, "int8", dataset=dataset(511), input_type="int8", progress=lambda n, *_: counts.append(n)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 400_000
    assert (ends(quantized)[0].quantization.scale, sum(counts)) == (2, 511)


def test_each_signature_is_calibrated_on_its_own_samples_and_weights_stay_shared():
    content, inputs = two_signatures(), {"encode": normal(1, 64), "score": normal(1, 64, scale=50)}
    quantized = quantize(content, "int8", dataset=[(key, {"x": x}) for key, x in inputs.items()])
    assert quantized.count(nodes(quantized, "FULLY_CONNECTED")[0].inputs[1].data.tobytes()) == 1
    assert len({node.inputs[1].data.tobytes() for node in nodes(quantized, "FULLY_CONNECTED")}) == 1
    for key, x in inputs.items():
        exact = ours(content).get_signature_runner(key)(x=x)["y"]
        assert decibels([exact], [theirs(quantized).get_signature_runner(key)(x=x)["y"]]) > 35


def test_a_signature_without_samples_keeps_float_activations():
    content = two_signatures()
    dataset = samples(content)
    with pytest.warns(UserWarning, match="no sample for signature 'score'"):
        quantized = quantize(content, "int8", dataset=dataset)
    types = [[t.type for t in node.inputs[:2]] for node in nodes(quantized, "FULLY_CONNECTED")]
    assert types == [["INT8", "INT8"], ["FLOAT32", "INT8"]] and snr(content, quantized, dataset) > 35
    with pytest.raises(ValueError, match="no sample for signature 'score'"):
        quantize(content, "int8", dataset=dataset, integer_only=True)


@pytest.mark.parametrize("rows", [1, 700, 9000])
def test_a_tally_has_each_channels_exact_extremes_and_mean(rows):
    arrays, tally = (
        [normal(rows, 7, seed=seed) + np.arange(7, dtype="f") for seed in range(9)],
        Tally(7, True),
    )
    for array in arrays:
        tally.add(array)
    found, everything = tally.finish(), np.concatenate(arrays)
    np.testing.assert_array_equal(found.lows.min(axis=0), everything.min(axis=0))
    np.testing.assert_array_equal(found.highs.max(axis=0), everything.max(axis=0))
    np.testing.assert_allclose(found.means, everything.mean(axis=0, dtype=float), atol=1e-5)


def test_clipping_cuts_a_long_tail_and_spares_a_full_range():
    rng = np.random.default_rng(0)
    for values, least, most in ((rng.laplace(size=2**22), 0.6, 0.92), (rng.uniform(-1, 1, 2**22), 1, 1)):
        (tally := Tally(1, True)).add(values.astype(np.float32))
        found = tally.finish()
        assert least <= found.clipped(UNBOUNDED).span / found.extent.span <= most
