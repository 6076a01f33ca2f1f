"""Runs a claimed case, and holds what comes out to the reference."""

import ctypes
import zlib
from dataclasses import replace

import numpy as np

from delegant import Interpreter, PluginError
from delegant_conformance.case import Arrays, Case
from delegant_conformance.comparison import compare
from delegant_conformance.nodewise import feed, node_differences, read, results
from delegant_conformance.trial import Fault, NotApplicable, Trial

_CANARY = bytes(range(0xA0, 0xE0))  # As long as the gap that follows each tensor.


def claimed_ops(trial: Trial, case: Case) -> list[str]:
    """The ops of the nodes that the plugin takes."""
    try:
        interpreter = trial.open(case, trial.subject.surveyors, model=case.source)
    except (ValueError, RuntimeError) as error:
        if case.expected is None:
            trial.on_reference(case)
        raise Fault(str(error), "claims") from error
    rows = (row for graph in interpreter.model.subgraphs for row in interpreter.placement(graph.index))
    ops = [row.op for row in rows if row.owner == trial.subject.name]
    trial.close(interpreter)
    return ops


def examine(trial: Trial, case: Case) -> None:
    if case.expected is None:
        expected = trial.on_reference(case)
    else:
        case, expected = _with_known_outputs(trial, case, case.expected)
    actual = _run_watched(trial, case)
    slack: list[list[float]] = [[] for _ in expected]
    if case.is_network:
        # Each node is within its allowance, so the run that showed that is the standard for the whole.
        kept = _run_node_by_node(trial, case)
        slack = [
            [2 * compare(*pair).error for pair in zip(*both, strict=True)]
            for both in zip(kept, expected, strict=True)
        ]
        expected = kept
    for number, inputs in enumerate(case.rounds):
        if problem := trial.mismatch(case, inputs, actual[number], expected[number], slack[number]):
            if case.is_network:
                raise Fault(f"It differs from a run that keeps every tensor, in {problem}", "mixed")
            if number and _is_right_alone(trial, case, inputs):
                raise Fault(
                    f"Invoke {number + 1} is wrong, though right as a first invoke; {problem}", "fresh"
                )
            raise Fault(f"Invoke {number + 1} is wrong in {problem}", "numbers")


def _with_known_outputs(trial: Trial, case: Case, given: Arrays) -> tuple[Case, list[list[np.ndarray]]]:
    """An example has outputs for its first round. For the others, a new interpreter's stand in."""
    rounds, expected = [case.rounds[0]], [list(given)]
    for inputs in case.rounds[1:]:
        try:
            expected += trial.alone(case, [inputs])
        except PluginError:
            continue  # The op may well refuse inputs that its author did not choose.
        rounds.append(inputs)
    return replace(case, rounds=rounds), expected


def _is_right_alone(trial: Trial, case: Case, inputs: Arrays) -> bool:
    if case.expected is not None:
        return True
    (expected,) = trial.on_reference(replace(case, rounds=[inputs]))
    return not trial.mismatch(case, inputs, trial.alone(case, [inputs])[0], expected)


def _run_watched(trial: Trial, case: Case) -> list[list[np.ndarray]]:
    checksum, interpreter, outputs = _checksums(case), trial.open(case), []
    for inputs in case.rounds:
        trial.enter("compile")
        feed(interpreter, inputs)
        if case.expected is not None:
            interpreter.reset_all_variables()
        canaries = _plant_canaries(interpreter) if len(case.graph.nodes) == 1 else []
        trial.enter("invoke")
        try:
            interpreter.invoke()
        except PluginError as error:
            symptoms = {"it returned": "shapes", "read-only": "inputs"}
            check = next((check for words, check in symptoms.items() if words in str(error)), None)
            raise Fault(str(error), check) from error
        if any(ctypes.string_at(address, len(_CANARY)) != _CANARY for address in canaries):
            raise Fault("It wrote past the end of an output.", "bounds")
        for place, (tensor, given) in enumerate(zip(case.graph.inputs, inputs, strict=True)):
            if not (difference := compare(read(interpreter, tensor.index), given)).ok:
                raise Fault(f"It changed input {place}: {difference.detail}", "inputs")
        outputs.append(results(interpreter))
    trial.close(interpreter)
    if _checksums(case) != checksum:
        raise Fault("It changed one of the model's constants.", "inputs")
    return outputs


def _checksums(case: Case) -> list[int]:
    constants = (t.data for graph in case.model.subgraphs for t in graph.tensors if t.data is not None)
    return [zlib.crc32(data.tobytes()) for data in constants]


def _plant_canaries(interpreter: Interpreter) -> list[int]:
    """Fills the gap after each output that lies in the arena, and gives the gaps' addresses."""
    addresses = []
    for tensor in interpreter.graph().outputs:
        in_arena = tensor.data is None and not (tensor.is_dynamic or tensor.dtype.hasobject)
        if in_arena and tensor.rank and tensor.size and tensor.type != "FLOAT8_E5M2":
            addresses.append(interpreter.tensor(tensor.index)().ctypes.data + tensor.nbytes)
            ctypes.memmove(addresses[-1], _CANARY, len(_CANARY))
    return addresses


def _run_node_by_node(trial: Trial, case: Case) -> list[list[np.ndarray]]:
    has_state = any(t.is_variable or t.type == "RESOURCE" for g in case.model.subgraphs for t in g.tensors)
    subject, tolerance = trial.subject, trial.settings.tolerance
    interpreter, outputs = trial.open(case, experimental_preserve_all_tensors=True), []
    for number, inputs in enumerate(case.rounds):
        outputs.append(trial.invoke(interpreter, inputs))
        if number and has_state:
            continue
        trial.enter("reference")
        try:
            found = list(
                node_differences(
                    case.model, interpreter, [subject.name], inputs, subject.reference, tolerance
                )
            )
        except PluginError as error:
            raise NotApplicable from error
        for node, _, difference in found:
            if not difference.ok:
                raise Fault(f"Invoke {number + 1} is wrong at {node}: {difference.detail}", "numbers")
    trial.close(interpreter)
    return outputs
