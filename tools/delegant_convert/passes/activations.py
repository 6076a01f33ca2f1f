"""Finds the activations that have a builtin, and fuses those that other nodes can apply themselves."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from delegant_convert.editing import Draft, Op, Value, reference

_FUSIBLE = ("RELU", "RELU6", "RELU_N1_TO_1")
_FUSING = (
    "CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "SUB", "MUL",
    "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D",
)  # fmt: skip

_LAST_STEPS = {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "RELU"}
_STEPS = {*_LAST_STEPS, "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "NEG", "TANH", "ERF"}
_MOST_STEPS = 12
_MAGNITUDES = np.concatenate([np.linspace(0, 8, 81), np.geomspace(1e-6, 1e37, 87)])
_POINTS = np.concatenate([_MAGNITUDES, -_MAGNITUDES]).astype(np.float32)
_MINUS_ONE = len(_MAGNITUDES) + 10


def find_activations(draft: Draft) -> bool:
    """Replaces arithmetic that spells out an activation with the builtin.

    Libraries spell these in many ways. So instead of matching spellings, any few nodes that compute a
    function of one tensor are run on points from all over the number line, and compared with each builtin.
    """
    compared: dict[bytes, tuple[str, dict[str, Any]] | None] = {}

    def find(draft: Draft, op: Op) -> Value | None:
        if op.name not in _LAST_STEPS or not _is_step(op):
            return None
        for x, steps in reversed(list(_functions_ending_in(op))):
            if len(steps) == 1 and op.name != "MAXIMUM":
                continue
            if (curve := _run(x, steps)) is None:
                continue
            if (key := curve.tobytes()) not in compared:
                compared[key] = _builtin_like(curve)
            if found := compared[key]:
                return draft.op(found[0], x, **found[1])
        return None

    return draft.rewrite(find)


def _is_step(op: Op) -> bool:
    if op.name not in _STEPS or op.output.type != "FLOAT32":
        return False
    return all(x.data is None or x.shape == () for x in op.inputs)


def _functions_ending_in(last: Op) -> Iterator[tuple[Value, list[Op]]]:
    """Ever longer sets of steps that depend on one tensor alone."""
    steps = [last]
    while len(steps) <= _MOST_STEPS:
        inside = {op.output for op in steps}
        edge = list(dict.fromkeys(x for op in steps for x in op.inputs if x.data is None and x not in inside))
        if len(edge) == 1:
            yield edge[0], list(steps)
        ready = (x.producer for x in edge if x.producer and all(user in steps for user in x.consumers))
        if len(edge) > 3 or (step := next(filter(_is_step, ready), None)) is None:
            return
        steps.append(step)


def _run(x: Value, steps: list[Op]) -> np.ndarray | None:
    if all(op.name in ("ADD", "SUB", "MUL", "DIV", "NEG") for op in steps):
        return None  # Every activation has a bend.
    curves = {x: _POINTS}
    for op in reversed(steps):
        if (curve := _apply(op, [curves.get(value, value.data) for value in op.inputs])) is None:
            return None
        curves[op.output] = curve
    return curves[steps[0].output]


def _apply(op: Op, arrays: list[Any]) -> np.ndarray | None:
    if op.name == "ERF":
        return np.vectorize(math.erf, otypes=[np.float32])(arrays[0])  # type: ignore[no-any-return]
    results = reference.evaluate(op, arrays)
    return results[0] if results else None


@cache
def _builtin_curve(name: str, **options: Any) -> Any:
    draft = Draft()
    draft.op(name, _POINTS, **options)
    return _apply(draft.ops[0], [_POINTS])


def _builtin_like(curve: np.ndarray) -> tuple[str, dict[str, Any]] | None:
    exact: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in (*_FUSIBLE, "RELU_0_TO_1")]
    if 0 < (slope := float(-curve[_MINUS_ONE])) < 1:
        exact.append(("LEAKY_RELU", {"alpha": slope}))
    for name, options in exact:
        if np.allclose(curve, _builtin_curve(name, **options), rtol=2e-7, atol=0):
            return name, options
    for name, options in (
        ("HARD_SWISH", {}),
        ("GELU", {"approximate": False}),
        ("GELU", {"approximate": True}),
    ):
        if np.allclose(curve, _builtin_curve(name, **options), rtol=5e-6, atol=1e-6):
            return name, options
    return None


def find_prelu(draft: Draft) -> bool:
    """relu(x) - alpha * relu(-x), with an alpha for each channel."""

    def find(draft: Draft, op: Op) -> Value | None:
        if op.name != "ADD" or op.options["fused_activation_function"] != "NONE":
            return None
        for positive, negative in (op.inputs, op.inputs[::-1]):
            if not (relu := positive.made_by("RELU")) or not (product := negative.made_by("MUL")):
                continue
            alpha, rest = sorted(product.inputs, key=lambda value: value.data is None)
            mirrored = inner.inputs[0].made_by("NEG") if (inner := rest.made_by("RELU")) else None
            if mirrored and alpha.data is not None and (x := relu.inputs[0]) is mirrored.inputs[0]:
                return draft.op("PRELU", x, -alpha.data) if x.shape and x.rank <= 4 else None
        return None

    return draft.rewrite(find)


def fuse_activations(draft: Draft) -> bool:
    def fuse(draft: Draft, op: Op) -> Value | None:
        if op.name not in _FUSIBLE or not (source := op.inputs[0].made_by(*_FUSING)):
            return None
        if not draft.is_private(source.output) or source.options["fused_activation_function"] != "NONE":
            return None
        return draft.redo(source, fused_activation_function=op.name)

    return draft.rewrite(fuse)


def spell_out_erf(draft: Draft) -> bool:
    """The format has no ERF. Its exact GELU is x * (1 + erf(x / sqrt 2)) / 2, which gives it away from 0."""

    def spell(draft: Draft, op: Op) -> Value | None:
        if op.name != "ERF":
            return None
        x = op.inputs[0]
        far = draft.op(
            "MUL", draft.op("MINIMUM", draft.op("MAXIMUM", draft.op("ABS", x), 0.01), 6.0), math.sqrt(2)
        )
        size = draft.op("SUB", draft.op("MUL", draft.op("DIV", draft.op("GELU", far), far), 2.0), 1.0)
        # Below 0.01 the function is a straight line, to within 2e-7.
        return draft.op("MUL", size, draft.op("RELU_N1_TO_1", draft.op("MUL", x, 100.0)))

    return draft.rewrite(spell)
