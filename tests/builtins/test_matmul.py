import numpy as np
import pytest

from delegant import GraphBuilder, Quantization
from one_op import (
    ACTIVATIONS,
    FLOAT,
    Operand,
    agrees,
    constant,
    draw,
    fixed,
    pick,
    plain,
    random_bias,
    random_shape,
    random_values,
    random_weights,
    refuses,
    run,
    run_litert,
    seeded,
    spanning,
)
from oracle import assert_same, invoke, ours, theirs


@pytest.mark.parametrize(
    ("type", "weight_type", "bias_type"),
    [
        *(("FLOAT32", weights, "FLOAT32") for weights in ("FLOAT32", "INT8", "INT4", "INT2")),
        ("UINT8", "UINT8", "INT32"),
        *(("INT8", weights, "INT32") for weights in ("INT8", "INT4", "INT2")),
        *(("INT16", weights, "INT64") for weights in ("INT16", "INT8", "INT4", "INT2")),
        ("INT16", "INT8", "INT32"),
    ],
)
def test_fully_connected(type, weight_type, bias_type):
    for rng in seeded():
        depth, units = pick(rng, 1, 7, 32, 300), pick(rng, 1, 5, 16)
        x = draw(rng, type, (*random_shape(rng, pick(rng, 1, 2)), depth))
        weights = random_weights(
            rng, weight_type, (units, depth), None if type == "UINT8" else pick(rng, 0, None)
        )
        bias = random_bias(rng, bias_type, x, weights, units)
        agrees(
            "FULLY_CONNECTED",
            [x, weights, *pick(rng, [bias], [bias], [None], [])],
            spanning(rng, type, 8 * depth**0.5),
            fused_activation_function=pick(rng, *ACTIVATIONS),
            keep_num_dims=pick(rng, True, False),
            asymmetric_quantize_inputs=pick(rng, True, False),
            quantized_bias_type=bias_type if type == "INT16" else "FLOAT32",
        )


def test_uint8_to_int16():
    rng = np.random.default_rng(0)
    x, weights = draw(rng, "UINT8", (4, 32)), random_weights(rng, "UINT8", (8, 32))
    agrees("FULLY_CONNECTED", [x, weights, random_bias(rng, "INT32", x, weights, 8)], fixed("INT16", 2**-9))


@pytest.mark.parametrize("batch", [1, 4])
def test_shuffled_weights(batch):
    rng, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.input((batch, 32), "UINT8", (2**-7, 128))
    weights = builder.constant(random_values(rng, "UINT8", (8, 32)), quantization=(0.01, 128))
    bias = builder.constant(random_values(rng, "INT32", (8,)), quantization=(0.01 * 2**-7, 0))
    outputs = builder.tensor((batch, 8), "INT16", (2**-12, 0)), builder.tensor((batch, 32), "UINT8")
    builder.node("FULLY_CONNECTED", [x, weights, bias], outputs, {"weights_format": "SHUFFLED4x16INT8"})
    content, values = builder.to_bytes(outputs[0]), random_values(rng, "UINT8", x.shape)
    assert_same(invoke(ours(content), values), invoke(theirs(content), values))


def test_dynamic_range_with_rows_of_zeros_and_a_fused_tanh():
    rng = np.random.default_rng(0)
    x, weights = draw(rng, "FLOAT32", (3, 16)), random_weights(rng, "INT8", (4, 16))
    x.values[1] = 0
    for asymmetric in (False, True):
        options = {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": "TANH"}
        agrees("FULLY_CONNECTED", [x, weights, constant([1, 2, 3, 4], "FLOAT32")], FLOAT, **options)


@pytest.mark.parametrize("weight_type", ["FLOAT32", "INT8"])
def test_no_rows(weight_type):
    weights = random_weights(np.random.default_rng(0), weight_type, (4, 8))
    agrees("FULLY_CONNECTED", [plain(np.zeros((0, 8))), weights], FLOAT)
    agrees("BATCH_MATMUL", [plain(np.zeros((2, 0, 4))), weights], FLOAT)


@pytest.mark.parametrize(
    "types",
    ["FLOAT32 FLOAT32 FLOAT32", "INT8 INT8 INT8", "INT8 INT8 INT32", "INT16 INT16 INT16", "INT16 INT8 INT16"],
)
def test_batch_matmul(types):
    left_type, right_type, output_type = types.split()
    for rng in seeded():
        left_batch, right_batch = (
            shape[:3] for shape in pick(rng, ((2, 3), (3,)), ((2, 1), (4,)), ((), (2,)), ((3,), ()))
        )
        rows, depth, columns = random_shape(rng, 3, 60)
        adj_x, adj_y = pick(rng, True, False), pick(rng, True, False)
        left = draw(rng, left_type, left_batch + ((depth, rows) if adj_x else (rows, depth)))
        right = draw(rng, right_type, right_batch + ((columns, depth) if adj_y else (depth, columns)), 2)
        if types == "INT16 INT8 INT16":
            right = right._replace(quantization=Quantization.of(right.quantization.scale))
        if output_type == "INT32":
            left, right = (
                x._replace(quantization=Quantization.of(x.quantization.scale)) for x in (left, right)
            )
        agrees("BATCH_MATMUL", [left, right], spanning(rng, output_type, 40), adj_x=adj_x, adj_y=adj_y)


def test_raw_sums_take_no_zero_point():
    x = Operand("INT8", Quantization.of(1, 3), np.ones((2, 2), np.int8))
    refuses("zero point 0", "BATCH_MATMUL", [x, x], Operand("INT32"))


def test_dynamic_range_batch_matmul():
    for rng in seeded():
        weights = random_weights(rng, "INT8", (12, 5), pick(rng, 1, None))
        inputs = [draw(rng, "FLOAT32", (3, 4, 12)), weights]
        agrees("BATCH_MATMUL", inputs, FLOAT, asymmetric_quantize_inputs=pick(rng, True, False))


def test_per_channel_integer_batch_matmul_equals_one_column_at_a_time():
    """LiteRT takes the scale of such weights to be zero, and gives only zeros."""
    rng = np.random.default_rng(0)
    x, weights, output = (
        draw(rng, "INT16", (6, 12)),
        random_weights(rng, "INT8", (12, 3), 1),
        fixed("INT16", 1e-3),
    )
    columns = [
        Operand("INT8", Quantization.of(scale), weights.values[:, [i]], True)
        for i, scale in enumerate(weights.quantization.scales)
    ]
    expected = np.hstack([run_litert("BATCH_MATMUL", [x, column], output) for column in columns])
    assert_same([run("BATCH_MATMUL", [x, weights], output)], [expected])


def test_float16():
    rng = np.random.default_rng(0)
    x, weights = draw(rng, "FLOAT16", (3, 8)), draw(rng, "FLOAT16", (4, 8))._replace(is_constant=True)
    expected = (x.values.astype(np.float32) @ weights.values.astype(np.float32).T).astype(np.float16)
    assert_same([run("FULLY_CONNECTED", [x, weights], Operand("FLOAT16"))], [expected], 1e-3)


def test_refusals():
    x, weights = plain(np.ones((2, 6))), constant(np.ones((3, 4)), "FLOAT32")
    refuses("rows of 4", "FULLY_CONNECTED", [plain(np.ones(6)), weights], FLOAT)
    refuses("last size", "FULLY_CONNECTED", [x, weights], FLOAT, keep_num_dims=True)
    refuses("3 values", "FULLY_CONNECTED", [x, weights, constant([1], "FLOAT32")], FLOAT)
    refuses("rank 2", "FULLY_CONNECTED", [x, constant([1], "FLOAT32")], FLOAT)
    refuses("scales", "FULLY_CONNECTED", [x, constant(np.ones((3, 4)), "INT8")], FLOAT)
    refuses("quant_spec", "FULLY_CONNECTED", [x, weights], FLOAT, quant_spec=b"\1")
    refuses("cannot be multiplied", "BATCH_MATMUL", [x, weights], FLOAT)
    refuses("broadcast", "BATCH_MATMUL", [plain(np.ones((2, 1, 1))), plain(np.ones((3, 1, 1)))], FLOAT)
