"""Resizing, and graphs in which the plugin's nodes stand among others."""

from dataclasses import replace

import numpy as np

from delegant import GraphBuilder, Node, PluginError, Tensor
from delegant_conformance.case import Case
from delegant_conformance.checks.results import examine
from delegant_conformance.generated import seeded
from delegant_conformance.trial import NotApplicable, Trial

_LEAVE_THEIR_DOMAIN = ("LOG", "POW", "EXP", "RIGHT_SHIFT")


def resize(trial: Trial, case: Case) -> None:
    larger = doubled(trial, case)
    if case.expected is not None:
        try:
            trial.alone(case, larger.rounds[1:2])
        except PluginError as error:
            raise NotApplicable from error
    examine(trial, larger)


def doubled(trial: Trial, case: Case) -> Case:
    """The case with a round in the middle whose batch is twice as large."""
    first, second = case.rounds[:2]
    lead = max(first, key=lambda array: array.ndim, default=np.zeros(()))
    if not lead.ndim:
        raise NotApplicable
    joined = [
        np.concatenate([b, a]) if (a.ndim, a.shape[:1]) == (lead.ndim, lead.shape[:1]) else a
        for a, b in zip(first, second, strict=True)
    ]
    return replace(case, rounds=[first, joined, second])


def mixed(trial: Trial, case: Case) -> None:
    examine(trial, among_others(trial, case))


def among_others(trial: Trial, case: Case) -> Case:
    """A network with some nodes kept from the delegate, or a single node woven into a larger graph."""
    if case.is_network:
        chosen = seeded(trial.settings.seed, case.name).random(len(case.graph.nodes)) < 0.3
        return replace(case, kept_off=np.flatnonzero(chosen).tolist())
    node, *others = case.graph.nodes
    if others or len(case.model.subgraphs) > 1 or not (case.graph.inputs and node.outputs):
        raise NotApplicable
    if case.expected is not None:
        return _woven(case, node, [array.shape for array in case.expected])
    return _woven(case, node, [array.shape for array in trial.on_reference(case)[0]])


def _woven(case: Case, node: Node, shapes: list[tuple[int, ...]]) -> Case:
    """Two copies of the node, one behind and one before a node that the plugin may not have.

    Where the node can read its own output, a third copy reads the first directly and a fourth across the
    foreign node: a diamond, which no single partition can hold.
    """
    builder, kept_off = GraphBuilder(), []

    def copy(tensor: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
        fields = {name: getattr(tensor, name) for name in ("data", "is_variable", "sparsity")}
        return builder.tensor(
            tensor.shape if shape is None else shape, tensor.type, tensor.quantization, **fields
        )

    def apply(inputs: list[Tensor]) -> list[Tensor]:
        fed = dict(zip(case.graph.inputs, inputs, strict=True))
        outputs = [copy(tensor, shape) for tensor, shape in zip(node.outputs, shapes, strict=True)]
        read = [tensor and (fed.get(tensor) or copy(tensor)) for tensor in node.inputs]
        inner = list(map(copy, node.intermediates))
        options = {} if node.is_custom else node.options
        builder.node(
            node.op,
            read,
            outputs,
            options,
            version=node.version,
            raw_options=node.raw_options,
            intermediates=inner,
        )
        return outputs

    def foreign(tensor: Tensor) -> Tensor:
        output = copy(tensor)
        kept_off.append(builder.node("RESHAPE", [tensor, np.array(tensor.shape, np.int32)], [output]).index)
        return output

    left, right = ([builder.input(t.shape, t.type, t.quantization) for t in case.graph.inputs] for _ in "lr")
    first, second = apply(left), apply([foreign(right[0]), *right[1:]])
    outputs = [*first, *second, passed := foreign(first[0])]
    if case.expected is not None:
        expected = [*case.expected, *case.expected, case.expected[0]]
        rounds = [[*inputs, *inputs] for inputs in case.rounds]
        return Case(case.name, builder.to_bytes(*outputs), rounds, kept_off=kept_off, expected=expected)
    fits = (passed.shape, passed.type) == (left[0].shape, left[0].type) and not passed.quantization
    if fits and node.op not in _LEAVE_THEIR_DOMAIN:
        outputs += [*apply([first[0], *right[1:]]), *apply([passed, *left[1:]])]
    rounds = [[*case.rounds[n], *case.rounds[n - 1]] for n in range(len(case.rounds))]
    return Case(case.name, builder.to_bytes(*outputs), rounds, is_network=True, kept_off=kept_off)
