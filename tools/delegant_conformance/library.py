"""Every case of a run, by name: generated ones, the author's examples, and the author's models."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from delegant import read_model
from delegant_conformance.case import Case
from delegant_conformance.generated import case_names, generate, seeded
from delegant_conformance.nodewise import invoke
from delegant_conformance.settings import Settings
from delegant_conformance.subject import Misuse, Subject
from delegant_conformance.values import random_inputs

MODEL, EXAMPLE = "model", "example"


class Library:
    def __init__(self, settings: Settings, subject: Subject) -> None:
        self._settings, self._subject = settings, subject
        self._examples, numbers = {}, Counter[str]()
        for example in subject.examples():
            self._examples[f"{example.op}/{EXAMPLE}/{numbers[example.op]}"] = example
            numbers[example.op] += 1
        self._models = {}
        for path in map(Path, settings.models):
            self._models[f"{path.stem}/{MODEL}/{numbers[path.stem]}"] = path
            numbers[path.stem] += 1

    def names(self) -> list[str]:
        """A registerer is offered the generated cases of those builtins alone that it replaces."""
        generated = list(case_names(self._settings.cases))
        if self._subject.kind == "ops":
            registered = set(self._subject.registered_ops())
            generated = [name for name in generated if name.partition("/")[0] in registered]
        names = list(filter(self._settings.selects, [*self._examples, *generated, *self._models]))
        if self._settings.only and not names:
            raise Misuse(f"No case matches {', '.join(self._settings.only)}. One is called CONV_2D/int8/0.")
        for name in self._models.keys() & names:
            self._try_on_reference(name)
        return names

    def ops_without_cases(self, names: list[str]) -> list[str]:
        if self._subject.kind != "ops" or self._settings.only:
            return []
        cases = [self.case(name) for name in names if name in self._models]
        covered = {name.rsplit("/", 2)[0] for name in names} | {n.op for c in cases for n in c.graph.nodes}
        return sorted(set(self._subject.registered_ops()) - covered)

    def _try_on_reference(self, name: str) -> None:
        try:
            case = self.case(name)
            with self._subject.reference(case.content) as reference:
                for inputs in case.rounds:
                    invoke(reference, inputs)
        except (ValueError, RuntimeError, OSError) as error:
            raise Misuse(f"The reference cannot run {self._models[name]}: {error}") from error

    def case(self, name: str) -> Case:
        if name in self._examples:
            return self._examples[name].to_case(name)
        if name not in self._models:
            return generate(name, self._settings.seed)
        path, rng = self._models[name], seeded(self._settings.seed, name)
        content = path.read_bytes()
        if os.path.exists(given := path.with_suffix(".npz")):
            with np.load(given) as stored:
                inputs = [_as_fed(stored[key]) for key in stored.files]
            rounds = [inputs, [np.roll(array, 1) if array.ndim else array for array in inputs]]
        else:
            rounds = [random_inputs(read_model(content).subgraphs[0], rng) for _ in range(2)]
        return Case(name, content, rounds, is_network=True)


def _as_fed(array: np.ndarray) -> np.ndarray:
    return array.astype(object) if array.dtype.kind in "SU" else array
