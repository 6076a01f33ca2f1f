import numpy as np
import pytest

from one_op import (
    FLOAT,
    SPECIAL,
    Operand,
    agrees,
    draw,
    every_value,
    fixed,
    plain,
    random_values,
    refuses,
    run,
    run_litert,
    seeded,
    spanning,
)

OPTIMIZED = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"  # LiteRT's reference resolver lacks CEIL and ROUND.
TYPES = {
    "ABS": "FLOAT32 INT32 INT16",
    "NEG": "FLOAT32 FLOAT16 BFLOAT16 INT64 INT32 INT16 INT8",
    "SIGN": "FLOAT32 FLOAT64 INT32",
    "FLOOR": "FLOAT32 FLOAT16 BFLOAT16",
    "ROUND": "FLOAT32 FLOAT16 BFLOAT16",
    "SIN": "FLOAT32 FLOAT16",
    "COS": "FLOAT32 FLOAT16",
    "LOGICAL_NOT": "BOOL",
    **dict.fromkeys(["CEIL", "SQUARE", "EXP", "LOG", "SQRT", "RSQRT"], "FLOAT32"),
}


@pytest.mark.parametrize(("op", "type"), [(op, t) for op, types in TYPES.items() for t in types.split()])
def test_plain_values(op, type):
    rng = np.random.default_rng(0)
    for shape in [(), (0, 2), (3, 50)]:
        agrees(op, [plain(random_values(rng, type, shape), type)], Operand(type), OPTIMIZED)


@pytest.mark.parametrize("op", [op for op, types in TYPES.items() if "FLOAT32" in types])
def test_nan_infinity_and_ties(op):
    inputs = [plain([*SPECIAL, 1.5, 2.5, -0.5])]
    np.testing.assert_allclose(run(op, inputs, FLOAT), run_litert(op, inputs, FLOAT, OPTIMIZED), rtol=1e-6)


@pytest.mark.parametrize("op", ["ABS", "EXP", "LOG", "SQRT", "RSQRT"])
@pytest.mark.parametrize("type", ["INT8", "INT16"])
def test_every_quantized_value(op, type):
    for rng in seeded(6):
        x = every_value(spanning(rng, type))
        if op.endswith("SQRT"):
            x = x._replace(values=x.values[x.values >= x.quantization.zero_point])
        agrees(op, [x], spanning(rng, type))


@pytest.mark.parametrize("op", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("type", "part"), [("COMPLEX64", "FLOAT32"), ("COMPLEX128", "FLOAT64")])
def test_complex_parts(op, type, part):
    agrees(op, [draw(np.random.default_rng(0), type, (2, 3))], Operand(part))


def test_refusals():
    refuses("not supported", "SIN", [plain([1], "INT32")], Operand("INT32"))
    refuses("FLOAT32", "REAL", [plain([1], "COMPLEX64")], Operand("FLOAT64"))
    refuses("zero point 0", "EXP", [every_value(fixed("INT16", 1, 5))], fixed("INT16", 1))
    for op in ("SQRT", "RSQRT"):
        refuses("negative", op, [every_value(fixed("INT8", 1))], fixed("INT8", 1))
