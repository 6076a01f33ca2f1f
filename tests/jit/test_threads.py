"""Workers, the GIL, forks and signals."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from delegant_jit.execute import frame
from jit.harness import compiled, run_once, with_cores
from jit.models import IMAGE, convolutions, one_op, run_script

CONTENT = convolutions()
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def four_cores():
    with with_cores(4):
        yield


@pytest.fixture(scope="module")
def expected():
    return run_once(compiled(CONTENT), IMAGE)


@pytest.fixture
def workers():
    earlier = set(threading.enumerate())
    return lambda: [t for t in threading.enumerate() if t.name == "delegant-jit" and t not in earlier]


def assert_right(interpreter, expected, gain=1):
    np.testing.assert_allclose(run_once(interpreter, IMAGE * gain), expected * gain, atol=1e-4 * abs(gain))


@pytest.mark.parametrize(("threads", "count"), [(1, 0), (3, 2), (100, 3)])
def test_workers_persist_and_go_with_their_interpreter(workers, expected, threads, count):
    assert_right(interpreter := compiled(CONTENT, num_threads=threads), expected)
    assert len(first := workers()) == count
    run_once(interpreter, np.concatenate([IMAGE] * 2))
    assert workers() == first
    del interpreter
    assert not workers()


def test_a_small_model_starts_no_worker(workers):
    run_once(interpreter := compiled(one_op("TANH", x := IMAGE[0]), num_threads=4), x[:2])
    assert interpreter.placement()[0].owner == "jit" and not workers()


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs each thread's clock")
def test_an_idle_worker_uses_no_processor_and_wakes_again(workers, expected):
    assert_right(interpreter := compiled(CONTENT, num_threads=2), expected)
    clock = time.pthread_getcpuclockid(workers()[0].ident)

    def time_at_rest():
        for _ in range(300):
            used = time.clock_gettime(clock)
            time.sleep(0.1)
            if time.clock_gettime(clock) == used:
                return used
        pytest.fail("the worker never rests")

    used = time_at_rest()
    for _ in range(100):
        assert_right(interpreter, expected)
    assert time_at_rest() > used


def test_workers_that_do_not_help_are_left_alone_for_a_while(expected):
    with mock.patch("threading.Thread.start"):
        assert_right(interpreter := compiled(CONTENT, num_threads=2), expected)
    (pool,) = interpreter.host.resources.values()

    def is_resting():
        interpreter.invoke()
        return pool.desks.view(np.int64)[0, frame.REST] > 0

    assert any(is_resting() for _ in range(2000))
    assert_right(interpreter, expected, -1)
    assert not all(is_resting() for _ in range(10_000))


def test_closing_at_any_moment_of_a_workers_life(workers, expected):
    keeper = compiled(CONTENT, num_threads=3)
    keeper.allocate_tensors()
    for step in range(40):
        with compiled(CONTENT, num_threads=3) as interpreter:
            assert_right(interpreter, expected)
            time.sleep(step * 3e-5)
    assert not workers()


def test_threaded_interpreters_on_several_threads(expected):
    def work(gain):
        interpreter = compiled(CONTENT, num_threads=3)
        for step in range(40):
            assert_right(interpreter, expected, gain * (-1) ** step)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 4, 8]))


def test_where_no_thread_can_be_started_the_caller_does_it_all(expected):
    with mock.patch("threading.Thread.start", side_effect=RuntimeError("can't start new thread")):
        assert_right(compiled(CONTENT, num_threads=3), expected)


def test_the_gil_is_released():
    run_once(interpreter := compiled(CONTENT), IMAGE)
    go, ran, interval = threading.Event(), [], sys.getswitchinterval()
    (other := threading.Thread(target=lambda: go.wait() and ran.append(True))).start()
    sys.setswitchinterval(1000)  # So the other thread runs only if this one lets it.
    try:
        go.set()
        assert any(interpreter.invoke() or ran for _ in range(20_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@needs_fork
def test_a_forked_child_starts_workers_of_its_own():
    script = """
    warnings.simplefilter("ignore", DeprecationWarning)
    os.sched_getaffinity = lambda _: range(3)
    interpreter = Interpreter(model_content=convolutions(), num_threads=3)
    expected = run(interpreter)
    for child_invokes in (True, False):
        if not os.fork():
            signal.alarm(60)
            assert not child_invokes or (run(interpreter, -IMAGE) == -expected).all()
            print(threading.active_count(), flush=True)
            del interpreter
            sys.exit(threading.active_count() - 1)
        assert os.wait()[1] == 0
        assert (run(interpreter) == expected).all()
    print(threading.active_count())
    """
    assert run_script(script) == ["3", "1", "3"]


@needs_fork
def test_a_child_can_compile_though_a_thread_was_compiling_at_the_fork():
    script = """
    warnings.simplefilter("ignore", DeprecationWarning)
    def compile_sizes(sizes):
        for size in sizes:
            run(Interpreter(model_content=one_op("GELU", x := IMAGE[0, 0, :size]), strict_delegates=True), x)
    compile_sizes([1])
    (busy := threading.Thread(target=compile_sizes, args=[range(2, 20)])).start()
    for _ in range(4):
        if not os.fork():
            signal.alarm(60)
            compile_sizes([20])
            os._exit(0)
        assert os.wait()[1] == 0
    busy.join()
    """
    assert run_script(script, DELEGANT_CACHE_DIR=os.devnull) == []


def test_exit_while_a_daemon_thread_invokes():
    script = """
    run(interpreter := Interpreter(model_content=convolutions(), num_threads=2))
    def serve():
        try:
            while True:
                interpreter.invoke()
        except RuntimeError:
            pass
    threading.Thread(target=serve, daemon=True).start()
    threading.Event().wait(0.02)
    """
    assert run_script(script) == []


def test_ctrl_c_stops_nested_endless_loops():
    script = """
    def on_signal(*details):
        print(np.float32(1e-30) * np.float32(1e-10) > 0)  # Python's own floats keep their subnormals.
        raise KeyboardInterrupt
    signal.signal(signal.SIGINT, on_signal)
    interpreter = Interpreter(model_content=nested_loops())
    print(run(interpreter, np.int32(7)), interpreter.placement()[0].owner)
    try:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        run(interpreter, np.int32(0))
    except KeyboardInterrupt:
        print(run(interpreter, np.int32(5)))
    """
    assert run_script(script) == ["7 jit", "True", "5"]
