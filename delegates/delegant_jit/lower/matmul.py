"""FULLY_CONNECTED and BATCH_MATMUL."""

import math

from delegant import Host, Node, Shape, Tensor
from delegant.conventions.quantization import block_grid, is_blockwise
from delegant.conventions.weights import operands, weight_zero
from delegant_jit.fuse.program import Program, Storage, broadcast_order
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import DTYPES, View
from delegant_jit.layout.tiles import panel_width
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.products import contraction, product
from delegant_jit.lower.quantized import zero_of
from delegant_jit.lower.weighted import NARROW_WEIGHTS, Weighted, refuse_weights
from delegant_jit.targets import FLOAT_DOT


def _refuse(node: Node, host: Host) -> str | None:
    parts = operands(node)
    if node.options.get("weights_format", "DEFAULT") != "DEFAULT":
        return "shuffled weights have no compiled form"
    if parts.weights.data is None and parts.weights.type == parts.input.type == node.outputs[0].type:
        return None
    return refuse_weights(node, host)


def _swapped(program: Program, value: Value) -> Value:
    rank = len(value.shape)
    return program.transpose(value, (*range(rank - 2), rank - 1, rank - 2))


@rule("FULLY_CONNECTED BATCH_MATMUL", _refuse, constant_types=NARROW_WEIGHTS)
def _matmul(context: Context, node: Node) -> Value:
    op, program, tensor = Weighted(context, node), context.program, node.inputs[1]
    left, is_transposed = op.input, node.options.get("adj_y", True)
    depth, columns = tensor.shape[:-3:-1] if is_transposed else tensor.shape[-2:]
    if node.options.get("adj_x"):
        left = _swapped(program, left)
    if node.op == "FULLY_CONNECTED" and (len(left.shape) < 2 or left.shape[-1] != depth):
        left = program.reshape(left, (left.size // depth, depth))
    rows = node.outputs[0].shape[:-1] if node.op == "BATCH_MATMUL" else left.shape[:-1]
    if tensor.data is None:
        right = _swapped(program, context[tensor]) if is_transposed else context[tensor]
        return op.output(_of_two_inputs(op, left, right, (*rows, columns)))
    if is_blockwise(tensor):
        return _blockwise(op, left, tensor)
    array = tensor.data.swapaxes(-1, -2) if is_transposed else tensor.data
    weights = op.weights(array[..., None, :, :])  # The rows of one matrix share their weights.
    activations = op.activations(left, weights, depth, [len(left.shape) - 1])
    view = activations.view.permuted(broadcast_order(left.shape, (*rows, depth)))
    return op.output(product(program, activations, view, rows, weights, 1, op.start), activations.scale)


def _blockwise(op: Weighted, left: Value, tensor: Tensor) -> Value:
    """Each block is a product of its own, which is scaled and then added to the others."""
    assert tensor.quantization
    program, (columns, blocks) = op.program, block_grid(tensor)
    rows, depth = left.size // tensor.shape[1], tensor.shape[1] // blocks
    weights = op.weights(tensor.value.T.reshape(blocks, depth, columns))
    activations = op.activations(program.reshape(left, (rows, blocks, depth)), weights, depth, [1, 2])
    sums = product(program, activations, activations.view, (rows, blocks), weights, 1)
    scales = program.constant(tensor.quantization.scales.reshape(columns, blocks).T)
    scaled = program.map(lambda x, scale: x.cast("f32") * scale, sums, scales)
    return op.output(program.reduce(scaled, [1], "+"), activations.scale)


def _with_dense_rows(program: Program, value: Value, storage: Storage) -> View:
    view = program.stored(value, storage)
    return view if value.shape[-1] == 1 or view.strides[-1] == 1 else program.spill(value, storage)


def _of_two_inputs(op: Weighted, left: Value, right: Value, shape: Shape) -> Value:
    """A product whose right side is known only at run time, and so is packed then, if at all."""
    program, zero = op.program, zero_of(op.parts.input)
    dot = program.target.word_dot if left.dtype in ("i8", "u8") else FLOAT_DOT
    right = program.map(lambda x: x.shift(dot.right, -weight_zero(op.node)), right)
    if dot.group == 2:
        lefts, right = _with_dense_rows(program, left, (dot.left, -zero)), _paired(program, right)
    else:
        lefts = program.stored(left, (dot.left, -zero))
    lefts = lefts.permuted(broadcast_order(left.shape, shape))
    rights = _with_dense_rows(program, right, (right.dtype, 0)).permuted(broadcast_order(right.shape, shape))
    views = (
        lefts.with_strides((*lefts.strides[:-1], 0, lefts.strides[-1] * dot.group)),
        rights.with_strides((*rights.strides[:-2], 0, 1, rights.strides[-2])),
    )
    panel = panel_width(math.prod(shape[:-1]) // math.prod(right.shape[:-2]), shape[-1], dot, program.target)
    start = None if op.start is None else program.constant(op.start.astype(DTYPES[dot.total]))
    combine = "ordered" if op.input.dtype == "i16" else "+"
    stage = Stage("contract", shape, (), right.shape[-2:-1], (), combine, None, dot, panel)
    return contraction(program, stage, *views, start)


def _paired(program: Program, words: Value) -> Value:
    """Rows 2k and 2k + 1 side by side in one i32."""
    *batch, depth, columns = words.shape
    if depth % 2:
        words = program.pad(words, [*[(0, 0)] * len(batch), (0, 1), (0, 0)], Value.filled((), 0, "i16"))
    program.settle(words)
    shape, every_other = (*batch, (depth + 1) // 2, columns), (*[1] * len(batch), 2, 1)

    def joined(low: Expr, high: Expr) -> Expr:
        return low.cast("i32").apply("&", 0xFFFF).apply("|", high.cast("i32").apply("<<", 16))

    halves = (program.slice(words, (*[0] * len(batch), row), shape, every_other) for row in (0, 1))
    return program.map(joined, *halves)
