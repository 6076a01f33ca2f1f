"""Recognizes how TensorFlow's converter writes one item of a list, as every recurrent loop does.

It joins `items[:i]`, the item and `items[i + 1:]`. Both slices have shapes that depend on data, so
shape rules alone cannot tell that the result is as large as `items`.
"""

from typing import NamedTuple

from delegant.model.graph import Graph, Node, Tensor


class ListUpdate(NamedTuple):
    """A copy of `items` with `item` in place of the one at `position`, which may be out of range."""

    items: Tensor
    item: Tensor
    position: Tensor
    nodes: tuple[Node, ...]  # Those that it stands for. Only the last one's output has other readers.


def list_updates(graph: Graph) -> dict[int, ListUpdate]:
    """The updates in a graph whose shapes are worked out, by the index of the tensor that each yields."""
    found = (_update(graph, node) for node in graph.nodes if node.op == "CONCATENATION" and node.is_dynamic)
    return {update.nodes[-1].outputs[0].index: update for update in found if update}


def _update(graph: Graph, join: Node) -> ListUpdate | None:
    if len(join.outputs) != 1 or not (parts := _operands(graph, join.outputs[0], "CONCATENATION", 3)):
        return None
    head, item, tail = (
        _operands(graph, parts[0], "SLICE", 3),
        parts[1],
        _operands(graph, parts[2], "SLICE", 3),
    )
    if not head or not tail or (items := head[0]).index != tail[0].index:
        return None
    if items.is_dynamic or item.is_dynamic or not items.rank or item.shape != (1, *items.shape[1:]):
        return None
    if not (_holds(head[1], [0] * items.rank) and _holds(tail[2], [-1] * items.rank)):
        return None
    position = _leading_scalar(graph, head[2], [-1] * (items.rank - 1))
    following = _leading_scalar(graph, tail[1], [0] * (items.rank - 1))
    terms = _operands(graph, following, "ADD", 2) if following else ()
    if not (position and terms and terms[0].index == position.index and _holds(terms[1], [1])):
        return None
    if {tensor.type for tensor in (*parts, *join.outputs)} != {items.type}:
        return None
    if not all(_sole_reader(graph, part) for part in parts[::2]):
        return None
    nodes = [*filter(None, map(graph.producer, parts[::2])), join]
    cast = _sole_reader(graph, join.outputs[0])
    if (
        cast
        and [t.type for t in cast.outputs] == [items.type]
        and _operands(graph, cast.outputs[0], "CAST", 1)
    ):
        nodes.append(cast)
    return ListUpdate(items, item, position, tuple(nodes))


def _sole_reader(graph: Graph, tensor: Tensor) -> Node | None:
    readers = graph.consumers(tensor)
    is_result = any(output.index == tensor.index for output in graph.outputs)
    return readers[0] if len(readers) == 1 and not is_result else None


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
