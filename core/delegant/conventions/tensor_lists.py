"""Recognizes how TensorFlow's converter writes one item of a list, as every recurrent loop does.

It joins `rows[:index]`, the item and `rows[index + 1:]`. Both slices have shapes that depend on data, so
shape rules alone cannot tell that the result is as large as `rows`.
"""

from typing import NamedTuple

from delegant.model.graph import Graph, Tensor


class RowUpdate(NamedTuple):
    """A copy of `rows` with `row` in place of `rows[index : index + 1]`. `index` has not been checked."""

    rows: Tensor
    row: Tensor
    index: Tensor


def row_update(graph: Graph, tensor: Tensor) -> RowUpdate | None:
    """What `tensor` amounts to, if it is such a result. `graph` has its shapes worked out."""
    while (cast := _operands(graph, tensor, "CAST", 1)) and cast[0].type == tensor.type:
        tensor = cast[0]
    if not (parts := _operands(graph, tensor, "CONCATENATION", 3)):
        return None
    head, row, tail = _operands(graph, parts[0], "SLICE", 3), parts[1], _operands(graph, parts[2], "SLICE", 3)
    if not head or not tail or (rows := head[0]).index != tail[0].index or rows.is_dynamic or row.is_dynamic:
        return None
    if not rows.rank or row.shape != (1, *rows.shape[1:]):
        return None
    if not (_holds(head[1], [0] * rows.rank) and _holds(tail[2], [-1] * rows.rank)):
        return None
    index = _leading_scalar(graph, head[2], [-1] * (rows.rank - 1))
    following = _leading_scalar(graph, tail[1], [0] * (rows.rank - 1))
    terms = _operands(graph, following, "ADD", 2) if following else ()
    if not (index and terms and terms[0].index == index.index and _holds(terms[1], [1])):
        return None
    return RowUpdate(rows, row, index)


def _operands(graph: Graph, tensor: Tensor, op: str, count: int) -> tuple[Tensor, ...]:
    """The inputs of the node that writes `tensor`, if it is a plain `op` that works along the first axis."""
    node = graph.producer(tensor)
    if not node or node.is_custom or node.op != op or len(node.present_inputs) != count:
        return ()
    is_plain = node.options.get("fused_activation_function", "NONE") == "NONE" and not node.options.get(
        "axis"
    )
    is_copy = not tensor.quantization and not any(operand.quantization for operand in node.present_inputs)
    return tuple(node.present_inputs) if is_plain and is_copy else ()


def _holds(tensor: Tensor, values: list[int]) -> bool:
    return tensor.data is not None and tensor.size == len(values) and tensor.data.ravel().tolist() == values


def _leading_scalar(graph: Graph, vector: Tensor, rest: list[int]) -> Tensor | None:
    """The tensor that gives the first element of a vector whose other elements are `rest`."""
    if rest:
        parts = _operands(graph, vector, "CONCATENATION", 2)
        if not parts or not _holds(parts[1], rest):
            return None
        vector = parts[0]
    source = _operands(graph, vector, "RESHAPE", 2)
    return source[0] if source and source[0].size == 1 and not source[0].is_dynamic else None
