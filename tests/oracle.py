"""Runs a model here or in LiteRT, for tests that compare the two."""

import ml_dtypes  # noqa: F401  LiteRT returns bfloat16 only once this is imported.
import numpy as np
from ai_edge_litert import interpreter as litert

import delegant


def invoke(interpreter, *inputs):
    """The outputs for these inputs, resizing to fit them."""
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != np.shape(value):
            interpreter.resize_tensor_input(detail["index"], np.shape(value))
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def ours(content, resolver="BUILTIN_REF", **settings):
    kind = delegant.OpResolverType[resolver]
    return delegant.Interpreter(model_content=content, experimental_op_resolver_type=kind, **settings)


def theirs(content, resolver="BUILTIN_REF", **settings):
    kind = litert.OpResolverType[resolver]
    return litert.Interpreter(model_content=content, experimental_op_resolver_type=kind, **settings)


def assert_same(actual, expected, tolerance=1e-5):
    """Integers, booleans and strings are equal; floats are within `tolerance` of the output's size."""
    for mine, wanted in zip(actual, expected, strict=True):
        assert (mine.shape, mine.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "iubO":
            np.testing.assert_array_equal(mine, wanted)
        else:
            wide = complex if wanted.dtype.kind == "c" else float
            mine, wanted = mine.astype(wide), wanted.astype(wide)
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(mine, wanted, rtol=0, atol=tolerance * size + 1e-7)


def assert_agrees(content, *inputs, tolerance=1e-5):
    """Our reference kernels give what LiteRT's do."""
    assert_same(invoke(ours(content), *inputs), invoke(theirs(content), *inputs), tolerance)


def assert_identical(actual, expected):
    """Equal all the way down, in types and in the order of keys too."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_identical(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for mine, wanted in zip(actual, expected, strict=True):
            assert_identical(mine, wanted)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected
