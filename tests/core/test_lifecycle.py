"""Who is freed when, and that a failing plugin changes nothing about it."""

import contextlib
import gc
import itertools
import tracemalloc
import warnings
import weakref

import pytest

from core_samples import SAMPLES, Evaluating, X, chain, is_balanced, load, loop, run_script
from delegant import PluginError, counters, hookimpl, observing
from oracle import assert_identical, invoke


@pytest.fixture(autouse=True)
def no_collector():
    gc.collect()
    gc.freeze()  # Later collections then skip pytest's own objects.
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def end(held, name, way):
    if way == "close":
        held[name].close()
    elif way == "del":
        del held[name]
    else:
        held[name].itself = held[name]
        del held[name]
        gc.collect()


def test_two_interpreters_and_their_delegate_go_in_every_order():
    for order in itertools.permutations(["first", "second", "delegate"]):
        for ways in itertools.product(["close", "del", "collect"], repeat=3):
            held = {"delegate": Evaluating("NEG")}
            log, name = held["delegate"].log, held["delegate"].name
            for user in ("first", "second"):
                held[user] = load(chain("NEG"), held["delegate"])
                invoke(held[user], X)
            for who, way in zip(order, ways, strict=True):
                assert "close" not in log
                end(held, who, way)
            gc.collect() if "collect" in ways else None
            assert log == ["compile", "compile", "free", "free", "close"], (order, ways)
            assert counters()[name] == (1, 1, 2, 2)


def test_a_cycle_through_the_delegate_is_collected():
    delegate = Evaluating("NEG")
    log, delegate.interpreter = delegate.log, load(chain("NEG"), delegate)
    invoke(delegate.interpreter, X)
    del delegate
    gc.collect()
    assert log == ["compile", "free", "close"]


def test_exit_frees_kernels_and_then_their_delegate():
    script = """
    class Loud(list):
        append = staticmethod(print)
    delegate = Evaluating("NEG")
    delegate.log = Loud()
    interpreters = [load(chain("NEG"), delegate) for _ in range(2)]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    interpreter.itself = interpreter
    """
    assert run_script(script) == ["compile", "compile", "free", "free", "close"]


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
@pytest.mark.parametrize("name", ["loop", "recurrent", "two_signatures"])
def test_del_frees_the_interpreter_and_its_model_at_once(name, resolver):
    # The trailing bytes make it a model that no other test shares.
    before, interpreter = (
        counters()["interpreter"],
        load(SAMPLES[name]() + resolver.encode(), resolver=resolver),
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    model, plan = weakref.ref(interpreter.model), weakref.ref(interpreter._main.plan)
    del interpreter
    assert counters()["interpreter"][:2] == (before.created + 1, before.destroyed + 1)
    assert plan() is None
    assert model() is None


def test_a_closed_delegate_is_refused():
    (delegate := Evaluating("NEG")).close()
    delegate.close()
    with pytest.raises(ValueError, match="is closed"):
        load(chain("NEG"), delegate)
    assert delegate.log == ["close"]


def test_an_observer_sees_each_event_in_order():
    events = []

    class Observer:
        @hookimpl
        def delegant_event(self, event):
            events.append(event.change if event.name != "interpreter" else f"interpreter {event.change}")

    with observing(Observer()):
        invoke(load(chain("NEG"), Evaluating("NEG")), X)
    assert events[:4] == ["created", "interpreter created", "kernels_created", "kernels_destroyed"]
    assert sorted(events[4:]) == ["destroyed", "interpreter destroyed"]


def faulty(base, phase, error):
    def fail(*_):
        raise error("injected")

    return type("Faulty", (base,), {phase: fail})


def survive(make):
    """Goes through an interpreter's life, and gives the text of the error that ended it."""
    try:
        with make() as interpreter:
            invoke(interpreter, X)
            interpreter.reset_all_variables()
    except (PluginError, KeyboardInterrupt) as error:
        return str(error)
    return ""


@pytest.mark.parametrize("error", [OSError, MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize(
    "phase", ["select", "claim", "compile", "Kernel.bind", "Kernel.__call__", "Kernel.reset"]
)
def test_a_delegate_that_raises(phase, error):
    owner, _, method = phase.rpartition(".")
    delegate = Evaluating("NEG") if owner else faulty(Evaluating, method, error)("NEG")
    if owner:
        delegate.Kernel = faulty(Evaluating.Kernel, method, error)
    before, sound = counters()["interpreter"], Evaluating("ABS")
    text = survive(lambda: load(chain("ABS", "NEG"), sound, delegate, strict_delegates=True))
    assert "injected" in text and (delegate.name in text or error is KeyboardInterrupt)
    delegate.close(), sound.close()
    assert is_balanced(delegate.name) and is_balanced(sound.name)
    assert counters()["interpreter"].destroyed == before.destroyed + 1


@pytest.mark.parametrize("phase", ["__init__", "shapes", "prepare", "__call__", "reset"])
def test_an_operator_that_raises(phase):
    class Identity:
        def __init__(self, node):
            pass

        def __call__(self, node, x):
            return x

    def faulty_ops(registry):
        registry.op("Same")(faulty(Identity, phase, KeyError))

    text = survive(lambda: load(chain("Same"), registerers=[faulty_ops]))
    assert "'faulty_ops' failed to" in text and "injected" in text
    assert is_balanced("faulty_ops")


def test_a_registerer_that_raises():
    before = counters()["interpreter"]
    assert "ZeroDivisionError" in survive(lambda: load(chain("NEG"), registerers=[lambda registry: 1 / 0]))
    assert counters()["interpreter"] == before


@pytest.mark.parametrize("action", ["always", "error"])
def test_failures_to_close_are_warnings_and_the_rest_is_freed(action, recwarn):
    delegate = faulty(Evaluating, "close", OSError)("NEG")
    name, delegate.Kernel = delegate.name, faulty(Evaluating.Kernel, "close", OSError)
    interpreter = load(chain("NEG", "ABS", "NEG"), delegate)
    assert_identical(invoke(interpreter, X), [-abs(X)])
    warnings.simplefilter(action)
    del delegate, interpreter
    assert counters()[name] == (1, 1, 2, 2)
    assert sum("injected" in str(warning.message) for warning in recwarn) == 3


@contextlib.contextmanager
def growth_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[0] < limit
    finally:
        tracemalloc.stop()


def test_many_invokes_leave_memory_level():
    invoke(interpreter := load(chain("NEG"), resolver="AUTO"), X)
    view = interpreter.tensor(1)
    with growth_below(20_000):
        for _ in range(100_000):
            interpreter.set_tensor(0, X)
            interpreter.invoke()
            interpreter.get_tensor(1), view()


def test_many_interpreters_leave_memory_level():
    def live(step):
        invoke(load(loop(step=step), Evaluating("NEG")), X.astype("int32")[0, 0], X)

    live(1)
    with growth_below(150_000):  # Each delegate's name stays in the counters.
        for step in range(1, 101):
            live(step)
        gc.collect()
