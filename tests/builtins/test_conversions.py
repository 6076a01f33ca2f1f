import itertools
import json

import numpy as np
import pytest

from delegant import GraphBuilder, Level, Quantization, Sparsity
from one_op import (
    FLOAT,
    QUANTIZED,
    SPECIAL,
    Operand,
    agrees,
    build,
    draw,
    every_value,
    fixed,
    pick,
    plain,
    random_values,
    refuses,
    run,
    run_litert,
    seeded,
    spanning,
)
from oracle import assert_agrees, invoke, ours

CASTABLE = [
    "FLOAT32",
    "FLOAT64",
    "FLOAT16",
    "BFLOAT16",
    "INT64",
    "INT32",
    "UINT32",
    "UINT16",
    *QUANTIZED,
    "BOOL",
    "COMPLEX64",
]


@pytest.mark.parametrize("type", QUANTIZED)
@pytest.mark.parametrize("source", ["FLOAT32", "FLOAT16"])
def test_quantize_with_ties_and_saturation(source, type):
    for rng in seeded(4):
        output = spanning(rng, type)
        ties = (np.arange(-300, 300) + 0.5) * output.quantization.scale
        agrees("QUANTIZE", [plain([*ties, *rng.uniform(-20, 20, 200)], source)], output)


def test_quantize_saturates_past_32_bits():
    result = run("QUANTIZE", [plain([np.inf, 1e30, -1e30, -np.inf, np.nan])], fixed("INT8", 0.1, 5))
    assert result.tolist() == [127, 127, -128, -128, -128]


@pytest.mark.parametrize("type", ["UINT8", "INT8"])
def test_per_channel(type):
    for rng in seeded(4):
        x, axis = draw(rng, "FLOAT32", (2, 3, 4)), rng.integers(3)
        count = x.values.shape[axis]
        output = Operand(
            type, Quantization.of(rng.uniform(0.01, 0.1, count), rng.integers(0, 100, count), axis)
        )
        agrees("QUANTIZE", [x], output)
        agrees("DEQUANTIZE", [output._replace(values=random_values(rng, type, (2, 3, 4)))], FLOAT)


@pytest.mark.parametrize(
    ("source", "type"),
    [*itertools.product(["UINT8", "INT8"], QUANTIZED), *itertools.product(["INT16"], ["INT8", "INT16"])],
)
def test_requantize(source, type):
    for rng in seeded(4):
        agrees("QUANTIZE", [every_value(spanning(rng, source))], spanning(rng, type))


def test_requantize_with_int32():
    x = fixed("INT32", 1e-3)._replace(values=np.arange(-99999, 99999, 7, dtype=np.int32))
    agrees("QUANTIZE", [x], fixed("INT8", 0.3, -7))
    agrees("QUANTIZE", [x], fixed("INT16", 2e-3))
    agrees("QUANTIZE", [every_value(fixed("INT16", 0.3))], fixed("INT32", 1e-3))


@pytest.mark.parametrize("type", [*QUANTIZED, "INT4", "UINT4", "INT2", "FLOAT16"])
def test_dequantize(type):
    for rng in seeded(3):
        x = draw(rng, type, (3, 5))._replace(is_constant=True)
        if type in ("INT4", "UINT4", "INT2"):
            x = x._replace(quantization=Quantization.of(0.3, 1))
        np.testing.assert_array_equal(run("DEQUANTIZE", [x], FLOAT), run_litert("DEQUANTIZE", [x], FLOAT))


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "AUTO"])
def test_the_specified_vectors(corpus, resolver):
    cases = json.loads((corpus.parent / "spec" / "quantize_cases.json").read_text())

    def operand(side):
        scales = side.get("scales")
        quantization = scales and Quantization.of(scales, side["zero_points"], side.get("axis", 0))
        return plain(np.reshape(side["values"], side["shape"]), side["type"])._replace(
            quantization=quantization
        )

    assert len(cases) == 46
    for case in cases:
        expected = operand(case["output"])
        content, feed = build("QUANTIZE", [operand(case["input"])], expected)
        np.testing.assert_array_equal(invoke(ours(content, resolver), *feed)[0], expected.values)


@pytest.mark.parametrize(
    ("op", "type"), [("DENSIFY", "FLOAT32"), ("DENSIFY", "INT8"), ("FULLY_CONNECTED", "FLOAT32")]
)
def test_sparse_constants(op, type):
    builder = GraphBuilder()
    levels = Level(3), Level(0, np.int32([0, 2, 2, 3]), np.int32([0, 3, 1]))
    sparse = builder.tensor(
        (3, 4), type, data=plain([5, -6, 7], type).values, sparsity=Sparsity((0, 1), (), levels)
    )
    if op == "DENSIFY":
        assert_agrees(builder.to_bytes(builder.op(op, sparse)))
    else:
        assert_agrees(
            builder.to_bytes(builder.op(op, builder.input((1, 4)), sparse)), np.float32([[1, 2, 3, 4]])
        )


def test_fake_quant():
    for rng in seeded():
        options = {"min": rng.uniform(-3, 1), "max": rng.uniform(1.5, 4), "num_bits": pick(rng, 2, 8, 16)}
        agrees("FAKE_QUANT", [plain([*rng.uniform(-5, 5, 100), *SPECIAL])], FLOAT, **options)


@pytest.mark.parametrize("source", CASTABLE)
def test_cast(source):
    values = random_values(np.random.default_rng(0), source, (40,), 600)
    if "FLOAT" in source:
        values = np.concatenate(
            [values, np.float32([np.nan, np.inf, -np.inf, 0, -0.9, 6e4, -6e4]).astype(values.dtype)]
        )
    for type in CASTABLE:
        mine, expected = (f("CAST", [plain(values, source)], Operand(type)) for f in (run, run_litert))
        assert mine.dtype == expected.dtype
        np.testing.assert_array_equal(
            *(x.astype(float) if type == "BFLOAT16" else x for x in (mine, expected))
        )


@pytest.mark.parametrize("type", ["INT4", "UINT4", "INT2"])
def test_cast_through_packed_types(type):
    builder = GraphBuilder()
    packed = builder.op("CAST", builder.input((41,)), dtype=type)
    assert_agrees(
        builder.to_bytes(builder.op("CAST", packed, dtype="FLOAT32")), np.linspace(-20, 19, 41, dtype="f4")
    )


def test_refusals():
    x = plain([1])
    refuses("scale", "QUANTIZE", [x], Operand("INT8"))
    refuses("scale of zero", "QUANTIZE", [x], fixed("INT8", 0))
    refuses("scale", "DEQUANTIZE", [every_value(fixed("INT8", np.inf))], FLOAT)
    refuses("not a range", "FAKE_QUANT", [x], FLOAT, min=1.0, max=1.0, num_bits=8)
    refuses("bits", "FAKE_QUANT", [x], FLOAT, min=0.0, max=1.0, num_bits=2**30)
    refuses("must be of type", "CAST", [x], Operand("STRING"))
