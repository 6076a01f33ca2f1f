"""Properties of the partitioner and the memory plan, over seeded random graphs."""

import itertools
import random

import numpy as np
import pytest

from core_samples import Evaluating, X, load, owners
from delegant import GraphBuilder, Lifetime, plan_memory
from delegant.runtime.partitioner import Claim, partition
from oracle import assert_same, invoke


def random_graph(rng, size, ops=("ADD", "SUB", "MAXIMUM")):
    builder = GraphBuilder()
    tensors = [builder.input((1, 4))]
    for _ in range(size):
        near = tensors[-rng.choice((1, 3, size)) :]
        tensors.append(builder.op(rng.choice(ops), rng.choice(near), rng.choice(tensors)))
    return builder, [tensors[-1], *rng.sample(tensors, 2)]


def check_order(graph, runs, claims, ordered):
    order = [node for run in runs for node in run]
    assert sorted(node.index for node in order) == list(range(len(graph.nodes)))
    position = {node: at for at, node in enumerate(order)}
    for node in order:
        assert all(position[p] < position[node] for t in node.inputs if (p := graph.producer(t)))
    assert [node.index for node in order if node.index in ordered] == sorted(ordered)
    for run in runs:
        assert len(run) == 1 or len({claims[node.index].owner for node in run}) == 1


def test_partitions_respect_data_and_state():
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_graph(rng, size := rng.randint(1, 40))[0].graph()
        claims = {i: Claim((rng.randrange(3),)) for i in range(size) if rng.random() < seed % 4 / 3}
        ordered = {i for i in range(size) if rng.random() < 0.2}
        check_order(graph, partition(graph.nodes, claims, lambda n, o=ordered: n.index in o), claims, ordered)


def test_one_delegate_gets_the_fewest_partitions():
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_graph(rng, size := rng.randint(1, 40))[0].graph()
        claims = {i: Claim((0,)) for i in range(size) if rng.random() < 0.7}
        # No plan beats the number of separate claimed stretches along one path.
        stretches = {}
        for node in graph.nodes:
            mine, before = node.index in claims, [p for t in node.inputs if (p := graph.producer(t))]
            stretches[node] = max([mine, *(stretches[p] + (mine and p.index not in claims) for p in before)])
        runs = partition(graph.nodes, claims, lambda node: False)
        assert sum(run[0].index in claims for run in runs) == max(stretches.values())


def test_groups_stay_together_or_are_refused():
    outcomes = set()
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_graph(rng, 12)[0].graph()
        claims = {
            i: Claim((0,), rng.choice([None] * 6 + ["a", "b"])) for i in range(12) if rng.random() < 0.8
        }
        try:
            runs = partition(graph.nodes, claims, lambda node: False)
        except ValueError as error:
            assert "cannot stay together" in str(error)
            outcomes.add("refused")
            continue
        check_order(graph, runs, claims, set())
        for group in "ab":
            assert sum(any(claims.get(n.index) == Claim((0,), group) for n in run) for run in runs) <= 1
        outcomes.add("kept")
    assert outcomes == {"refused", "kept"}


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "AUTO"])
def test_delegated_graphs_compute_what_undelegated_ones_do(resolver):
    for seed in range(60 if resolver == "BUILTIN_REF" else 3):
        rng = random.Random(seed)
        builder, outputs = random_graph(rng, size := rng.randint(2, 25))
        content = builder.to_bytes(*outputs)
        delegates = (
            Evaluating(1, *rng.sample(range(2, size), size // 3)),
            Evaluating(0, *rng.sample(range(size), size // 2)),
        )
        mixed = load(content, *delegates, resolver=resolver)
        whole = load(content, experimental_preserve_all_tensors=True)
        assert_same(invoke(mixed, X), invoke(whole, X), 0)
        for index in range(size + 1):
            try:
                np.testing.assert_array_equal(mixed.get_tensor(index), whole.get_tensor(index))
            except ValueError as error:
                assert "experimental_preserve_all_tensors" in str(error)


def test_a_diamond_with_an_unclaimed_side_is_split():
    builder = GraphBuilder()
    top = builder.op("NEG", builder.input((1, 4)))
    content = builder.to_bytes(builder.op("ADD", top, builder.op("ABS", top)))
    interpreter = load(content, delegate := Evaluating("NEG", "ADD"))
    np.testing.assert_array_equal(invoke(interpreter, X)[0], abs(X) - X)
    assert [step.owner for step in interpreter.steps()] == owners(interpreter)
    assert owners(interpreter) == [delegate.name, "builtin", delegate.name]


def test_clustering_can_be_turned_off():
    builder = GraphBuilder()
    x = builder.input((1, 4))
    content = builder.to_bytes(*(builder.op(op, x) for op in ("NEG", "ABS", "NEG")))
    for in_order, count in ((False, 2), (True, 3)):
        interpreter = load(content, Evaluating("NEG"), experimental_disable_delegate_clustering=in_order)
        assert len(interpreter.steps()) == count


def test_live_buffers_never_overlap():
    for seed in range(200):
        rng = random.Random(seed)
        lives = [
            Lifetime(rng.choice((0, 1, 64, rng.randrange(5000))), *sorted(rng.choices(range(20), k=2)))
            for _ in range(rng.randrange(40))
        ]
        offsets, size = plan_memory(lives)
        assert all(at % 64 == 0 and at + life.size <= size for at, life in zip(offsets, lives, strict=True))
        for (a, at_a), (b, at_b) in itertools.combinations(zip(lives, offsets, strict=True), 2):
            if a.size and b.size and a.first <= b.last and b.first <= a.last:
                assert at_a + a.size <= at_b or at_b + b.size <= at_a
        peak = max(sum(life.size + 63 for life in lives if life.first <= t <= life.last) for t in range(20))
        assert size <= 2 * peak


def test_a_chain_needs_two_buffers():
    assert plan_memory([Lifetime(640, step, step + 1) for step in range(1000)])[1] == 1280
