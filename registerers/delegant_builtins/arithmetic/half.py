"""Lets float32 kernels serve float16 and bfloat16 too, rounding once at the end."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from delegant import Node, Shape, ShapeRule, Tensor
from delegant_builtins.arithmetic.values import Array
from delegant_builtins.family import Family, Implementation

_HALVES = ("FLOAT16", "BFLOAT16")


def _widened(node: Node, half: str) -> Node:
    def widen(tensor: Tensor) -> Tensor:
        return replace(tensor, type="FLOAT32") if tensor and tensor.type == half else tensor

    return replace(node, inputs=tuple(map(widen, node.inputs)), outputs=tuple(map(widen, node.outputs)))


class FloatFamily(Family):
    """An op that takes FLOAT32 also takes the 16-bit floats, and its rule and kernel see only FLOAT32."""

    def op(
        self, name: str, *, shapes: ShapeRule, types: str = "", typed_input: int = 0, **settings: Any
    ) -> Callable[[Implementation], Implementation]:
        def rule(node: Node) -> Sequence[Shape | None] | None:
            type = node.inputs[typed_input].type
            return shapes(_widened(node, type) if type in _HALVES else node)

        types = types.replace("FLOAT32", " ".join(("FLOAT32", *_HALVES)))
        register = super().op(name, shapes=rule, types=types, typed_input=typed_input, **settings)

        def declare(kernel: Implementation) -> Implementation:
            def run(node: Node, *inputs: Array) -> Array:
                half, output = node.inputs[typed_input], node.outputs[0]
                if 0 in output.shape and len(node.outputs) == 1 and not output.is_dynamic:
                    return np.empty(output.shape, output.dtype)  # Its other sizes may be too large to walk.
                if half.type not in _HALVES:
                    return kernel(node, *inputs)
                wide = (x if x is None or x.dtype != half.dtype else x.astype(np.float32) for x in inputs)
                return kernel(_widened(node, half.type), *wide).astype(output.dtype)

            register(run)
            return kernel

        return declare
