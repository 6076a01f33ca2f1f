"""Operators that only rearrange values. Most become strides; the rest decide where a producer writes."""

import math

import numpy as np

from delegant import Host, Node, Tensor
from delegant.conventions.indexing import (
    normalized_axis,
    pad_widths,
    permutation,
    slice_spans,
    split_axis,
    stored_zero,
)
from delegant.conventions.quantization import scale_and_zero
from delegant_jit.fuse.values import Value
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.quantized import factor, from_steps, is_quantized, scale_of, steps


@rule("RESHAPE SQUEEZE EXPAND_DIMS", known=[1])
def _reshape(context: Context, node: Node) -> Value:
    return context[node.inputs[0]]


@rule("TRANSPOSE", known=[1])
def _transpose(context: Context, node: Node) -> Value:
    value = context[node.inputs[0]]
    return context.program.transpose(value, permutation(node)) if value.shape else value


@rule("SLICE STRIDED_SLICE", known=[1, 2, 3])
def _slice(context: Context, node: Node) -> Value:
    value = context[node.inputs[0]]
    if not value.shape:
        return value
    starts, strides, shape = zip(*slice_spans(node), strict=True)
    return context.program.slice(value, starts, shape, strides)


@rule("REVERSE_V2", known=[1])
def _reverse(context: Context, node: Node) -> Value:
    value, listed = (
        context[node.inputs[0]],
        node.inputs[1].value.ravel().tolist() if node.inputs[1].size else [],
    )
    axes = {normalized_axis(axis, len(value.shape)) for axis in listed}
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(value.shape)]
    return context.program.slice(value, starts, value.shape, [-1 if start else 1 for start in starts])


def _refuse_unknown_axis(node: Node, host: Host) -> None:
    split_axis(node)


@rule("SPLIT SPLIT_V UNPACK", _refuse_unknown_axis)
def _split(context: Context, node: Node) -> list[Value]:
    program, axis = context.program, split_axis(node)
    value, parts, start = context[node.inputs[node.op == "SPLIT"]], [], 0
    if len(node.outputs) > 1:
        program.settle(value)
    for output in node.outputs:
        size = 1 if node.op == "UNPACK" else output.shape[axis]
        parts.append(
            program.slice(value, [0] * axis + [start], (*value.shape[:axis], size, *value.shape[axis + 1 :]))
        )
        start += size
    return parts


@rule("CONCATENATION PACK")
def _concatenate(context: Context, node: Node) -> Value:
    program, output = context.program, node.outputs[0]
    axis = normalized_axis(node.options["axis"], max(output.rank, 1))

    def part(tensor: Tensor) -> Value:
        if node.op == "PACK" or not tensor.shape:
            return program.reshape(context[tensor], (*tensor.shape[:axis], 1, *tensor.shape[axis:]))
        if (
            output.type == "UINT8"
            and is_quantized(output)
            and scale_and_zero(tensor) != scale_and_zero(output)
        ):
            ratio = factor(scale_of(tensor) / scale_of(output))
            return context.map(lambda x: from_steps(steps(x, tensor) * ratio, output), tensor)
        return context[tensor]

    parts = [part(tensor) for tensor in node.inputs]
    return parts[0] if len(parts) == 1 else program.concatenate(parts, axis)


@rule("PAD PADV2", known=[1])
def _pad(context: Context, node: Node) -> Value:
    value, given = context[node.inputs[0]], node.optional(2)
    fill = (
        context.program.settle(context[given]) if given else Value.filled((), stored_zero(node), value.dtype)
    )
    return context.program.pad(value, pad_widths(node), fill) if value.shape else value


@rule("BROADCAST_TO", known=[1])
def _broadcast_to(context: Context, node: Node) -> Value:
    return context.program.broadcast(context[node.inputs[0]], node.outputs[0].shape)


@rule("FILL", known=[0])
def _fill(context: Context, node: Node) -> Value:
    return context.program.broadcast(
        context.program.reshape(context[node.inputs[1]], ()), node.outputs[0].shape
    )


@rule("TILE", known=[1])
def _tile(context: Context, node: Node) -> Value:
    value, program = context[node.inputs[0]], context.program
    copies = [whole // own for whole, own in zip(node.outputs[0].shape, value.shape, strict=True)]
    spaced = program.reshape(value, _interleaved([1] * len(copies), list(value.shape)))
    return program.broadcast(spaced, _interleaved(copies, list(value.shape)))


@rule("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def _blocks(context: Context, node: Node) -> Value:
    value, block = context[node.inputs[0]], node.options["block_size"]
    batch, height, width, depth = value.shape
    if node.op == "DEPTH_TO_SPACE":
        split = (batch, height, width, block, block, depth // block**2)
    else:
        split = (batch, height // block, block, width // block, block, depth)
    return context.program.transpose(context.program.reshape(value, split), (0, 1, 3, 2, 4, 5))


def _interleaved(*columns: list[int]) -> tuple[int, ...]:
    return tuple(item for row in zip(*columns, strict=True) for item in row)


@rule("SPACE_TO_BATCH_ND", known=[1, 2])
def _space_to_batch(context: Context, node: Node) -> Value:
    program, value = context.program, context[node.inputs[0]]
    blocks, pads = node.inputs[1].value.tolist(), [tuple(pair) for pair in node.inputs[2].value.tolist()]
    count, rest = len(blocks), value.shape[1 + len(blocks) :]
    fill, sizes = Value.filled((), stored_zero(node), value.dtype), list(node.outputs[0].shape[1 : 1 + count])
    value = program.pad(value, [(0, 0), *pads, *[(0, 0)] * len(rest)], fill)
    value = program.reshape(value, (value.shape[0], *_interleaved(sizes, blocks), math.prod(rest)))
    return program.transpose(value, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))


@rule("BATCH_TO_SPACE_ND", known=[1, 2])
def _batch_to_space(context: Context, node: Node) -> Value:
    program, value, shape = context.program, context[node.inputs[0]], node.outputs[0].shape
    blocks, crops = node.inputs[1].value.tolist(), node.inputs[2].value[:, 0].tolist()
    count, sizes, rest = len(blocks), value.shape[1 : 1 + len(blocks)], value.shape[1 + len(blocks) :]
    value = program.reshape(value, (*blocks, shape[0], *sizes, math.prod(rest)))
    order = (count, *_interleaved(list(range(count + 1, 2 * count + 1)), list(range(count))), 2 * count + 1)
    uncropped = (shape[0], *np.multiply(sizes, blocks).tolist(), *rest)
    return program.slice(program.reshape(program.transpose(value, order), uncropped), (0, *crops), shape)
