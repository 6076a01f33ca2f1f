"""Lets one function serve all the stages that differ only in their addresses and their numbers.

Quantized layers of one shape each have their own scales and zero points. Sharing saves the time to compile
them all, and keeps an unrolled recurrent model within the instruction cache.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from typing import NamedTuple

from delegant_jit.emit.function import Vector, literal
from delegant_jit.ir.expressions import Expr
from delegant_jit.ir.stages import Stage, Store
from delegant_jit.ir.views import Buffer, View


@dataclass(eq=False)
class Routine:
    """A stage whose buffers are pointer arguments, and which has a Vector for each number that is passed."""

    stage: Stage
    numbers: list[Vector] = field(default_factory=list)


class Call(NamedTuple):
    routine: Routine
    views: list[View]
    numbers: list[Vector]


@cache
def _pointer(number: int, dtype: str) -> Buffer:
    return Buffer(number, "parameter", dtype, 0)


def _with_pointers(stage: Stage) -> tuple[Stage, list[View]]:
    passed: dict[object, tuple[int, View]] = {}

    def change(view: View) -> View:
        if view.buffer.kind == "none":
            return view
        number, base = passed.setdefault((view.buffer, view.strides, view.moves), (len(passed), view))
        return View(_pointer(number, view.buffer.dtype), view.offset - base.offset, view.strides)

    return stage.remapped(change, stage.shape), [view for _, view in passed.values()]


def _numbers(node: Expr) -> list[Vector]:
    """Those in a node's detail that the code need not know."""
    if node.op in ("constant", "shift"):
        return [literal(node.detail, node.dtype if node.op == "constant" else "i32")]
    is_narrow = node.op == "round" and -(2**15) <= node.detail[0] <= node.detail[1] < 2**15
    return [literal(bound, "i32") for bound in node.detail[:2]] if is_narrow else []


def _fixed_detail(node: Expr) -> object:
    if node.op == "round" and _numbers(node):
        return node.detail[2]
    return None if node.op in ("constant", "shift") else node.detail


def _routine(stage: Stage, varying: Iterable[bool]) -> Routine:
    routine, flags, details = Routine(stage), iter(varying), {}
    for node in stage.nodes():
        details[node] = list(node.detail) if node.op == "round" else [node.detail]
        for place, number in enumerate(_numbers(node)):
            if next(flags):
                routine.numbers.append(number._replace(name=f"%n{len(routine.numbers)}"))
                details[node][place] = routine.numbers[-1]

    @cache
    def rebuilt(node: Expr) -> Expr:
        detail = tuple(details[node]) if node.op == "round" else details[node][0]
        return Expr(node.op, node.dtype, tuple(map(rebuilt, node.args)), detail)

    routine.stage = stage._replace(
        stores=tuple(Store(view, rebuilt(expr)) for view, expr in stage.stores),
        operands=tuple(map(rebuilt, stage.operands)),
        start=stage.start and rebuilt(stage.start),
    )
    return routine


def calls_for(stages: Iterable[Stage]) -> dict[int, Call]:
    """By the id of each stage. A number that is the same in all of a routine's stages stays in its code."""
    alike: dict[object, list[tuple[int, Stage, list[View], list[Vector]]]] = defaultdict(list)
    for stage in stages:
        shared, views = _with_pointers(stage)
        numbers = [number for node in shared.nodes() for number in _numbers(node)]
        alike[shared.outline(_fixed_detail)].append((id(stage), shared, views, numbers))
    calls = {}
    for members in alike.values():
        varying = [len(set(column)) > 1 for column in zip(*(member[3] for member in members), strict=True)]
        routine = _routine(members[0][1], varying)
        for key, _, views, numbers in members:
            calls[key] = Call(routine, views, list(compress(numbers, varying)))
    return calls
