"""The loop forms that operators are lowered to, and the control flow around them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from delegant import Shape
from delegant_jit.ir.expressions import Expr, nodes_of
from delegant_jit.ir.views import Buffer, View
from delegant_jit.targets import Dot


class Store(NamedTuple):
    view: View
    expr: Expr


class Stage(NamedTuple):
    """For each index of `shape`, evaluates `stores`. A copy or an elementwise map needs nothing more.

    A reduction first combines `operands[0]` (times `operands[1]`, if any) over `extent`, beginning with
    `start`; the stores see that as `result`. A window is a reduction whose operand's view overlaps itself.
    A contraction is a sum of products whose left operand is the same along the last axis of `shape`, and
    whose right operand is packed for `dot` in panels of `panel` columns. A panel that is narrower than a
    vector gives each column `fold` lanes, which take turns along the sum.

    The views in `operands` have strides for `shape` and then `extent`; all others, for `shape`.
    """

    form: str  # "map", "reduce" or "contract"
    shape: Shape
    stores: tuple[Store, ...]
    extent: Shape = ()
    operands: tuple[Expr, ...] = ()
    combine: str = "+"  # Or "*", "max", "min", or "ordered" for a float sum that is the same everywhere.
    start: Expr | None = None
    dot: Dot | None = None
    panel: int = 0
    fold: int = 1
    streams: bool = False  # Whether the weights have left the core's cache since they were last used.

    def expressions(self) -> list[Expr]:
        return [*self.operands, *([self.start] if self.start else []), *(store.expr for store in self.stores)]

    def nodes(self) -> list[Expr]:
        return nodes_of(self.expressions())

    def outline(self, detail: Callable[[Expr], object]) -> tuple[object, ...]:
        """All that decides the stage's code, given what is to stand for each node's detail."""
        places = {node: place for place, node in enumerate(self.nodes())}
        nodes = tuple((e.op, e.dtype, detail(e), *[places[arg] for arg in e.args]) for e in places)
        roots = len(self.operands), bool(self.start), *[places[root] for root in self.expressions()]
        bare = self._replace(stores=(), operands=(), start=None)
        return *bare, tuple(view for view, _ in self.stores), roots, nodes

    def __repr__(self) -> str:
        """Spells out everything, so equal text means equal code."""
        return repr(self.outline(lambda node: node.detail))

    def reads(self) -> list[View]:
        return [node.detail for node in self.nodes() if node.op in ("load", "index")]

    def views(self) -> list[View]:
        return [*(store.view for store in self.stores), *self.reads()]

    def remapped(self, change: Callable[[View], View], shape: Shape) -> "Stage":
        done: dict[Expr, Expr] = {}
        return self._replace(
            shape=shape,
            stores=tuple(Store(change(view), expr.remapped(change, done)) for view, expr in self.stores),
            operands=tuple(operand.remapped(change, done) for operand in self.operands),
            start=self.start and self.start.remapped(change, done),
        )

    def part(self, axis: int, start: int, stop: int) -> "Stage":
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self.remapped(lambda view: view.with_strides(view.strides, start * view.strides[axis]), shape)


class Control(NamedTuple):
    """Control flow, steered by one `scalar`.

    "repeat" runs its block `rounds` times, and keeps the round's number in the scalar. "if" runs the first
    block where the scalar is true, else the second. "while" runs the first, which sets the scalar, and then
    both again for as long as it is true.
    """

    kind: str
    scalar: View
    blocks: tuple[tuple["Item", ...], ...]
    rounds: int = 0


class Phase(NamedTuple):
    """Runs of stages that are independent of one another, so that threads may share them out."""

    tasks: tuple[tuple["Item", ...], ...]


Item = Stage | Phase | Control


def stages_in(items: Sequence[Item]) -> Iterator[Stage]:
    for item in items:
        if isinstance(item, Stage):
            yield item
        else:
            for block in item.tasks if isinstance(item, Phase) else item.blocks:
                yield from stages_in(block)


def buffers_of(views: Sequence[View]) -> list[Buffer]:
    """The buffers that these views touch, or read their positions from."""
    found = {v.buffer: None for view in views for v in (view, *(position for position, _ in view.moves))}
    return [buffer for buffer in found if buffer.kind != "none"]
