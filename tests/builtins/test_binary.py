import numpy as np
import pytest

from one_op import (
    ACTIVATIONS,
    FLOAT,
    QUANTIZED,
    SPECIAL,
    Operand,
    agrees,
    broadcastable_shapes,
    draw,
    every_value,
    fixed,
    limits,
    pick,
    plain,
    random_values,
    refuses,
    run,
    run_litert,
    seeded,
    spanning,
)

FUSING = {
    "ADD": "FLOAT32 FLOAT16 INT32 INT64 UINT8 INT8 INT16",
    "SUB": "FLOAT32 INT32 INT64 UINT8 INT8 INT16",
    "MUL": "FLOAT32 FLOAT16 INT32 INT64 UINT8 INT8 INT16",
}
OTHERS = {
    "MUL": "UINT32 COMPLEX64",
    "SQUARED_DIFFERENCE": "FLOAT32 INT32 INT8",
    "MAXIMUM": "FLOAT32 FLOAT16 BFLOAT16 INT32 INT64 UINT8 INT8 INT16",
    "MINIMUM": "FLOAT32 FLOAT16 BFLOAT16 INT32 INT64 UINT8 INT8 INT16",
    "BITWISE_XOR": "INT8 UINT8 INT16 UINT16 INT32 UINT32",
}
DIVIDING = {
    "DIV": "FLOAT32 INT32",
    "FLOOR_DIV": "FLOAT32 INT32 INT16 INT8",
    "FLOOR_MOD": "FLOAT32 INT64 INT32 INT16 INT8",
}


def each(table):
    return pytest.mark.parametrize(
        ("op", "type"), [(op, t) for op, types in table.items() for t in types.split()]
    )


def pair(rng, type):
    shapes = pick(rng, broadcastable_shapes(rng), broadcastable_shapes(rng), ((100, 1), (100,)))
    return [draw(rng, type, shape) for shape in shapes]


@each(FUSING)
def test_with_fused_activation(op, type):
    options = {} if op == "MUL" else {"pot_scale_int16": False}
    for rng in seeded():
        options["fused_activation_function"] = pick(rng, *ACTIVATIONS)
        agrees(op, pair(rng, type), spanning(rng, type, 16), **options)


@each(OTHERS)
def test_without(op, type):
    for rng in seeded(4):
        agrees(op, pair(rng, type), spanning(rng, type, 64))


@each(DIVIDING)
def test_division(op, type):
    for rng in seeded(4):
        a, b = pair(rng, type)
        agrees(op, [a, b._replace(values=np.where(np.isin(b.values, (0, -1)), 3, b.values))], a)


@pytest.mark.parametrize("type", QUANTIZED)
def test_quantized_division(type):
    """Quotients stay above half a step here. Below that LiteRT shifts by 32 or more, and gives garbage."""
    for rng in seeded():
        zero = 128 if type == "UINT8" else 0
        steps = (
            rng.integers(64, 128, (2, 9000))
            * rng.choice([-1, 1], (2, 9000))
            * (251 if type == "INT16" else 1)
        )
        a, b = (
            fixed(type, rng.uniform(0.01, 0.02), zero)._replace(values=(s + zero).astype(type.lower()))
            for s in steps
        )
        agrees("DIV", [a, b], spanning(rng, type), fused_activation_function=pick(rng, *ACTIVATIONS))


def test_a_tiny_quantized_quotient_is_zero():
    a, b = (fixed("INT8", 1 / 64)._replace(values=np.int8(values)) for values in ([-1, 1], [127, 127]))
    assert run("DIV", [a, b], fixed("INT8", 0.03, 3)).tolist() == [3, 3]


@pytest.mark.parametrize("op", ["ADD", "SUB"])
@pytest.mark.parametrize("scales", [(2**-12, 2**-15), (2**-14, 2**-12), (2**-12, 2**-12)])
@pytest.mark.parametrize("pot", [True, False])
def test_int16_with_powers_of_two(op, scales, pot):
    rng = np.random.default_rng(0)
    inputs = [fixed("INT16", scale)._replace(values=random_values(rng, "INT16", (999,))) for scale in scales]
    agrees(op, inputs, fixed("INT16", 2**-12), pot_scale_int16=pot)


@pytest.mark.parametrize("output", [fixed("INT8", 2**-7), fixed("UINT8", 2**-7, 128)], ids=["INT8", "UINT8"])
def test_int16_product_in_eight_bits(output):
    values = random_values(np.random.default_rng(0), "INT16", (2, 999))
    agrees("MUL", [fixed("INT16", 2**-15)._replace(values=row) for row in values], output)


@pytest.mark.parametrize("op", ["ADD", "MUL"])
def test_plain_integers(op):
    agrees(op, [plain([-100, 7, 90], "INT16"), plain([[3], [-2]], "INT16")], Operand("INT16"))
    agrees(
        op,
        [plain([2**62, -5], "INT64"), plain([1, 1], "INT64")],
        Operand("INT64"),
        fused_activation_function="RELU",
    )


@pytest.mark.parametrize("type", ["INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32"])
def test_right_shift(type):
    places = np.arange(max(limits(type)[0], -3), 40)[:, None]
    agrees("RIGHT_SHIFT", [plain([*limits(type), 77], type), plain(places, type)], Operand(type))


@pytest.mark.parametrize("type", ["FLOAT32", "FLOAT64", "FLOAT16", "BFLOAT16"])
def test_atan2(type):
    agrees("ATAN2", [plain(grid, type) for grid in np.meshgrid(SPECIAL[:9], SPECIAL[:9])], Operand(type))


def test_pow():
    agrees("POW", [plain([-3, 0, 2, 7], "INT32"), plain([[0], [1], [5], [9]], "INT32")], Operand("INT32"))
    agrees("POW", [plain([-3, 0, 0.5, 7]), plain([[0], [0.5], [-2], [3]])], FLOAT)


@pytest.mark.parametrize("type", ["FLOAT32", "INT32"])
def test_add_n(type):
    rng = np.random.default_rng(0)
    agrees("ADD_N", [draw(rng, type, (2, 3)) for _ in range(5)], Operand(type))


@pytest.mark.parametrize("op", ["MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQUARED_DIFFERENCE"])
def test_nan_and_infinity(op):
    inputs = [plain(SPECIAL), plain(SPECIAL[SPECIAL != 0, None])]
    np.testing.assert_allclose(run(op, inputs, FLOAT), run_litert(op, inputs, FLOAT), rtol=1e-6)


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV"])
def test_infinity_is_kept(op):
    """As by default in LiteRT, whose reference kernels clamp it to the largest float."""
    inputs = [plain(SPECIAL), plain(SPECIAL[:, None])]
    result = np.clip(run(op, inputs, FLOAT), *(np.finfo(np.float32).max * sign for sign in (-1, 1)))
    np.testing.assert_array_equal(result, run_litert(op, inputs, FLOAT))
    assert run(op, [plain([np.inf]), plain([2])], FLOAT) == np.inf


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV", "MAXIMUM"])
@pytest.mark.parametrize("shapes", [((0, 3), (3,)), ((), ())])
@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
def test_empty_and_scalar(op, shapes, type):
    output = fixed(type, 0.5) if type == "INT8" else FLOAT
    agrees(op, [output._replace(values=np.full(shape, 3, type.lower())) for shape in shapes], output)


def test_the_inputs_decide_the_type_of_a_sum():
    """Some old files call the output FLOAT32."""
    x = every_value(fixed("UINT8", 0.5))
    agrees("ADD", [x, x], fixed("FLOAT32", 0.7))


def test_refusals():
    integers = Operand("INT32")
    refuses("broadcast", "ADD", [plain([1, 2]), plain([1, 2, 3])], FLOAT)
    refuses("same type", "MUL", [plain([1]), plain([1], "INT32")], FLOAT)
    refuses("not supported", "ADD", [plain([1], "BOOL")] * 2, Operand("BOOL"))
    refuses("1 inputs", "ADD", [plain([1])], FLOAT)
    refuses("shape of", "ADD_N", [plain([1]), plain([1, 2])], FLOAT)
    refuses("negative power", "POW", [plain([1], "INT32"), plain([-1], "INT32")], integers)
    refuses("one scale", "ADD", [plain([1], "INT8")] * 2, fixed("INT8", 1))
    for op in DIVIDING:
        refuses("by zero", op, [plain([1], "INT32"), plain([0], "INT32")], integers)
