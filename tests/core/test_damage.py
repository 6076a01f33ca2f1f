import re

import pytest

from core_samples import SAMPLES, with_custom_options
from delegant import GraphBuilder, read_model
from delegant.model.flexbuffer import decode_options
from fuzzing import damaged, exercise, misshapen


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_model_runs_or_is_refused_cleanly(name):
    content = SAMPLES[name]()
    assert exercise(content) is None
    refusals = [exercise(damaged(content, seed)) for seed in range(300)]
    refusals += [exercise(misshapen(content, seed)) for seed in range(100)]
    assert not [error for error in refusals if re.search(r"(Index|Key|Type|Attribute)Error", str(error))]
    assert 0 < refusals.count(None) < 400


def test_damaged_options_are_a_map_or_nothing():
    raw = read_model(with_custom_options()).subgraphs[0].nodes[0].raw_options
    assert all(isinstance(decode_options(damaged(raw, seed)), dict) for seed in range(500))


@pytest.mark.parametrize("op", ["PACK", "CONCATENATION", "WHERE"])
def test_a_node_without_outputs_is_named(op):
    builder = GraphBuilder()
    builder.node(op, [x := builder.input((2,))], [])
    assert f"node 0 ({op}): it has no output" in str(exercise(builder.to_bytes(x)))
