"""Random graphs: right node by node, and the same when fused, on any number of threads."""

import pytest

from delegant_conformance.generated import forms
from jit.graphs import case_of, names
from jit.harness import assert_same, assert_same_on_threads, checked, compiled, cramped, outputs


@pytest.mark.parametrize("name", [*names("tangle", 12), *names("NETWORK", 4, forms("NETWORK"))])
def test_fusion(name):
    checked(case_of(name))


@pytest.mark.parametrize("name", names("loop", 15))
def test_loops_branches_and_variables(name):
    checked(case_of(name))


@pytest.mark.parametrize("name", names("stack", 2))
def test_wide_layers_on_threads(name):
    case = case_of(name)
    assert_same_on_threads(case, 2 + int(name[-1]), checked(case))


@pytest.mark.parametrize(
    "name", [*names("tangle", 4), *names("NETWORK", 4, forms("NETWORK")), *names("loop", 3)]
)
def test_small_graphs_in_bands_and_on_threads(name):
    case = case_of(name)
    expected = outputs(case)
    with cramped():
        assert_same(case, outputs(case), expected)
        assert_same_on_threads(case, 2 + int(name[-1]), expected)


@pytest.mark.parametrize("name", [*names("tangle", 1), *names("stack", 1), *names("loop", 1)])
def test_these_graphs_are_compiled(name):
    owners = {row.owner for row in compiled(case_of(name).content).placement() if row.op != "CALL_ONCE"}
    assert owners - {"folded"} == {"jit"}
