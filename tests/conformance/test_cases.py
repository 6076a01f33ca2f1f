import numpy as np
import pytest

from delegant import BUILTIN_OPS, GraphBuilder, registered_operators
from delegant_conformance.comparison import allowance, compare
from delegant_conformance.generated import case_names, forms, generate
from delegant_conformance.nodewise import invoke
from delegant_conformance.recipes import RECIPES
from oracle import ours


def test_every_registered_builtin_has_a_recipe():
    assert {op.name for op in registered_operators() if op.name in BUILTIN_OPS} <= RECIPES.keys()


@pytest.mark.parametrize("op", sorted(RECIPES))
def test_the_reference_runs_the_op_in_each_of_its_forms(op):
    for form in forms(op):
        case = generate(f"{op}/{form}/0")
        assert case.is_network or op in {node.op for node in case.graph.nodes}
        with ours(case.content) as interpreter:
            assert len(invoke(interpreter, case.rounds[0])) == len(case.graph.outputs)


def test_a_name_and_a_seed_fix_a_case():
    first, again, other = (generate("NETWORK/int8/1", seed) for seed in (5, 5, 6))
    assert first.content == again.content != other.content
    np.testing.assert_array_equal(first.rounds[1][0], again.rounds[1][0])


@pytest.mark.parametrize("seed", range(5))
def test_an_ops_first_case_is_its_simplest_form(seed):
    (node,) = generate("ADD/float32/0", seed).graph.nodes
    a, b = node.inputs
    assert a.shape == b.shape and a.data is b.data is None
    assert node.options["fused_activation_function"] == "NONE"


def test_convolutions_cover_the_options_and_seldom_saturate():
    cases = [generate(name) for name in case_names(6) if name.startswith("CONV_2D/int8/")]
    nodes = [case.graph.nodes[0] for case in cases]
    assert {node.options["stride_w"] for node in nodes} >= {1, 2}
    assert {node.options["dilation_h_factor"] for node in nodes} >= {1, 2}
    assert {node.inputs[0].shape[0] for node in nodes} >= {1, 2}
    assert {node.inputs[1].quantization.is_per_tensor for node in nodes} == {True, False}
    assert {node.inputs[1].data is None for node in nodes} == {True, False}
    outputs = np.concatenate([invoke(ours(case.content), case.rounds[0])[0].ravel() for case in cases[:8]])
    assert np.isin(outputs, (-128, 127)).mean() < 0.1


@pytest.mark.parametrize(
    ("actual", "expected", "quantization", "ok"),
    [
        (np.int8([127, 0]), np.int8([126, 1]), (0.1, 0), True),
        (np.int8([127]), np.int8([125]), (0.1, 0), False),
        (np.int8([127]), np.int8([-128]), (0.1, 0), False),
        (np.int64([2**62 + 1]), np.int64([2**62]), None, False),
        (np.float32([np.nan, np.inf, 100.001]), np.float32([np.nan, np.inf, 100]), None, True),
        (np.float32([np.nan]), np.float32([1]), None, False),
        (np.float32([1, 1.01]), np.float32([np.inf, 1]), None, False),
        (np.float32([[1]]), np.float32([1]), None, False),
        (np.array([b"a"], object), np.array([b"b"], object), None, False),
    ],
)
def test_what_counts_as_agreement(actual, expected, quantization, ok):
    tensor = GraphBuilder().tensor(expected.shape, expected.dtype, quantization)
    assert compare(actual, expected, allowance(tensor, expected)).ok == ok


def test_a_dynamic_range_op_need_not_round_its_activations():
    for name in (f"FULLY_CONNECTED/float32-int8/{number}" for number in range(12)):
        case = generate(name)
        (node,), inputs = case.graph.nodes, case.rounds[0]
        weights = inputs[1] if node.inputs[1].data is None else node.inputs[1].data
        exact = inputs[0] @ (weights * node.inputs[1].quantization.scales[:, None]).T
        exact += node.inputs[2].data if node.inputs[2] else 0
        if node.options["fused_activation_function"] == "NONE":
            (expected,) = invoke(ours(case.content), inputs)
            allowed = allowance(node.outputs[0], expected, [node], np.abs(inputs[0]).max())
            assert compare(exact.reshape(expected.shape), expected, allowed).ok
            assert not compare(exact.reshape(expected.shape) * 1.3, expected, allowed).ok
