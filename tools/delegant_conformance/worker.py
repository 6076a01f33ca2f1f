"""The process in which the plugin runs. Requests come on standard input, and answers go to its output."""

import faulthandler
import os
import pickle
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from delegant_conformance.checks import FURTHER_CHECKS, graphs, results
from delegant_conformance.checks.lifetime import SABOTEUR
from delegant_conformance.library import Library
from delegant_conformance.messages import Answer, Inventory, Phase, Request
from delegant_conformance.settings import Settings
from delegant_conformance.subject import Misuse, Subject
from delegant_conformance.trial import Fault, NotApplicable, Trial

_HOST_PACKAGES = ("delegant", "delegant_conformance", "__main__")


class Server:
    def __init__(self, settings: Settings, answers: IO[bytes]) -> None:
        self._settings, self._answers = settings, answers

    def send(self, message: Phase | Answer) -> None:
        pickle.dump(message, self._answers)
        self._answers.flush()

    def _enter(self, phase: str) -> None:
        # This timer's thread needs no GIL, so it also ends a hang in native code.
        faulthandler.dump_traceback_later(self._settings.timeout, exit=True)
        self.send(Phase(phase))

    def serve(self, request: Request) -> Answer:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", f"(?!'{SABOTEUR}').* failed to close", RuntimeWarning)
            try:
                answer = Answer(self._carry_out(request))
            except NotApplicable:
                answer = Answer(applies=False)
            except Misuse as error:
                answer = Answer(misuse=str(error))
            except Fault as fault:
                check = fault.check or (request.action if request.action in FURTHER_CHECKS else None)
                answer = Answer(problem=str(fault), check=check, log=_traceback(fault.__cause__))
            except Exception as error:
                text = str(error) if isinstance(error, ValueError | RuntimeError) else repr(error)
                answer = Answer(problem=text or repr(error), log=_traceback(error))
        faulthandler.cancel_dump_traceback_later()
        if caught and not answer.problem:
            return Answer(problem=str(caught[0].message), check="teardown")
        return answer

    def _carry_out(self, request: Request) -> Any:
        if request.action == "load":
            self._enter("load")
            subject = Subject(self._settings)
            self._trial = Trial(self._settings, subject, self._enter)
            self._library = Library(self._settings, subject)
            return None
        trial, library = self._trial, self._library
        if request.action == "list":
            self._enter("load")
            names = library.names()
            return Inventory(trial.subject.name, trial.subject.kind, names, library.ops_without_cases(names))
        case = library.case(request.case)
        if request.folder:
            with suppress(NotApplicable):
                derive = {"mixed": graphs.among_others, "resize": graphs.doubled}.get(request.action)
                case = derive(trial, case) if derive else case
            return _save(case.content, case.rounds, request.folder)
        if request.action in FURTHER_CHECKS:
            return FURTHER_CHECKS[request.action](trial, case)
        if ops := results.claimed_ops(trial, case):
            results.examine(trial, case)
        elif case.expected is not None:
            raise Fault(f"It does not take {case.family}, for which there is an example.", "claims")
        return ops


def _traceback(error: BaseException | None) -> str:
    """The plugin's part of the first of a chain of errors. The host's own frames tell its author nothing."""
    while error and error.__cause__:
        error = error.__cause__
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _HOST_PACKAGES
    ]
    return "".join(traceback.StackSummary.extract(frames[-4:]).format())


def _save(content: bytes, rounds: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(content)
    for number, inputs in enumerate(rounds, 1):
        for place, array in enumerate(inputs):
            stored = array.astype(bytes) if array.dtype.hasobject else array
            np.save(folder / f"invoke{number}-input{place}.npy", stored)


def main() -> None:
    # Whatever the plugin prints or reads must not reach the messages.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):  # A process that the plugin forks would hide this one's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, answers.fileno(), inheritable=False))
    faulthandler.enable()
    sys.path[:] = pickle.load(requests)
    server = Server(pickle.load(requests), answers)
    with suppress(EOFError, KeyboardInterrupt, BrokenPipeError):
        while True:
            server.send(server.serve(pickle.load(requests)))


if __name__ == "__main__":
    main()
