"""What a check works with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from delegant import Delegate, Interpreter
from delegant_conformance.case import Arrays, Case
from delegant_conformance.comparison import allowance, compare, peak, with_bodies
from delegant_conformance.nodewise import feed, invoke, results
from delegant_conformance.settings import Settings
from delegant_conformance.subject import Subject


class Fault(Exception):
    """The plugin broke its contract. Without a `check`, it is the one under way that fails."""

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message)
        self.check = check


class NotApplicable(Exception):
    """The check can learn nothing from this case."""


class Trial:
    def __init__(self, settings: Settings, subject: Subject, announce: Callable[[str], None]) -> None:
        self.settings, self.subject = settings, subject
        self.enter = announce  # Names the phase, in case it never ends, and gives it the full timeout.

    def invoke(self, interpreter: Interpreter, inputs: Arrays) -> list[np.ndarray]:
        self.enter("compile")
        feed(interpreter, inputs)
        self.enter("invoke")
        interpreter.invoke()
        return results(interpreter)

    def close(self, interpreter: Interpreter) -> None:
        self.enter("close")
        interpreter.close()

    def open(self, case: Case, delegates: Sequence[Delegate] | None = None, **settings: Any) -> Interpreter:
        self.enter("claim")
        return self.subject.open(case, delegates, **settings)

    def alone(self, case: Case, rounds: Sequence[Arrays]) -> list[list[np.ndarray]]:
        """What the plugin gives for these rounds with nothing else going on."""
        interpreter = self.open(case)
        outputs = [self.invoke(interpreter, inputs) for inputs in rounds]
        self.close(interpreter)
        return outputs

    def on_reference(self, case: Case) -> list[list[np.ndarray]]:
        self.enter("reference")
        try:
            with self.subject.reference(case.content) as reference:
                return [invoke(reference, inputs) for inputs in case.rounds]
        except (ValueError, RuntimeError) as error:
            raise NotApplicable from error

    def mismatch(
        self, case: Case, inputs: Arrays, actual: Arrays, expected: Arrays, slack: Sequence[float] = ()
    ) -> str:
        """Describes the first output that is too far from what is expected. Empty if none is."""
        for place, tensor in enumerate(case.graph.outputs):
            nodes = with_bodies(case.model, case.graph.nodes)
            allowed = allowance(tensor, expected[place], nodes, peak(*inputs), self.settings.tolerance)
            difference = compare(actual[place], expected[place], allowed + (slack[place] if slack else 0))
            if not difference.ok:
                return f"output {place}: {difference.detail}"
        return ""

    def require_same(self, case: Case, inputs: Arrays, actual: Arrays, alone: Arrays, when: str) -> None:
        if problem := self.mismatch(case, inputs, actual, alone):
            raise Fault(f"{when}, its results are not those that it gives alone: {problem}")
