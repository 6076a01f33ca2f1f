"""The rule for ops that have none, where the user allows custom ops."""

from typing import Any

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.sources.graph import SourceNode


def as_custom_op(graph: Emitter, node: SourceNode, *inputs: Value) -> list[Value]:
    """Keeps the op's name, and its plain attributes as options."""
    if not all(isinstance(value, Value) for value in inputs):
        raise ValueError("a custom op can take only tensors")
    options = {name: node[name] for name in sorted(node.stored) if name[0] != "_" and _is_plain(node[name])}
    types, shapes = node.output_types, node.output_shapes
    types += types[-1:] * (len(shapes) - len(types))
    outputs = [(type, shapes[place] if place < len(shapes) else None) for place, type in enumerate(types)]
    return graph.custom(node.op, inputs, outputs, options)


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, list | tuple)
        else isinstance(value, str | int | float)
    )
