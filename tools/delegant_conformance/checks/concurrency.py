"""Several interpreters at once: in turns, in threads, and across a fork."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from delegant import Interpreter
from delegant_conformance.case import Arrays, Case
from delegant_conformance.checks.graphs import among_others
from delegant_conformance.generated import generate
from delegant_conformance.nodewise import invoke
from delegant_conformance.trial import Fault, NotApplicable, Trial

_THREADS, _REPEATS = 4, 8


def _companion(trial: Trial, case: Case) -> Case:
    """Another model that the plugin is likely to take, and that the reference runs."""
    with suppress(NotApplicable):
        if case.expected is not None:
            return among_others(trial, case)
        if not case.is_network:
            trial.on_reference(other := generate(case.name, trial.settings.seed + 1))
            return other
    return case


def _own_rounds(trial: Trial, case: Case) -> list[Arrays]:
    """The rounds that the plugin is bound to run: for an example, only the one that its author chose."""
    if case.expected is None:
        return list(case.rounds)
    try:
        trial.alone(case, case.rounds)
    except RuntimeError:
        return [case.rounds[0]] * 2
    return list(case.rounds)


def sharing(trial: Trial, case: Case) -> None:
    cases = [case, _companion(trial, case), case]
    rounds = [_own_rounds(trial, each)[:2] for each in cases]
    rounds[2].reverse()
    alone = [trial.alone(*pair) for pair in zip(cases, rounds, strict=True)]
    delegates = trial.subject.delegates()
    interpreters = [trial.open(each, delegates) for each in cases]
    for number, when in enumerate(("Beside other interpreters", "Once another interpreter is closed")):
        trial.enter("compile")
        for interpreter in interpreters:
            interpreter.allocate_tensors()
        for place, interpreter in enumerate(interpreters):
            inputs = rounds[place][number]
            trial.require_same(
                cases[place], inputs, trial.invoke(interpreter, inputs), alone[place][number], when
            )
        trial.close(interpreters.pop())
    trial.close(interpreters.pop())


def threads(trial: Trial, case: Case) -> None:
    """Half of the threads share a delegate. The others make their own, and ask it for two threads."""
    rounds = _own_rounds(trial, case) * (1 if case.is_network else _REPEATS)
    orders = [rounds[start:] + rounds[:start] for start in range(2)]
    alone = [trial.alone(case, order) for order in orders]
    delegates, start = trial.subject.delegates(), threading.Barrier(_THREADS)
    shared = [trial.open(case, delegates) for _ in range(_THREADS // 2)]
    for interpreter in shared:
        interpreter.allocate_tensors()

    def work(place: int) -> list[list[np.ndarray]]:
        start.wait()
        with shared[place] if place < len(shared) else trial.subject.open(case, num_threads=2) as interpreter:
            return [invoke(interpreter, inputs) for inputs in orders[place % 2]]

    trial.enter("invoke")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            outputs = list(pool.map(work, range(_THREADS)))
    finally:
        sys.setswitchinterval(interval)
    for place, actual in enumerate(outputs):
        for inputs, got, wanted in zip(orders[place % 2], actual, alone[place % 2], strict=True):
            trial.require_same(case, inputs, got, wanted, f"In thread {place + 1} of {_THREADS}")


def fork(trial: Trial, case: Case) -> None:
    if not hasattr(os, "fork"):
        raise NotApplicable
    first, second = _own_rounds(trial, case)[:2]
    expected = trial.alone(case, [first, second])[1]
    interpreter = trial.open(case, num_threads=2)
    trial.invoke(interpreter, first)
    trial.enter("invoke in a forked child")
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.setitimer(signal.ITIMER_REAL, trial.settings.timeout / 2)
            os.write(writing, _in_child(trial, case, interpreter, second, expected).encode()[:2000])
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, errors="replace") as pipe:
        problem = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        problem = "it hung" if status == -signal.SIGALRM else f"it ended with status {status}"
    if problem:
        raise Fault(
            f"In a forked child, {problem}. It must work there, or raise an error that mentions fork."
        )
    trial.require_same(
        case, second, trial.invoke(interpreter, second), expected, "After a forked child has run"
    )
    trial.close(interpreter)


def _in_child(trial: Trial, case: Case, interpreter: Interpreter, inputs: Arrays, expected: Arrays) -> str:
    try:
        with interpreter:
            return trial.mismatch(case, inputs, invoke(interpreter, inputs), expected)
    except Exception as error:
        return "" if "fork" in str(error.__cause__ or error).lower() else str(error)
