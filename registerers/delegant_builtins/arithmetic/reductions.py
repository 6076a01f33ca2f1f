"""Ops that combine the values along some axes."""

import math

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.quantization import quantize, scale_and_zero, stored_range
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    is_quantized,
    output_of,
    plain_map,
    require_scales_or_none,
    require_symmetric_int16,
)
from delegant_builtins.arithmetic.values import Array, centered, scale_of, stored
from delegant_builtins.checks import checked_axis, require, require_same_type, require_type

family = FloatFamily()

_NUMBERS = f"FLOAT32 INT64 INT32 {QUANTIZED}"


def _resolved(axes: Array, rank: int) -> Shape:
    """The distinct axes, in order. A scalar has none, whatever is asked."""
    return tuple(sorted({checked_axis(axis, rank) for axis in axes.ravel().tolist()})) if rank else ()


def _reduced_shape(node: Node) -> list[Shape]:
    x, listed = node.inputs
    require_same_type(x, output_of(node))
    require_type(listed, "INT32")
    require_scales_or_none(x, output_of(node))
    require_symmetric_int16(x, output_of(node))
    axes = _resolved(listed.value, x.rank) if listed.size else ()
    if node.options["keep_dims"]:
        return [tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))]
    return [tuple(size for axis, size in enumerate(x.shape) if axis not in axes)]


def _selection_shape(node: Node) -> list[Shape]:
    x, output = node.inputs[0], output_of(node)
    if is_quantized(x):
        require(scale_and_zero(x) == scale_and_zero(output), f"{output} must be quantized as {x} is")
    return _reduced_shape(node)


def _terms(node: Node, x: Array, axes: Array) -> Array:
    """The input as [term, *output shape]."""
    reduced = _resolved(axes, x.ndim)
    count = math.prod(x.shape[axis] for axis in reduced)
    return np.moveaxis(x, reduced, range(len(reduced))).reshape(count, *node.outputs[0].shape)


def _quantized_total(node: Node, terms: Array, divisor: int) -> Array:
    x, output = node.inputs[0], node.outputs[0]
    factor = fixed_point.quantize_multiplier(scale_of(x) / scale_of(output))
    sums = centered(terms, x).sum(axis=0)
    return stored(node, fixed_point.rescale(sums, fixed_point.divided_multiplier(factor, divisor)))


@family.op("SUM", shapes=_reduced_shape, versions=3, inputs=2, types=f"{_NUMBERS} BOOL")
def reduce_sum(node: Node, x: Array, axes: Array) -> Array:
    terms = _terms(node, x, axes)
    return _quantized_total(node, terms, 1) if is_quantized(node.inputs[0]) else terms.sum(0, x.dtype)


@family.op("MEAN", shapes=_reduced_shape, versions=3, inputs=2, types=_NUMBERS)
def mean(node: Node, x: Array, axes: Array) -> Array:
    terms = _terms(node, x, axes)
    if x.dtype == np.float32:
        return terms.sum(axis=0) / len(terms)
    if not len(terms):
        return np.zeros(terms.shape[1:], x.dtype)
    if is_quantized(node.inputs[0]):
        return _quantized_total(node, terms, len(terms))
    return fixed_point.divide_toward_zero(terms.sum(0, np.int64), len(terms)).astype(x.dtype)


@family.op("REDUCE_PROD", shapes=_reduced_shape, versions=2, inputs=2, types=_NUMBERS)
def reduce_prod(node: Node, x: Array, axes: Array) -> Array:
    source, output, terms = node.inputs[0], node.outputs[0], _terms(node, x, axes)
    if not is_quantized(source):
        return terms.prod(0, x.dtype)
    if not len(terms):
        return quantize(np.ones(output.shape, np.float32), output)
    # Each factor takes an equal share of the rescaling, which keeps the running product in range.
    share = scale_of(source) / scale_of(output) ** (1 / len(terms))
    multiplier, (product, *factors) = fixed_point.quantize_multiplier(share), centered(terms, source)
    for factor in (*factors, 1):
        product = fixed_point.rescale_wide(fixed_point.widen(product) * factor, multiplier).astype(np.int32)
    return stored(node, fixed_point.widen(product))


def _extreme(node: Node, terms: Array, extreme: np.ufunc) -> Array:
    """NaN is passed over. With no terms, the result is the far end of the type's range."""
    if len(terms):
        return extreme.reduce(terms)
    output, largest = node.outputs[0], np.finfo(np.float32).max
    low, high = {"FLOAT32": (-largest, largest), "BOOL": (0, 1)}.get(output.type) or stored_range(output)
    return np.full(output.shape, low if extreme is np.fmax else high, output.dtype)


@family.op("REDUCE_MAX", shapes=_selection_shape, versions=3, inputs=2, types=f"{_NUMBERS} BOOL")
def reduce_max(node: Node, x: Array, axes: Array) -> Array:
    return _extreme(node, _terms(node, x, axes), np.fmax)


@family.op("REDUCE_MIN", shapes=_selection_shape, versions=3, inputs=2, types=f"{_NUMBERS} BOOL")
def reduce_min(node: Node, x: Array, axes: Array) -> Array:
    return _extreme(node, _terms(node, x, axes), np.fmin)


@family.op("REDUCE_ANY", shapes=_reduced_shape, inputs=2, types="BOOL")
def reduce_any(node: Node, x: Array, axes: Array) -> Array:
    return _terms(node, x, axes).any(axis=0)


@family.op("REDUCE_ALL", shapes=_reduced_shape, inputs=2, types="BOOL")
def reduce_all(node: Node, x: Array, axes: Array) -> Array:
    return _terms(node, x, axes).all(axis=0)


def _single_axis(node: Node) -> int:
    x, axis = node.inputs
    require_type(axis, "INT32 INT64")
    require(axis.size == 1, f"{axis} must hold one axis")
    return checked_axis(axis.value.item(), x.rank)


def _index_type(node: Node) -> list[str]:
    wanted = node.options["output_type"]
    return [wanted if wanted in ("INT32", "INT64") else output_of(node).type]


def _arg_shape(node: Node) -> list[Shape]:
    require_type(output_of(node), "INT32 INT64")
    shape, axis = node.inputs[0].shape, _single_axis(node)
    require(shape[axis], f"axis {axis} of {node.inputs[0]} is empty")
    return [shape[:axis] + shape[axis + 1 :]]


def _first_extreme(node: Node, x: Array, axis: Array, extreme: np.ufunc) -> Array:
    """NaN is passed over, where NumPy's own search would stop at it."""
    is_extreme = x == extreme.reduce(x, axis.item(), keepdims=True)
    return is_extreme.argmax(axis.item()).astype(node.outputs[0].dtype)


@family.op(
    "ARG_MAX", shapes=_arg_shape, versions=3, inputs=2, types=f"{_NUMBERS} BOOL", output_types=_index_type
)
def arg_max(node: Node, x: Array, axis: Array) -> Array:
    return _first_extreme(node, x, axis, np.fmax)


@family.op(
    "ARG_MIN", shapes=_arg_shape, versions=3, inputs=2, types=f"{_NUMBERS} BOOL", output_types=_index_type
)
def arg_min(node: Node, x: Array, axis: Array) -> Array:
    return _first_extreme(node, x, axis, np.fmin)


def _cumsum_shape(node: Node) -> list[Shape]:
    axis = node.inputs[1]
    require_type(axis, "INT32")
    require(axis.size == 1, f"{axis} must hold one axis")
    if axis.data is not None:
        _single_axis(node)
    return plain_map(node)


@family.op("CUMSUM", shapes=_cumsum_shape, inputs=2, types="FLOAT32 INT64 INT32")
def cumsum(node: Node, x: Array, axis: Array) -> Array:
    axis, step = checked_axis(axis.item(), x.ndim), -1 if node.options["reverse"] else 1
    sums = x.swapaxes(0, axis)[::step].cumsum(0, x.dtype)
    if node.options["exclusive"]:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return sums[::step].swapaxes(0, axis)
