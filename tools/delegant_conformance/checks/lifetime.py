"""Closing in every order and after failures, and the counts that result."""

import gc
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from delegant import (
    ACCEPT,
    Decline,
    Delegate,
    Node,
    Partition,
    PluginError,
    Tensor,
    Verdict,
    counters,
)
from delegant_conformance.case import Case
from delegant_conformance.nodewise import invoke
from delegant_conformance.trial import Fault, Trial

SABOTEUR = "saboteur"
_INJECTED = "a failure injected in"
_PHASES = ("claim", "compile", "bind", "invoke", "close")


@dataclass
class _Sabotage:
    phase: str

    def reach(self, phase: str) -> Self:
        if phase == self.phase:
            raise RuntimeError(f"{_INJECTED} {phase}")
        return self

    def bind(self, inputs: object, outputs: object) -> Self:
        return self.reach("bind")

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        self.reach("invoke")
        return np.zeros((), np.float32)

    def close(self) -> None:
        self.reach("close")


class _Saboteur(Delegate):
    """Takes a node of its own, downstream of the plugin's, and fails in one phase."""

    name = SABOTEUR
    dynamic_shapes = True

    def claim(self, node: Node) -> Verdict:
        _Sabotage(self.options["phase"]).reach("claim")
        return ACCEPT if node.op == SABOTEUR else Decline("not its own")

    def compile(self, partition: Partition) -> _Sabotage:
        return _Sabotage(self.options["phase"]).reach("compile")


def _sabotaged(case: Case) -> Case:
    graph = case.graph
    output = Tensor(len(graph.tensors), SABOTEUR, (), "FLOAT32")
    node = Node(len(graph.nodes), SABOTEUR, graph.outputs[:1], (output,), is_custom=True)
    graph = replace(
        graph, tensors=(*graph.tensors, output), nodes=(*graph.nodes, node), outputs=(*graph.outputs, output)
    )
    return replace(case, source=replace(case.model, subgraphs=(graph, *case.model.subgraphs[1:])))


def teardown(trial: Trial, case: Case) -> None:
    inputs, sabotaged = case.rounds[0], _sabotaged(case)
    (alone,) = trial.alone(case, [inputs])
    for place, when in enumerate(("first", "between its two interpreters", "last")):
        delegates = trial.subject.delegates()
        interpreters = [trial.open(case, delegates) for _ in range(2)]
        for step in range(3):
            trial.enter(f"close, with the delegate closed {when}")
            for delegate in delegates if step == place else ():
                delegate.close()
            if interpreters:
                actual = trial.invoke(interpreters[-1], inputs)
                trial.require_same(case, inputs, actual, alone, f"With the delegate closed {when}")
                trial.close(interpreters.pop())
    delegates = trial.subject.delegates()
    for phase in _PHASES:
        trial.enter(f"close, after another delegate failed to {phase}")
        try:
            with trial.subject.open(sabotaged, [*delegates, _Saboteur({"phase": phase})]) as interpreter:
                invoke(interpreter, inputs)
        except PluginError as error:
            if _INJECTED not in str(error):
                raise
    interpreter = trial.open(case, delegates)
    trial.require_same(case, inputs, trial.invoke(interpreter, inputs), alone, "After others have failed")
    trial.close(interpreter)


def balance(trial: Trial, case: Case) -> None:
    gc.collect()
    gc.disable()
    try:
        before = _living()
        interpreter = trial.open(case)
        trial.invoke(interpreter, case.rounds[0])
        trial.enter("del")
        del interpreter
        after = _living()
    finally:
        gc.enable()
    if left := [what for what, count in after.items() if count > before.get(what, 0)]:
        raise Fault(
            f"After `del interpreter`, these live on: {', '.join(left)}. Something still refers to them: "
            "a global, a thread or a reference cycle, such as a bound method kept in an attribute."
        )


def _living() -> dict[str, int]:
    living = {}
    for name, counts in counters().items():
        living[repr(name)] = counts.created - counts.destroyed
        living[f"a kernel of {name!r}"] = counts.kernels_created - counts.kernels_destroyed
    return living
