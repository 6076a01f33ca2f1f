"""The audio front end and the quantization tools' operators against LiteRT."""

import numpy as np
import pytest

from delegant import GraphBuilder
from oracle import assert_agrees, assert_same, invoke, ours, theirs


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def model(op, shape, *constants, **options):
    builder = GraphBuilder()
    return builder.to_bytes(builder.op(op, builder.input(shape), *constants, **options))


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (8, 11), (100, 40), (256, 160)])
@pytest.mark.parametrize("shape", [(700, 1), (300, 3), (8, 2)])
@pytest.mark.parametrize("squared", [False, True])
def test_spectrogram(window, stride, shape, squared):
    content = model("AudioSpectrogram", (1, 1), window_size=window, stride=stride, magnitude_squared=squared)
    assert_agrees(content, noise(*shape), tolerance=1e-6)


def mfcc(rate=16000, lower=20, upper=4000, bands=40, coefficients=13):
    limits = {"lower_frequency_limit": lower, "upper_frequency_limit": upper}
    sizes = {"filterbank_channel_count": bands, "dct_coefficient_count": coefficients}
    return model("Mfcc", (1, 1, 2), rate, **limits, **sizes)


@pytest.mark.parametrize(
    "settings", [(), (22050, 0, 11025, 80, 80), (8000, 125.7, 3800.2, 10, 1), (44100, 20, 300, 20, 7)]
)
@pytest.mark.parametrize("shape", [(1, 4, 257), (2, 3, 33), (1, 0, 513)])
def test_mfcc(settings, shape):
    power = noise(*shape) ** 2
    power[:, :1] = 0
    assert_agrees(mfcc(*settings), power, tolerance=1e-6)


@pytest.mark.parametrize(
    ("content", "shape", "problem"),
    [
        (model("AudioSpectrogram", (9, 1), window_size=4, stride=0), (9, 1), "'stride' must be from 1"),
        (model("AudioSpectrogram", (9,), window_size=4, stride=1), (9,), "rank 2"),
        (mfcc(rate=6000), (1, 1, 65), "above half the sample rate"),
        (mfcc(bands=4), (1, 1, 65), "at most filterbank_channel_count"),
        (model("aeq.hadamard_rotation", (1, 6), hadamard_size=4), (1, 6), "multiple of 4"),
        (model("aeq.hadamard_rotation", (1, 6), hadamard_size=3), (1, 6), "power of two"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(content, shape, problem):
    with pytest.raises(RuntimeError, match=problem):
        invoke(ours(content), noise(*shape) ** 2)


@pytest.mark.parametrize("size", [1, 4, 128])
@pytest.mark.parametrize("shape", [(3, 128), (2, 3, 256)])
def test_hadamard_rotation(size, shape):
    content = model("aeq.hadamard_rotation", shape, hadamard_size=size, random_binary_vector=[1, -1])
    assert_same(invoke(ours(content), noise(*shape)), invoke(theirs(content, "BUILTIN"), noise(*shape)))


def verifier(dtype, enforced):
    builder = GraphBuilder()
    inputs = builder.input((4,), dtype, None if dtype == "float16" else (0.5, 3)), builder.input((4,))
    output = builder.op("NumericVerify", *inputs, dtype=np.float32, tolerance=2.0, log_if_failed=enforced)
    return builder.to_bytes(output)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float16"])
def test_numeric_verify_gives_the_errors(dtype):
    assert_agrees(verifier(dtype, False), np.array([0, 5, 100, 127], dtype), noise(4))


def test_numeric_verify_enforces_its_tolerance():
    stored, exact = np.int8([3, 5, 7, 9]), np.float32([0, 1, 2, 3])
    assert_agrees(verifier("int8", True), stored, exact + 1)
    with pytest.raises(RuntimeError, match=r"mismatch.*off by 1\.5, more than 1"):
        invoke(ours(verifier("int8", True)), stored, exact + 1.5)
