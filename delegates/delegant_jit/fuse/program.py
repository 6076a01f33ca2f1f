"""Turns lazy values into a list of stages."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds

from delegant import Shape
from delegant_jit.fuse.values import Padded, Patched, Sink, Value
from delegant_jit.ir.expressions import CURVES, Expr, load, result
from delegant_jit.ir.stages import Control, Item, Stage, Store, buffers_of
from delegant_jit.ir.views import NAMES, Buffer, Halo, NotAView, Pads, View, border, dense, padded_shape
from delegant_jit.targets import Target

# Past this many operations an expression spills registers, and gains nothing from growing.
_LARGEST_EXPRESSION = 64
_LEAST_OWN_PASS = 4096
_LEAST_BORROWED = 1 << 20

Storage = tuple[str, int]  # A type, and what is added to a value to store it as that type.


class Program:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.items: list[Item] = []
        self.buffers: list[Buffer] = []
        self.borrowed: dict[Buffer, np.ndarray] = {}  # Large constants, which are read where they lie.

    def buffer(self, kind: str, dtype: str, shape: Shape) -> View:
        self.buffers.append(Buffer(len(self.buffers), kind, dtype, math.prod(shape)))
        return dense(self.buffers[-1], shape)

    def packed(self, dtype: str, shape: Shape, fill: Callable[[np.ndarray], object]) -> View:
        """A constant that `fill` writes, when and if it is needed, into a zeroed array of that shape."""
        view = self.buffer("constant", dtype, shape)
        view.buffer.values = lambda memory: fill(memory.reshape(shape))
        return view

    def constant(self, array: np.ndarray | np.generic) -> Value:
        dtype = NAMES[array.dtype]
        if array.size == 1:
            return Value.filled(array.shape, array.item(), dtype)
        if array.nbytes >= _LEAST_BORROWED and is_borrowable(array):
            view = self.buffer("external", dtype, array.shape)
            self.borrowed[view.buffer] = np.asarray(array)
            return Value.at(array.shape, view)
        return Value.at(array.shape, self.packed(dtype, array.shape, lambda memory: np.copyto(memory, array)))

    @contextmanager
    def block(self) -> Iterator[list[Item]]:
        """Collects the stages of a loop or a branch. Values from outside it must already be settled."""
        outer, self.items = self.items, []
        yield self.items
        self.items = outer

    @contextmanager
    def repeat(self, count: int) -> Iterator[View]:
        """The stages made inside run `count` times. Gives the scalar that holds the round's number."""
        counter = self.buffer("scratch", "i32", ())
        with self.block() as body:
            yield counter
        self.items.append(Control("repeat", counter, (tuple(body),), count))

    def storage(self, value: Value) -> Storage:
        """Quantized values are kept as a contraction wants them, since that is their likeliest reader."""
        if value.zero is None:
            return value.dtype, 0
        return operand_storage(self.target.quantized_dot.left, value.dtype, value.zero)

    def write(self, value: Value, sink: Sink) -> None:
        if value.uses == "apart" and not value.is_free:
            plain, by = sink.expr.unshifted
            if plain.op != "result" or sink.view.moves:
                self.settle(value)
            else:
                self._write(value, sink)
                self._rebind(value, sink.view, by)
                return
        self._write(value, sink)

    def _write(self, value: Value, sink: Sink) -> None:
        try:
            sink = sink.reshaped(value.space)
        except NotAView:
            self.conform(value)
        sink = sink._replace(expr=sink.expr.of_result(value.expr))
        if value.producer and self._suits_epilogue(sink):
            value.producer(sink)
            return
        if value.producer:
            plain = next(node for node in sink.expr.nodes() if node.op == "result")
            value.producer(Sink(sink.shape, view := self.buffer("scratch", plain.dtype, sink.shape), plain))
            sink = sink._replace(expr=sink.expr.of_result(load(view)))
        self.items.append(Stage("map", sink.shape, (Store(sink.view, sink.expr),)))

    def _suits_epilogue(self, sink: Sink) -> bool:
        """A long chain of arithmetic waits on itself there. In its own pass, full vectors overlap."""
        size, lanes = math.prod(sink.shape), self.target.lanes
        if size < _LEAST_OWN_PASS and not (size > lanes and 2 * sink.shape[-1] <= lanes):
            return True
        ops = {node.op for node in sink.expr.nodes()}
        return "result" not in ops or ops.isdisjoint(CURVES)

    def _rebind(self, value: Value, view: View, by: int) -> None:
        value.expr, value.space, value.producer = load(view).shift(value.dtype, -by), value.shape, None

    def store(self, value: Value, view: View, by: int = 0) -> None:
        self.write(value, Sink(value.shape, view, result(value.dtype).shift(view.buffer.dtype, by)))

    def keep(self, value: Value, view: View, by: int = 0) -> None:
        """Stores a value, and has its later readers read it there."""
        was_constant = value.expr.op == "constant"
        self._write(value, Sink(value.shape, view, result(value.dtype).shift(view.buffer.dtype, by)))
        if not was_constant:
            self._rebind(value, view, by)

    def spill(self, value: Value, storage: Storage | None = None) -> View:
        """Stores a value in a dense buffer of its own."""
        dtype, by = storage or self.storage(value)
        view = self.buffer("scratch", dtype, value.shape)
        self.keep(value, view, by)
        return view

    def settle(self, value: Value) -> Value:
        """Computes a value now, unless it is as cheap as a load."""
        if not value.is_free:
            self.spill(value)
        return value

    def conform(self, value: Value) -> Expr:
        """The value's expression, made to index its own shape and to need no producer."""
        if value.producer is None and value.space != value.shape:
            with suppress(NotAView):
                value.expr = value.expr.remapped(lambda view: view.reshaped(value.space, value.shape))
                value.space = value.shape
        if value.producer or value.space != value.shape:
            self.spill(value)
        return value.expr

    def inlined(self, value: Value) -> Expr:
        """The expression to read a value by, over its own shape."""
        return self.conform(self.settle(value) if value.uses == "apart" else value)

    def storage_with(self, value: Value, pads: Pads, fill: float) -> Storage | None:
        """How the value is stored, if it is, and has a border of `fill` at least as wide as `pads`."""
        if not (value.is_free and value.view):
            return None
        inner, by = self.conform(value).unshifted
        return (inner.dtype, -by) if _has_border(inner.detail, value.shape, pads, fill - by) else None

    def stored(
        self, value: Value, storage: Storage | None = None, pads: Pads = (), fill: float = 0, gap: int = 0
    ) -> View:
        """A view of the value in that storage, with a border of `fill` for any `pads`, from its corner.

        If it needs a new buffer, `gap` unused elements follow each run along the last axis.
        """
        dtype, by = storage or (value.dtype, 0)
        pads = tuple(pads) or ((0, 0),) * len(value.shape)
        if isinstance(inner := value.producer, Padded) and _sees_through(value) and inner.fill == fill:
            both = [(a + c, b + d) for (a, b), (c, d) in zip(inner.pads, pads, strict=True)]
            return self.stored(inner.inner, (dtype, by), both, fill, gap)
        if self.storage_with(value, pads, fill) == (dtype, by) and value.view:
            return value.view.sliced([-before for before, _ in pads])
        shape = padded_shape(value.shape, pads)
        view = self.buffer("scratch", dtype, (*shape[:-1], shape[-1] + gap) if gap else shape)
        if shape != value.shape:
            view.buffer.halo = Halo(shape, pads, fill + by, view.strides)
        interior = view.sliced([before for before, _ in pads])
        (self.store if value.is_free else self.keep)(value, interior, by)
        return view

    def map(self, function: Callable[..., Expr], *values: Value) -> Value:
        """An elementwise function of values that broadcast together."""
        shape = values[0].shape
        if any(value.shape != shape for value in values):
            shape = np.broadcast_shapes(*(value.shape for value in values))
        size = math.prod(shape)
        for value in values:
            if value.uses == "apart" or value.size < size:
                self.settle(value)
        # One producer can take the rest as its epilogue. One that is read twice must be that one.
        waiting = [value for value in values if value.producer]
        leader = max(reversed(waiting), key=lambda value: value.uses == "together", default=values[0])
        producer, space = leader.producer, leader.space if leader.size == size else shape
        try:
            operands = [self._operand(value, shape, producer, space) for value in values]
        except NotAView:
            producer, space = None, shape
            operands = [self._operand(value, shape, None, shape) for value in values]
        found = Value(shape, function(*operands), space, producer)
        if sum(1 for _ in found.expr.nodes()) > _LARGEST_EXPRESSION:
            self.spill(found)
        return found

    def _operand(self, value: Value, shape: Shape, producer: object, space: Shape) -> Expr:
        if value.expr.op == "constant" or (
            value.space == space and value.producer in (None, producer) and value.size == math.prod(space)
        ):
            return value.expr
        spread = self.spread(value, shape)
        return spread if space == shape else spread.remapped(lambda view: view.reshaped(shape, space))

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.uses == "apart":
            self.settle(value)
        return Value(shape, value.expr, value.space, value.producer, value.zero)

    def rearrange(self, value: Value, shape: Shape, change: Callable[[View], View]) -> Value:
        """A transposition, slice or broadcast, given as what it does to a view."""
        if math.prod(shape) > value.size:
            self.settle(value)
        return Value(shape, self.inlined(value).remapped(change), shape, None, value.zero)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        shape = tuple(value.shape[axis] for axis in order)
        moving = [axis for axis in order if value.shape[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(value, shape)
        if value.producer and value.uses == "once" and order[-1] == len(order) - 1:
            back = [list(order).index(axis) for axis in range(len(order))]
            return self.pending(
                value,
                shape,
                lambda sink: self.write(value, sink.remapped(lambda v: v.permuted(back), value.shape)),
            )
        return self.rearrange(value, shape, lambda view: view.permuted(order))

    def slice(self, value: Value, starts: Sequence[int], shape: Shape, steps: Sequence[int] = ()) -> Value:
        if shape == value.shape and all(step == 1 for step in steps):
            return self.reshape(value, shape)
        return self.rearrange(value, shape, lambda view: view.sliced(starts, steps))

    def pending(self, like: Value, shape: Shape, producer: Callable[[Sink], None]) -> Value:
        return Value(shape, result(like.dtype), shape, producer, like.zero)

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        def produce(sink: Sink) -> None:
            start = 0
            for value in values:
                self.write(value, sink.sliced([0] * axis + [start], value.shape))
                start += value.shape[axis]

        first = values[0].shape
        return self.pending(
            values[0], (*first[:axis], sum(v.shape[axis] for v in values), *first[axis + 1 :]), produce
        )

    def pad(self, value: Value, pads: Pads, fill: Value) -> Value:
        def produce(sink: Sink) -> None:
            self.write(value, sink.sliced([before for before, _ in pads], value.shape))
            for starts, box in border(sink.shape, pads):
                self.write(self.broadcast(self.reshape(fill, ()), box), sink.sliced(starts, box))

        known = fill.expr.op == "constant"
        producer = Padded(value, tuple(pads), fill.expr.detail, produce) if known else produce
        return self.pending(value, padded_shape(value.shape, pads), producer)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return self.rearrange(value, shape, lambda view: view.permuted(broadcast_order(value.shape, shape)))

    def spread(self, value: Value, shape: Shape) -> Expr:
        """The value's expression over a shape that it broadcasts to. It is evaluated afresh at each use."""
        order = broadcast_order(value.shape, shape)
        return self.conform(value).remapped(lambda view: view.permuted(order))

    def viewed(self, value: Value) -> View:
        """Makes the value a plain load over its own shape, shifted or not, and gives that view."""
        if not (value.is_free and value.view):
            self._rebind(value, self.spill(value), self.storage(value)[1])
        self.conform(value)
        assert value.view
        return value.view

    def indexed(self, base: Value, *offsets: Value) -> Value:
        """`base`, a plain load, with each element moved on by the `offsets`, which broadcast against it."""
        if not offsets:
            return base
        inner, by = self.conform(base).unshifted
        further = functools.reduce(Expr.__add__, (self.spread(value, base.shape) for value in offsets))
        return Value(
            base.shape, load(inner.detail, further).shift(base.dtype, by), base.shape, None, base.zero
        )

    def reduction(
        self,
        shape: Shape,
        extent: Shape,
        operands: Sequence[Expr],
        combine: str = "+",
        start: Expr | None = None,
    ) -> Value:
        def produce(sink: Sink) -> None:
            stores = (Store(sink.view, sink.expr),)
            self.items.append(Stage("reduce", shape, stores, extent, tuple(operands), combine, start))

        return Value.produced(shape, operands[0].dtype, produce)

    def reduce(self, value: Value, axes: Sequence[int], combine: str) -> Value:
        """Combines a value along `axes`, which remain with size 1."""
        kept = [axis for axis in range(len(value.shape)) if axis not in axes]
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        order = [*(axis if axis in kept else None for axis in range(len(shape))), *sorted(axes)]
        operand = self.inlined(value).remapped(lambda view: view.permuted(order))
        return self.reduction(shape, tuple(value.shape[axis] for axis in sorted(axes)), [operand], combine)

    def commit(self, assignments: Sequence[tuple[View, Value]]) -> None:
        """Overwrites state, as if all at once: no new value sees another's result."""
        changing = [(view, value) for view, value in assignments if not _is_stored_at(value, view)]
        targets = {view.buffer for view, _ in changing}
        patches = {view: value.producer for view, value in changing if _patches(value, view)}
        for view, value in changing:
            if view not in patches and (value.producer or value.uses == "apart"):
                self.settle(value)
            if view not in patches and targets.intersection(buffers_of(value.expr.views())):
                self.spill(value, (value.dtype, 0))
        for view, value in sorted(changing, key=lambda pair: pair[0] not in patches):
            if isinstance(patched := patches.get(view), Patched):
                patched.patch(Sink(value.shape, view, result(value.dtype)))
            else:
                self.store(value, view)


def operand_storage(dtype: str, source: str, zero: int) -> Storage:
    """Wide types hold quantized values without their zero point. Bytes can only change sign."""
    if dtype in ("i16", "f32"):
        return dtype, -zero
    return dtype, 0 if dtype == source else 128 if dtype == "u8" else -128


def broadcast_order(own: Shape, shape: Shape) -> list[int | None]:
    return [None] * (len(shape) - len(own)) + [axis if size > 1 else None for axis, size in enumerate(own)]


def is_borrowable(array: np.ndarray | np.generic) -> bool:
    """Whether it is dense, and a vector load that runs past its end stays in its page or in the file."""
    end, whole = byte_bounds(array)[1], array.base
    has_more = isinstance(whole, np.ndarray) and byte_bounds(whole)[1] >= end + 64
    return array.flags.c_contiguous and (has_more or -end % 4096 >= 64)


def _sees_through(value: Value) -> bool:
    return value.expr.op == "result" and value.space == value.shape and value.uses == "once"


def _is_stored_at(value: Value, view: View) -> bool:
    return value.expr.op == "load" and value.view == view and value.space == value.shape


def _patches(value: Value, view: View) -> bool:
    return (
        isinstance(value.producer, Patched)
        and _sees_through(value)
        and _is_stored_at(value.producer.base, view)
    )


def _has_border(view: View, shape: Shape, pads: Pads, fill: float) -> bool:
    if not any(before or after for before, after in pads):
        return True
    halo = view.buffer.halo
    if (
        halo is None
        or halo.fill != fill
        or len(halo.pads) != len(pads)
        or padded_shape(shape, halo.pads) != halo.shape
    ):
        return False
    interior = View(view.buffer, 0, halo.strides).sliced([before for before, _ in halo.pads])
    return view == interior and all(a >= c and b >= d for (a, b), (c, d) in zip(halo.pads, pads, strict=True))
