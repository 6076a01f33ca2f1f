import pytest

from core_samples import SAMPLES, with_custom_options
from delegant import read_model
from delegant.model.flexbuffer import decode_options
from fuzzing import damaged, exercise, misshapen


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_model_runs_or_is_refused_cleanly(name):
    content = SAMPLES[name]()
    assert exercise(content) is None
    refusals = [exercise(damaged(content, seed)) for seed in range(300)]
    refusals += [exercise(misshapen(content, seed)) for seed in range(100)]
    assert 0 < refusals.count(None) < 400


def test_damaged_options_are_a_map_or_nothing():
    raw = read_model(with_custom_options()).subgraphs[0].nodes[0].raw_options
    assert all(isinstance(decode_options(damaged(raw, seed)), dict) for seed in range(500))
