"""Operators that pick elements by index. Indices from the input are checked, and clamped to be safe."""

import functools
from collections.abc import Mapping

import numpy as np

from delegant import Host, Node
from delegant.conventions.indexing import gather_axes, normalized_axis, pad_widths
from delegant_jit.fuse.program import Program, is_borrowable
from delegant_jit.fuse.values import Patched, Sink, Value
from delegant_jit.ir.expressions import Expr, select
from delegant_jit.ir.views import View
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.weighted import NARROW_WEIGHTS

_MOST_COPIED_BYTES = 64 << 20


def picked(program: Program, value: Value, indices: Mapping[int, np.ndarray]) -> Value:
    """The elements at constant indices along some axes. Evenly spaced ones are a mere view."""
    view, rank = program.viewed(value), len(value.shape)
    shape = tuple(len(indices[axis]) if axis in indices else size for axis, size in enumerate(value.shape))
    starts, steps, tables = [0] * rank, [1] * rank, []
    for axis, places in indices.items():
        gaps = np.diff(places)
        if not gaps.size or (gaps == gaps[0]).all():
            starts[axis], steps[axis] = int(places[0]), int(gaps[0]) if gaps.size else 0
        else:
            steps[axis], table = 0, (places * view.strides[axis]).astype(np.int32)
            tables.append(program.constant(table.reshape(-1, *[1] * (rank - 1 - axis))))
    return program.indexed(program.rearrange(value, shape, lambda view: view.sliced(starts, steps)), *tables)


def checked(context: Context, node: Node, indices: Value, size: int) -> Value:
    program = context.program
    wide = program.map(lambda i: i if i.dtype == "i64" else i.cast("i32"), program.settle(indices))
    holds = program.map(lambda i: i.clamp(0, size - 1).apply("==", i), wide)
    context.require(holds, node, f"an index is out of range for size {size}")
    return program.map(lambda i: i.clamp(0, size - 1).cast("i32"), wide)


def _scaled(program: Program, places: Value, stride: int) -> Value:
    return program.map(lambda i: i * stride, places)


def _gathered(context: Context, node: Node, table: Value, indices: Value, axis: int, shared: int) -> Value:
    program, rank, own = context.program, len(table.shape), indices.shape[shared:]
    offsets = _scaled(
        program, checked(context, node, indices, table.shape[axis]), program.viewed(table).strides[axis]
    )
    shape = (*table.shape[:axis], *own, *table.shape[axis + 1 :])
    order = [*range(axis), *[None] * len(own), *range(axis + 1, rank)]
    spread = (*indices.shape[:shared], *[1] * (axis - shared), *own, *[1] * (rank - 1 - axis))
    base = program.rearrange(table, shape, lambda view: view.permuted(order))
    return program.indexed(base, program.reshape(offsets, spread))


def _refuse_tables(node: Node, host: Host) -> str | None:
    tables = (tensor.data for tensor in node.inputs if tensor.data is not None)
    is_too_large = any(table.nbytes > _MOST_COPIED_BYTES and not is_borrowable(table) for table in tables)
    return "its table ends the file, and is too large to copy" if is_too_large else None


@rule("GATHER", _refuse_tables)
def _gather(context: Context, node: Node) -> Value:
    (table, indices), (axis, shared) = node.inputs, gather_axes(node)
    if indices.data is not None and not shared:
        return picked(context.program, context[table], {axis: indices.data.ravel().astype(np.int64)})
    return _gathered(context, node, context[table], context[indices], axis, shared)


def _refuse_lookup(node: Node, host: Host) -> str | None:
    table = node.inputs[1]
    is_simple = table.type == node.outputs[0].type or table.type in ("INT8", *NARROW_WEIGHTS)
    return _refuse_tables(node, host) if is_simple else f"dequantizing {table.type} rows has no compiled form"


@rule("EMBEDDING_LOOKUP", _refuse_lookup, constant_types=NARROW_WEIGHTS)
def _embedding_lookup(context: Context, node: Node) -> Value:
    program, (ids, table) = context.program, node.inputs
    rows = _gathered(context, node, context[table], context[ids], 0, 0)
    if table.dtype == node.outputs[0].dtype:
        return rows
    assert table.quantization
    scales = program.constant(table.quantization.scales)
    if scales.size > 1:  # One for each row, or for each block of one.
        by_row = program.reshape(scales, (table.shape[0], scales.size // table.shape[0], 1))
        scales = _gathered(context, node, by_row, context[ids], 0, 0)
        rows = program.reshape(rows, (*scales.shape[:2], rows.size // scales.size))
    return program.map(lambda x, scale: x.shift("f32") * scale, rows, scales)


@rule("GATHER_ND", _refuse_tables)
def _gather_nd(context: Context, node: Node) -> Value:
    program, table, indices = context.program, context[node.inputs[0]], context[node.inputs[1]]
    *outer, depth = program.settle(indices).shape
    strides, inner, offsets = program.viewed(table).strides, table.shape[depth:], []
    for axis in range(depth):
        column = program.slice(indices, (*[0] * len(outer), axis), (*outer, 1))
        places = _scaled(program, checked(context, node, column, table.shape[axis]), strides[axis])
        offsets.append(program.reshape(places, (*outer, *[1] * len(inner))))
    order = [*[None] * len(outer), *range(depth, len(table.shape))]
    return program.indexed(
        program.rearrange(table, (*outer, *inner), lambda view: view.permuted(order)), *offsets
    )


@rule("MIRROR_PAD", known=[1])
def _mirror_pad(context: Context, node: Node) -> Value:
    def places(size: int, widths: tuple[int, int]) -> np.ndarray:
        return np.pad(
            np.arange(size), widths, "reflect" if node.options["mode"] == "REFLECT" else "symmetric"
        )

    source = node.inputs[0]
    return picked(
        context.program, context[source], dict(enumerate(map(places, source.shape, pad_widths(node))))
    )


@rule("ONE_HOT", known=[1])
def _one_hot(context: Context, node: Node) -> Value:
    program, shape = context.program, node.outputs[0].shape
    axis = normalized_axis(node.options["axis"], len(shape))
    indices = program.reshape(context[node.inputs[0]], (*shape[:axis], 1, *shape[axis + 1 :]))
    on, off = (program.reshape(context[tensor], ()) for tensor in node.inputs[2:])
    places = Value.positions(shape, axis)
    return program.map(
        lambda at, i, a, b: select(at.cast(i.dtype).apply("==", i), a, b), places, indices, on, off
    )


def patched(program: Program, base: Value, update: Value, starts: Mapping[int, Value]) -> Value:
    """`base` with `update` written over it, from i32 scalars that the caller keeps in range."""
    positions = {axis: program.spill(program.reshape(start, ())) for axis, start in starts.items()}
    # The patch may go straight into a loop's state, so it must not be read from there.
    program.spill(update := program.reshape(update, update.shape))

    def moved(view: View) -> View:
        return functools.reduce(lambda so_far, axis: so_far.moved(positions[axis], axis), positions, view)

    def patch(sink: Sink) -> None:
        program.write(update, sink.remapped(moved, update.shape))

    def produce(sink: Sink) -> None:
        if sink.expr.unshifted[0].op != "result":  # An epilogue's own views cannot all be moved.
            program.write(program.settle(program.pending(base, base.shape, produce)), sink)
            return
        program.write(program.settle(base), sink)
        patch(sink)

    return program.pending(base, base.shape, Patched(base, patch, produce))


@rule("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(context: Context, node: Node) -> Value:
    program = context.program
    base, update, starts = (context[tensor] for tensor in node.inputs)
    program.settle(starts)

    def start(axis: int) -> Value:
        most = base.shape[axis] - update.shape[axis]
        return program.map(lambda i: Expr.clamp(i, 0, most).cast("i32"), program.slice(starts, (axis,), (1,)))

    moving = [axis for axis, size in enumerate(base.shape) if size > update.shape[axis]]
    return patched(program, base, update, {axis: start(axis) for axis in moving})
