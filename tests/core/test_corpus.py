"""Real models: what we read, what we write back and what the reference kernels compute, against LiteRT."""

import numpy as np
import pytest

from delegant import read_model, write_model
from oracle import assert_identical, assert_same, invoke, ours, theirs


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--corpus")
    paths = sorted([*folder.glob("models/*"), *folder.glob("format/*")]) if folder else []
    metafunc.parametrize("path", paths, ids=[path.name for path in paths])


def draw(details, rng):
    shape, dtype = details["shape"], np.dtype(details["dtype"])
    if dtype.kind == "S":
        return rng.choice([b"one", b"two words"], shape)
    if details["quantization"][0] and dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return (rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(1, 3, shape)).astype(dtype)


def test_details_match_for_the_file_and_for_our_copy_of_it(path):
    content = path.read_bytes()
    copy = write_model(read_model(content))
    assert write_model(read_model(copy)) == copy
    mine = ours(content)
    # LiteRT refuses this one's bias axes, which we correct on reading.
    for wanted in map(theirs, [copy] if path.stem == "micro_person_detect_int8" else [copy, content]):
        for method in ("get_input_details", "get_output_details", "_get_full_signature_list"):
            assert_identical(getattr(mine, method)(), getattr(wanted, method)())
        for index in range(mine.num_subgraphs()):
            assert_identical(mine.get_tensor_details(index), wanted.get_tensor_details(index))


def test_reference_results_match(path):
    if path.stem == "static_w8_a16_quantized_k_einsum":
        pytest.skip("LiteRT's reference drops these per-channel scales, and gives all zeros")
    content, rng = write_model(read_model(path)), np.random.default_rng(0)
    wanted, mine = theirs(content), ours(content)
    inputs = [draw(details, rng) for details in wanted.get_input_details()]
    try:
        expected = invoke(wanted, *inputs)
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"LiteRT cannot run it: {str(error)[:60]}")
    assert_same(invoke(mine, *inputs), expected, 1e-4)
