"""What every convolution and matrix product shares: its number format, its bias and its rescaling."""

from collections.abc import Sequence

import numpy as np

from delegant import Host, Node
from delegant.conventions.quantization import block_grid, is_blockwise
from delegant.conventions.weights import applied_scales, operands, weight_scales, weight_zero
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import fma
from delegant_jit.ir.views import Pads
from delegant_jit.lower.context import Context
from delegant_jit.lower.products import (
    Activations,
    Weights,
    dynamic_activations,
    float_activations,
    integer_activations,
)
from delegant_jit.lower.quantized import TIE_BREAK, activated, zero_of

NARROW_WEIGHTS = ("INT4", "INT2")


def _has_plain_blocks(node: Node) -> bool:
    """Whether floats meet signed weights that are symmetric, in blocks along each sum."""
    source, weights = node.inputs[:2]
    is_signed = weights.type in ("INT8", *NARROW_WEIGHTS) and not (
        weights.quantization and weights.quantization.zero_points.any()
    )
    is_dense = node.op == "FULLY_CONNECTED" and source.type == "FLOAT32"
    return is_dense and is_signed and block_grid(weights)[0] == weights.shape[0]


def refuse_weights(node: Node, host: Host) -> str | None:
    parts = operands(node)
    if parts.weights.data is None:
        return "its weights are not constant"
    if is_blockwise(parts.weights) and not _has_plain_blocks(node):
        return "this kind of blockwise weights has no compiled form"
    if parts.weights.type == "INT16" and parts.input.type != "INT16":
        return "16-bit weights on this input have no compiled form"
    if node.options.get("fused_activation_function") in ("TANH", "SIGN_BIT"):
        return "its fused activation has no compiled form"
    return "integer sums as outputs have no compiled form" if node.outputs[0].type == "INT32" else None


class Weighted:
    def __init__(self, context: Context, node: Node) -> None:
        self.context, self.program, self.node = context, context.program, node
        self.parts = operands(node)
        self.kind, self.input = self.parts.kind, context[self.parts.input]
        # The bias that the sums begin with. One that cannot be among them is added at the end.
        bias = self.parts.bias.data if self.parts.bias and self.kind != "dynamic" else None
        is_wide = bias is not None and self.parts.input.type == "INT16" and np.abs(bias).max() >= 2**30
        self.start = None if bias is None or is_wide else bias.ravel()

    def weights(self, arranged: np.ndarray) -> Weights:
        # Early converters labelled a dynamic-range op's signed weights UINT8.
        return Weights(arranged.view(np.int8) if self.kind == "dynamic" else arranged, weight_zero(self.node))

    def quantizes(self, depth: int) -> bool:
        """That takes two passes over the input, which few columns or a short depth do not repay."""
        return self.kind == "dynamic" and depth >= 24 and self.node.outputs[0].shape[-1] >= 24

    def activations(
        self, value: Value, weights: Weights, depth: int, axes: Sequence[int], pads: Pads = ()
    ) -> Activations:
        if self.kind == "integer":
            return integer_activations(self.program, value, zero_of(self.parts.input), weights, depth, pads)
        if self.quantizes(depth):
            return dynamic_activations(self.program, value, axes, depth, pads)
        return float_activations(self.program, value, pads)

    def output(self, sums: Value, step: Value | None = None) -> Value:
        """The node's result, from sums whose last axis is the channel. `step` is a run-time input scale."""
        program, node, tensor = self.program, self.node, self.parts.bias
        bias = Value.filled((), 0, "f32")
        if tensor and self.start is None:
            bias = program.reshape(self.context[tensor], (tensor.size,))
        if self.kind == "float":
            return program.map(lambda x, b: activated(x + b, node), sums, bias)
        if self.kind == "dynamic":
            one = Value.filled((), 1, "f32")
            scales, step = (
                one if is_blockwise(self.parts.weights) else program.constant(weight_scales(node)),
                step or one,
            )
            return program.map(
                lambda x, a, s, b: activated(fma(x.cast("f32") * a, s, b), node), sums, step, scales, bias
            )
        factors = applied_scales(node) * TIE_BREAK
        is_bounded = bool(factors.max() < 0.5) and self.parts.input.type != "INT16"
        scales = program.constant(factors.astype(np.float32))
        return program.map(
            lambda x, b, s: activated((x.cast("f32") + b.cast("f32")) * s, node, is_bounded),
            sums,
            bias,
            scales,
        )
