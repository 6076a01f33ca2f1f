"""Moves constant arithmetic into weights and biases, which is all that is left of a batch normalization."""

import math
from typing import Any, NamedTuple

import numpy as np

from delegant_convert.editing import Draft, Op, Operand, Value, shapes
from delegant_convert.passes.layout import written_shape


class _Layer(NamedTuple):
    channel_axis: int  # Of the weights, which are always input 1.
    bias: int


_LAYERS = {
    "CONV_2D": _Layer(0, 2),
    "DEPTHWISE_CONV_2D": _Layer(3, 2),
    "FULLY_CONNECTED": _Layer(0, 2),
    "TRANSPOSE_CONV": _Layer(0, 3),
    "CONV_3D": _Layer(4, 2),
}
_ROUNDING = {"FLOOR", "CEIL", "ROUND", "CAST", "FLOOR_MOD", *shapes.COMPARISONS}


def _is_plain(op: Op) -> bool:
    return op.output.type == "FLOAT32" and op.options["fused_activation_function"] == "NONE"


def _with_constant(op: Op | None, *names: str) -> tuple[Value, np.ndarray] | None:
    """The operands of float arithmetic on a tensor and a constant that does not enlarge it."""
    if op is None or op.name not in names or not _is_plain(op):
        return None
    x, other = op.inputs[::-1] if op.name in ("ADD", "MUL") and op.inputs[1].data is None else op.inputs
    if (
        other.data is None
        or x.data is not None
        or (other.rank and (x.shape is None or x.shape != op.output.shape))
    ):
        return None
    return x, other.data


def merge_arithmetic(draft: Draft) -> bool:
    """Brings a run of arithmetic with constants down to at most one MUL and one ADD."""

    def merge(draft: Draft, op: Op) -> Value | None:
        if (found := _with_constant(op, "ADD", "MUL", "SUB", "DIV")) is None:
            return None
        x, values = found
        if op.name == "SUB":
            return draft.op("ADD", x, -values)
        if op.name == "DIV":
            # A reciprocal may be off in the last bit, which rounding would turn into a whole step.
            is_safe = not any(user.name in _ROUNDING for user in op.output.consumers)
            return (
                draft.op("MUL", x, 1 / values) if is_safe and np.abs(values).min(initial=1) > 1e-30 else None
            )
        if (values == (op.name == "MUL")).all():
            return x
        if op.name == "MUL" and values.size == 1 and not values and x.shape and x.shape[-1] > 1:
            # LiteRT's XNNPACK takes a product with one zero for a scalar, and so loses its shape.
            return draft.op("MUL", x, np.zeros(x.shape[-1], np.float32))
        if not draft.is_private(x):
            return None
        if same := _with_constant(x.producer, op.name):
            return draft.op(op.name, same[0], same[1] * values if op.name == "MUL" else same[1] + values)
        shift = _with_constant(x.producer, "ADD") if op.name == "MUL" else None
        if shift and draft.is_private(shift[0]) and (scale := _with_constant(shift[0].producer, "MUL")):
            return draft.op("ADD", draft.op("MUL", scale[0], scale[1] * values), shift[1] * values)
        return None

    with np.errstate(all="ignore"):
        return draft.rewrite(merge)


def _layer_behind(draft: Draft, x: Value, values: np.ndarray) -> Op | None:
    """The layer that makes `x`, if it can take on a constant that has one value for each channel."""
    layer = x.made_by(*_LAYERS)
    if not layer or not draft.is_private(x) or not _is_plain(layer) or not np.isfinite(values).all():
        return None
    bias = layer.optional(_LAYERS[layer.name].bias)
    is_by_channel = values.size == 1 or values.size == values.shape[-1]
    return layer if is_by_channel and layer.inputs[1].is_static and not (bias and bias.data is None) else None


def _bias_of(layer: Op) -> np.ndarray:
    axis, position = _LAYERS[layer.name]
    bias = layer.optional(position)
    return bias.value if bias else np.zeros(layer.inputs[1].dims[axis], np.float32)


def _rebuilt(draft: Draft, layer: Op, weights: Value, bias: np.ndarray) -> Value:
    inputs: list[Operand] = list(layer.inputs[: _LAYERS[layer.name].bias])
    inputs[1] = weights
    name = layer.output.name or weights.name
    return draft.redo(layer, [*inputs, draft.constant(bias, name=f"{name}/bias")])


def fold_batch_norm(draft: Draft) -> bool:
    """Folds a factor for each channel into the weights before it. The shift that follows is a bias."""

    def fold(draft: Draft, op: Op) -> Value | None:
        if not (found := _with_constant(op, "MUL")) or not (layer := _layer_behind(draft, *found)):
            return None
        if (weights := layer.inputs[1]).data is None:
            return None
        factors, trailing = found[1].ravel(), weights.rank - 1 - _LAYERS[layer.name].channel_axis
        scaled = np.multiply(weights.data, factors.reshape(-1, *[1] * trailing), order="C")
        return _rebuilt(draft, layer, draft.constant(scaled, name=weights.name), _bias_of(layer) * factors)

    return draft.rewrite(fold)


def fuse_bias(draft: Draft) -> bool:
    def add_to(x: Value, values: np.ndarray) -> Value | None:
        layer = _layer_behind(draft, x, values)
        return _rebuilt(draft, layer, layer.inputs[1], _bias_of(layer) + values.ravel()) if layer else None

    def fuse(draft: Draft, op: Op) -> Value | None:
        if not (found := _with_constant(op, "ADD")):
            return None
        x, values = found
        total = x.made_by("ADD")  # As in a recurrent cell.
        if total and draft.is_private(x) and _is_plain(total):
            for term, other in (total.inputs, total.inputs[::-1]):
                if term.shape == x.shape and (biased := add_to(term, values)):
                    return draft.redo(total, [biased, other])
        return add_to(x, values)

    return draft.rewrite(fuse)


def lift_over_reshapes(draft: Draft) -> bool:
    """Moves a bias, a factor or an activation ahead of a RESHAPE, next to the layer that can absorb it."""

    def lift(draft: Draft, op: Op) -> Value | None:
        found = _with_constant(op, "ADD", "MUL")
        if not found and op.name not in ("RELU", "RELU6", "RELU_N1_TO_1"):
            return None
        x = found[0] if found else op.inputs[0]
        if not (reshape := x.made_by("RESHAPE")) or not draft.is_private(x) or not x.shape:
            return None
        source = reshape.inputs[0]
        if not source.made_by(*_LAYERS, "ADD", "MUL") or not draft.is_private(source) or not source.shape:
            return None
        if not found:
            return draft.redo(reshape, [draft.op(op.name, source), *reshape.inputs[1:]])
        if (row := _as_row(found[1], x.shape, source.shape[-1])) is None:
            return None
        return draft.redo(reshape, [draft.op(op.name, source, row), *reshape.inputs[1:]])

    return draft.rewrite(lift)


def _as_row(values: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
    """Values that broadcast to `shape`, as they would broadcast to the same elements in rows of `length`."""
    if values.size == 1:
        return values.reshape(())
    for count in range(1, len(shape) + 1):
        tail = shape[-count:]
        if min(tail) > 0 and math.prod(tail) == length and math.prod(values.shape[:-count]) == 1:
            return np.broadcast_to(values.reshape(values.shape[-count:]), tail).ravel()
    return None


def keep_dimensions(draft: Draft) -> bool:
    """Lets FULLY_CONNECTED take a tensor of any rank, in place of reshaping to a matrix and back."""

    def keep(draft: Draft, op: Op) -> Value | None:
        if op.name != "RESHAPE" or not (layer := op.inputs[0].made_by("FULLY_CONNECTED")):
            return None
        if not draft.is_private(layer.output) or not (flatten := layer.inputs[0].made_by("RESHAPE")):
            return None
        x, (channels, depth) = flatten.inputs[0], layer.inputs[1].dims
        if not x.shape or x.shape[-1] != depth or op.output.shape != (*x.shape[:-1], channels):
            return None
        return draft.op(
            layer.name, x, *layer.inputs[1:], type=None, **layer.options | {"keep_num_dims": x.rank != 2}
        )

    return draft.rewrite(keep)


def batch_steps(draft: Draft) -> bool:
    """Applies the input weights of an unrolled recurrent layer to all steps at once."""
    batched: dict[object, list[Value] | None] = {}

    def key(op: Op) -> tuple[object, ...]:
        return op.name, *op.inputs[1:], *op.options.items()

    def batch(draft: Draft, op: Op) -> Value | None:
        if op.name != "FULLY_CONNECTED" or not (unpack := op.inputs[0].made_by("UNPACK")):
            return None
        whole, wanted = unpack.inputs[0], key(op)
        if unpack.options["axis"] or not whole.shape or whole.rank != 3 or written_shape(whole.shape) is None:
            return None
        if any(x.data is None for x in op.present_inputs[1:]):
            return None
        if (unpack, wanted) not in batched:
            batched[unpack, wanted] = None
            if all(any(key(user) == wanted for user in step.consumers) for step in unpack.outputs):
                options: dict[str, Any] = op.options | {"keep_num_dims": True}
                products = draft.op(op.name, whole, *op.inputs[1:], **options)
                steps = [Value("FLOAT32", op.output.shape) for _ in unpack.outputs]
                batched[unpack, wanted] = draft.node("UNPACK", [products], steps, unpack.options).outputs
        results = batched[unpack, wanted]
        return results[unpack.outputs.index(op.inputs[0])] if results else None

    return draft.rewrite(batch)
