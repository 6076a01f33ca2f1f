"""Models that hold together as files, and ask for something wrong or too large."""

import numpy as np
import pytest

from core_samples import X, chain, load, owners
from delegant import GraphBuilder, Model, write_model
from delegant.runtime import arena
from oracle import invoke


@pytest.mark.parametrize(
    ("shape", "dtype", "text"),
    [
        ((1,) * 33, "FLOAT32", "rank 33 is past the limit of 32"),
        ((2**31 - 1,) * 3, "FLOAT32", "past the limit of 16 GiB"),
        ((0, 2**31 - 1, 2**31 - 1), "FLOAT32", "past the limit of 16 GiB"),
        ((2**28,), "STRING", "strings"),
    ],
)
def test_too_large_an_input(shape, dtype, text):
    builder = GraphBuilder()
    with pytest.raises(ValueError, match=text):
        load(builder.to_bytes(builder.input(shape, dtype))).allocate_tensors()
    builder = GraphBuilder()
    with pytest.raises(RuntimeError, match=text):
        load(builder.to_bytes(builder.input((1,), dtype))).resize_tensor_input(0, shape)


def test_too_large_a_result():
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("TILE", builder.input((4, 4)), [2**20, 2**20]))
    with pytest.raises(RuntimeError, match=r"node 0 \(TILE\).*past the limit"):
        load(content).allocate_tensors()


def test_too_large_an_arena():
    content = chain(*["NEG"] * 20, shape=(2**30,))
    with pytest.raises(ValueError, match="past the limit of 64 GiB"):
        load(content, experimental_preserve_all_tensors=True).allocate_tensors()


def test_a_machine_without_the_memory(monkeypatch):
    def refuse(shape, dtype):
        raise MemoryError

    interpreter = load(chain("NEG"))
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="not enough memory"):
        patch.setattr(arena, "aligned_zeros", refuse)
        interpreter.allocate_tensors()
    assert invoke(interpreter, X)[0].tolist() == (-X).tolist()


def test_folding_does_not_inflate_a_small_file():
    builder = GraphBuilder()
    tensor = builder.constant(np.zeros(1000, np.float32))
    for _ in range(5):
        tensor = builder.op("TILE", tensor, [16])
    assert owners(load(builder.to_bytes(tensor))) == ["folded"] * 3 + ["builtin"] * 2


def calling(*targets):
    """Subgraph i passes its input to subgraph targets[i], and one more subgraph negates it."""
    graphs = []
    for index, target in enumerate([*targets, None]):
        x = (builder := GraphBuilder(index)).input((1, 4))
        options = {} if target is None else {"decomposition_subgraph_index": target}
        graphs.append(builder.graph(builder.op("STABLEHLO_COMPOSITE" if options else "NEG", x, **options)))
    return write_model(Model(tuple(graphs)))


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_the_deepest_nesting_runs(resolver):
    assert invoke(load(calling(*range(1, 33)), resolver=resolver), X)[0].tolist() == (-X).tolist()


@pytest.mark.parametrize(
    ("targets", "text"),
    [
        ([0], "calls itself"),
        ([1, 2, 1], "calls itself"),
        ([7], "lacks subgraph 7"),
        ([-1], "lacks subgraph -1"),
        (range(1, 34), "past the limit of 32"),
        (range(1, 1200), "past the limit of 32"),
        ([40, *range(39)], "past the limit of 32"),
    ],
)
def test_bad_nesting(targets, text):
    with pytest.raises(ValueError, match=text):
        load(calling(*targets))


@pytest.mark.parametrize(
    ("wiring", "text"),
    [
        ([(1, 2)], "lacks data"),
        ([(0, 1), (0, 1)], "already has a value"),
        ([(0, 0)], "already has"),
        ([(2, 1), (1, 2)], "lacks data"),
    ],
)
def test_bad_wiring(wiring, text):
    builder = GraphBuilder()
    tensors = builder.input((1,)), builder.tensor((1,)), builder.tensor((1,))
    for source, target in wiring:
        builder.node("NEG", [tensors[source]], [tensors[target]])
    with pytest.raises(RuntimeError, match=text):
        load(builder.to_bytes(tensors[1]), resolver="AUTO").allocate_tensors()


def test_a_long_chain_needs_no_deep_stack():
    assert invoke(load(chain(*["NEG"] * 2001)), X)[0].tolist() == (-X).tolist()
