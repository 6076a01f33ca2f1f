"""Threads, forks and signals."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from core_samples import SAMPLES, X, chain, load, run_script
from oracle import assert_identical, invoke

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_four_threads_give_the_serial_results(resolver):
    content = SAMPLES["convolution"]()

    def work(seed):
        interpreter, rng = load(content, resolver=resolver), np.random.default_rng(seed)
        return [invoke(interpreter, rng.integers(-128, 128, (1, 6, 6, 2), np.int8)) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert_identical(list(pool.map(work, range(4))), [work(seed) for seed in range(4)])


def test_a_busy_interpreter_refuses_a_second_thread():
    inside, leave = threading.Event(), threading.Event()

    def waiting(registry):
        @registry.op("Wait")
        def wait(node, x):
            inside.set()
            assert leave.wait(60)
            return x

    interpreter = load(chain("Wait"), registerers=[waiting])
    leave.set(), invoke(interpreter, X), interpreter.tensor(0)(), leave.clear(), inside.clear()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(interpreter.invoke)
        assert inside.wait(60)
        try:
            for call in (
                interpreter.invoke,
                interpreter.allocate_tensors,
                interpreter.close,
                interpreter.reset_all_variables,
                interpreter.tensor(0),
                lambda: interpreter.set_tensor(0, -X),
                lambda: interpreter.get_tensor(1),
                lambda: interpreter.resize_tensor_input(0, [2, 4]),
            ):
                with pytest.raises(RuntimeError, match=r"busy.*each thread"):
                    call()
        finally:
            leave.set()
        running.result()
    assert_identical(interpreter.get_tensor(1), X)
    assert_identical(invoke(interpreter, -X), [-X])


@needs_fork
def test_a_forked_child_works_and_leaves_the_parents_handles():
    script = """
    import os, signal
    class Loud(list):
        def append(self, word):
            print(word, flush=True)
    builder, delegate = GraphBuilder(), Evaluating("NEG")
    delegate.log = Loud()
    x, weights = builder.input((1, 64, 64, 32)), np.ones((32, 3, 3, 32), np.float32)
    y = builder.op("NEG", builder.op("CONV_2D", x, weights, np.zeros(32, np.float32)))
    interpreter = load(builder.to_bytes(y), delegate, resolver="AUTO", num_threads=2)
    def run(value):
        interpreter.set_tensor(0, np.full(x.shape, value, np.float32))
        interpreter.invoke()
        print(round(-interpreter.get_tensor(y.index)[0, 9, 9, 0]), flush=True)
    interpreter.allocate_tensors()
    run(1)
    if not os.fork():
        signal.alarm(60)
        run(2)
        sys.exit()
    assert os.wait()[1] == 0
    run(3)
    """
    assert run_script(script) == ["compile", "288", "576", "864", "free", "close"]


@needs_fork
def test_a_fork_and_an_exit_while_another_thread_invokes():
    script = """
    import os, threading
    inside = threading.Event()
    def waiting(registry):
        registry.op("Wait")(lambda node, x: inside.set() or threading.Event().wait())
    interpreter = load(chain("Wait"), registerers=[waiting])
    interpreter.allocate_tensors()
    threading.Thread(target=interpreter.invoke, daemon=True).start()
    inside.wait()
    if not os.fork():
        try:
            interpreter.invoke()
        except RuntimeError as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0
    """
    assert "forked." in run_script(script)


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_ctrl_c_stops_an_endless_loop(resolver):
    script = f"""
    import os, signal, threading
    interpreter = load(loop(step=0), resolver={resolver!r})
    interpreter.allocate_tensors()
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        interpreter.invoke()
    except KeyboardInterrupt:
        interpreter.set_tensor(0, np.int32(5))
        interpreter.invoke()
        print(interpreter.get_tensor(2))
    """
    assert run_script(script) == ["5"]
