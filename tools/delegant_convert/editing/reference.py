"""Asks the reference operators about a draft's nodes: their shapes, and their results on constants."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

import delegant_builtins
from delegant import DependsOnData, GraphBuilder, Node, Operator, Registry, Shape, Tensor
from delegant_convert.editing.values import Op, Value


@cache
def operators() -> dict[str, Operator]:
    registry = Registry("builtin")
    delegant_builtins.delegant_register_ops(registry)
    return {operator.name: operator for operator in registry.operators}


@cache
def default_options(name: str) -> dict[str, Any]:
    return dict(GraphBuilder().node(name, [], []).options)


def is_pure(op: Op) -> bool:
    """Whether the op's results depend on its inputs alone, and it does nothing else."""
    operator = None if op.is_custom else operators().get(op.name)
    return bool(operator and operator.pure) and not any(value.is_variable for value in op.present_inputs)


def tensor_like(value: Value, shape: Shape, data: np.ndarray | None = None) -> Tensor:
    return Tensor(0, value.name, shape, value.type, value.quantization, data)


def _node(op: Op, inputs: Sequence[Any], shapes: Sequence[Shape | None]) -> Node:
    outputs = tuple(
        Tensor(0, value.name, shape or (), value.type, value.quantization, is_dynamic=shape is None)
        for value, shape in zip(op.outputs, shapes, strict=True)
    )
    return Node(0, op.name, tuple(inputs), outputs, op.options)


def output_shapes(op: Op, inputs: Sequence[Tensor | None]) -> Sequence[Shape | None]:
    """Each output's shape, or None where it depends on data. Raises ValueError if the inputs do not fit."""
    operator, unknown = None if op.is_custom else operators().get(op.name), [None] * len(op.outputs)
    if operator is None or operator.shapes is None or operator.uses_host:
        return unknown
    try:
        shapes = operator.shapes(_node(op, inputs, unknown))
    except DependsOnData:
        return unknown
    return [shape and tuple(map(int, shape)) for shape in shapes] if shapes else unknown


def evaluate(
    op: Op, arrays: Sequence[np.ndarray | None], limit: int | None = None
) -> list[np.ndarray] | None:
    """The results of a pure op, or None if no kernel takes it or they would pass `limit` elements."""
    if not is_pure(op) or (operator := operators()[op.name]).uses_host:
        return None
    inputs = [
        None if array is None else tensor_like(value, array.shape, array)
        for value, array in zip(op.inputs, arrays, strict=True)
    ]
    try:
        node = _node(op, inputs, output_shapes(op, inputs))
        if limit is not None and sum(tensor.size for tensor in node.outputs) > limit:
            return None
        kernel = operator.implementation
        with np.errstate(all="ignore"):
            results = (kernel(node) if isinstance(kernel, type) else kernel)(node, *arrays)
    except (ValueError, IndexError):
        return None  # The node may sit in a branch that never runs.
    results = results if isinstance(results, tuple | list) else [results]
    return [np.asarray(result, value.dtype) for result, value in zip(results, op.outputs, strict=True)]
