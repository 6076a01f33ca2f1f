import ctypes
import gc
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import delegant
from delegant import ACCEPT, Decline, Delegate, DelegateWarning, Limits, counters, load_delegate
from native.models import X, chain, loop, network, owners
from oracle import assert_same, invoke, litert, ours, theirs

NAMES = ("created", "prepared", "destroyed", "kernels_created", "kernels_destroyed", "invoked")


@pytest.fixture
def path(examples):
    return str(examples / "c_delegate.so")


def counts(path):
    return np.array([ctypes.CDLL(path).c_delegate_count(name.encode()) for name in NAMES])


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def life(path, load, interpreter_for, content, inputs):
    """The library's own counts after each step of a program, and the program's results."""
    start, history, results = counts(path), [], []

    def note():
        history.append(dict(zip(NAMES, (counts(path) - start).tolist(), strict=True)))

    delegate = load(path)
    note()
    first, second = (interpreter_for(content, experimental_delegates=[delegate]) for _ in range(2))
    note()
    first.allocate_tensors()
    note()
    for value in inputs:
        results += invoke(first, value)
        note()
    del delegate, first
    note()
    results += invoke(second, inputs[0])
    del second
    note()
    return history, results


@pytest.mark.parametrize(
    ("content", "inputs"),
    [(network(), [X, -X, np.tile(X, (4, 1)), X]), (loop(), [abs(X)])],
    ids=["net", "loop"],
)
def test_one_binary_lives_the_same_life_here_and_in_litert(path, content, inputs, no_collector):
    history, results = life(path, load_delegate, ours, content, inputs)
    their_history, their_results = life(path, litert.load_delegate, theirs, content, inputs)
    assert history == their_history
    assert history[-2]["destroyed"] == 0 and history[-1]["destroyed"] == 1 and history[-1]["invoked"] > 0
    assert_same(results, their_results, 1e-6)
    assert_same(results[:1], invoke(ours(content), inputs[0]))


def test_it_shows_in_placement_and_counters(path):
    before = counters()["c_delegate"]
    with ours(network(), experimental_delegates=[load_delegate(path)]) as interpreter:
        assert owners(interpreter) == ["c_delegate"] * 3 + ["builtin", "c_delegate"]
        assert interpreter.placement()[3].declined == {"c_delegate": "the library did not take it"}
    assert np.subtract(counters()["c_delegate"], before).tolist() == [1, 1, 2, 2]


class Adder(Delegate):
    name = "adder"

    def claim(self, node):
        return ACCEPT if node.index == 1 else Decline("only node 1")

    def compile(self, partition):
        return lambda x: x + x


def test_it_mixes_with_python_delegates_and_the_default_one(path):
    delegates = [Adder(), load_delegate(path, {"max_nodes": 2})]
    interpreter = ours(network(), "AUTO", experimental_delegates=delegates)
    assert_same(invoke(interpreter, X), invoke(ours(network()), X))
    assert owners(interpreter)[:3] == ["c_delegate", "adder", "c_delegate"]
    assert "c_delegate" not in owners(interpreter)[3:]


def test_limits_keep_nodes_from_it(path):
    limits = {"c_delegate": Limits(skip_ops=["MUL"], max_partitions=1)}
    interpreter = ours(network(), experimental_delegates=[load_delegate(path)], delegate_limits=limits)
    assert_same(invoke(interpreter, X), invoke(ours(network()), X))
    assert owners(interpreter) == ["c_delegate"] * 2 + ["builtin"] * 3


def test_every_tensor_can_be_preserved(path):
    plain, delegated = (
        ours(network(), experimental_delegates=delegates, experimental_preserve_all_tensors=True)
        for delegates in ([], [load_delegate(path)])
    )
    for interpreter in (plain, delegated):
        invoke(interpreter, X)
    indices = [detail["index"] for detail in plain.get_tensor_details()]
    assert_same([delegated.get_tensor(i) for i in indices], [plain.get_tensor(i) for i in indices])


def test_it_sees_nodes_that_the_host_would_fold(path):
    builder = delegant.GraphBuilder()
    taken = builder.op("ADD", X, X)
    left = builder.op("DEQUANTIZE", X.astype(np.float16), dtype=np.float32)
    product = builder.op("MUL", builder.input((1, 4)), left)
    content = builder.to_bytes(builder.op("SUB", product, taken))
    interpreter = ours(content, experimental_delegates=[load_delegate(path)])
    assert_same(invoke(interpreter, X), [X * X - 2 * X])
    assert owners(interpreter) == ["c_delegate", "folded", "c_delegate", "builtin"]


def test_taking_nothing_is_a_warning(path):
    with pytest.warns(DelegateWarning, match="c_delegate"):
        assert_same(invoke(ours(chain("NEG"), experimental_delegates=[load_delegate(path)]), X), [-X])


def test_the_environment_can_name_it(path, monkeypatch):
    monkeypatch.setenv("DELEGANT_DELEGATES", path)
    assert owners(ours(network(), "AUTO"))[0] == "c_delegate"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("by_closing", [False, True])
def test_it_is_destroyed_last_in_whatever_order_its_users_go(path, order, by_closing, no_collector):
    start = counts(path)
    held = [load_delegate(path)]
    held += [ours(network(), experimental_delegates=held[:1]) for _ in range(2)]
    for position in order:
        assert (counts(path) - start)[NAMES.index("destroyed")] == 0
        if by_closing:
            held[position].close()
        else:
            held[position] = None
    assert (counts(path) - start).tolist() == [1, 2, 1, 4, 4, 0]


def test_threads_share_it(path):
    delegate, content = load_delegate(path), network()
    inputs = [X * scale for scale in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: invoke(ours(content, experimental_delegates=[delegate]), x)[0], inputs)
    assert_same(list(results), [invoke(ours(content), x)[0] for x in inputs])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_told_to_load_it_again(path):
    interpreter = ours(network(), experimental_delegates=[load_delegate(path)])
    expected = invoke(interpreter, X)
    if not (child := os.fork()):
        try:
            with pytest.raises(RuntimeError, match="fork"):
                interpreter.invoke()
            assert_same(invoke(ours(network(), experimental_delegates=[load_delegate(path)]), X), expected)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(invoke(interpreter, X), expected)
