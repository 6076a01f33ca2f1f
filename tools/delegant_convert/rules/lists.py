"""Tensor lists, which the format lacks. One is separate values while it can be, and then one tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from delegant import Shape
from delegant_convert.editing import Value, shapes
from delegant_convert.lowering.emitter import Emitter, Size
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.rules.movement import stacked, unstacked
from delegant_convert.sources.graph import SourceNode


@dataclass(frozen=True, eq=False)
class TensorList:
    type: str
    length: Value
    element: Shape | None
    items: Mapping[int, Value] = field(default_factory=dict)  # Those not listed are zeros.
    whole: Value | None = None  # If given, it holds every item, and `items` is empty.

    @classmethod
    def of(cls, graph: Emitter, whole: Value) -> "TensorList":
        length = graph.op("GATHER", graph.shape(whole), 0)
        return cls(whole.type, length, whole.shape and whole.shape[1:], whole=whole)

    def of_zeros(self, graph: Emitter, sizes: Sequence[Size], count: Value | None = None) -> "TensorList":
        whole = graph.op("FILL", graph.vector([count or self.length, *sizes]), graph.constant(0, self.type))
        return replace(self, whole=whole)

    def tensor(self, graph: Emitter) -> Value:
        """An item that was never set has size 1 wherever its size is unknown."""
        if self.whole:
            return self.whole
        if not self.items:
            return self.of_zeros(graph, [max(n, 1) for n in self.element or ()]).tensor(graph)
        blank = graph.op("FILL", graph.shape(next(iter(self.items.values()))), graph.constant(0, self.type))
        return stacked(graph, [self.items.get(index, blank) for index in range(int(self.length.value))])


@rules.op("TensorListReserve")
def reserve(graph: Emitter, node: SourceNode, element: Value, length: Value) -> TensorList:
    sizes = shapes.sizes_in(element)
    shape = tuple(sizes.tolist()) if sizes is not None and sizes.ndim else None
    return TensorList(node["element_dtype"], length, shape)


@rules.op("TensorListFromTensor")
def from_tensor(graph: Emitter, node: SourceNode, x: Value, element: Value) -> TensorList:
    return TensorList.of(graph, x)


@rules.op("TensorListLength")
def length_of(graph: Emitter, node: SourceNode, items: TensorList) -> Value:
    return items.length


@rules.op("TensorListStack")
def stack(graph: Emitter, node: SourceNode, items: TensorList, element: Value) -> Value:
    return items.tensor(graph)


@rules.op("TensorListConcatV2")
def concatenate(graph: Emitter, node: SourceNode, items: TensorList, *hints: Value) -> Value:
    whole = items.tensor(graph)
    return graph.reshape(whole, [-1, *graph.sizes(whole)[2:]])


@rules.op("TensorListGather")
def gather(graph: Emitter, node: SourceNode, items: TensorList, indices: Value, *element: Value) -> Value:
    whole = items.tensor(graph)
    return whole if _is_every_index(indices, items.length) else graph.op("GATHER", whole, indices)


def _is_every_index(indices: Value, length: Value) -> bool:
    if indices.data is not None and length.data is not None:
        return np.array_equal(indices.data, np.arange(int(length.data)))
    op = indices.made_by("RANGE")
    return bool(op and op.inputs[0].data == 0 and op.inputs[1] is length and op.inputs[2].data == 1)


@rules.op("TensorListGetItem")
def get_item(graph: Emitter, node: SourceNode, items: TensorList, index: Value, *element: Value) -> Value:
    if index.data is None or items.length.data is None:
        return graph.op("GATHER", items.tensor(graph), index)
    if (place := int(index.data)) in items.items:
        return items.items[place]
    return unstacked(graph, items.tensor(graph), int(items.length.data))[place]


@rules.op("TensorListSetItem")
def set_item(graph: Emitter, node: SourceNode, items: TensorList, index: Value, item: Value) -> TensorList:
    grows = node.get("resize_if_index_out_of_bounds")
    if not items.whole and index.data is not None and items.length.data is not None:
        if grows and index.data >= items.length.data:
            items = replace(items, length=graph.op("ADD", index, 1))
        if not 0 <= index.data < items.length.value:
            raise ValueError(f"index {index.data} is outside a list of {items.length.data} items")
        return replace(items, element=item.shape, items={**items.items, int(index.data): item})
    if items.length.data == 1 and not grows:  # How Keras keeps the last step alone.
        return TensorList.of(graph, graph.op("EXPAND_DIMS", item, 0))
    whole = replace(items, element=item.shape).tensor(graph)
    if not whole.shape or whole.shape[1:] != item.shape:
        whole = graph.op("BROADCAST_TO", whole, graph.vector([items.length, *graph.sizes(item)]))
    if grows:
        missing = graph.op("MAXIMUM", graph.op("SUB", graph.op("ADD", index, 1), items.length), 0)
        zeros = items.of_zeros(graph, graph.sizes(item), missing).tensor(graph)
        items = TensorList.of(graph, whole := graph.op("CONCATENATION", whole, zeros))
    start = graph.vector([index] + [0] * item.rank)
    updated = graph.op("DYNAMIC_UPDATE_SLICE", whole, graph.op("EXPAND_DIMS", item, 0), start)
    updated.refine(whole.shape)
    return TensorList(items.type, items.length, item.shape, whole=updated)


# TensorFlow 1's arrays have a handle, and a "flow" that orders their ops. Here the flow is the list.


@rules.op("TensorArrayV3")
def array(graph: Emitter, node: SourceNode, length: Value) -> list[object]:
    if node["dynamic_size"]:
        raise ValueError("a TensorArray that grows is not supported; give it a size, and dynamic_size=False")
    return [graph.constant(0), TensorList(node["dtype"], length, node["element_shape"])]


@rules.op("TensorArrayScatterV3")
def array_scatter(
    graph: Emitter, node: SourceNode, _: Value, indices: Value, x: Value, items: TensorList
) -> TensorList:
    filled = TensorList.of(graph, x)
    is_whole = indices.made_by("RANGE") or _is_every_index(indices, filled.length)
    if not is_whole or items.items or items.whole:
        raise ValueError("only filling a whole new array is supported")
    return filled


@rules.op("TensorArrayReadV3")
def array_read(graph: Emitter, node: SourceNode, _: Value, index: Value, items: TensorList) -> Value:
    return get_item(graph, node, items, index)


@rules.op("TensorArrayWriteV3")
def array_write(
    graph: Emitter, node: SourceNode, _: Value, index: Value, item: Value, items: TensorList
) -> TensorList:
    return set_item(graph, node, items, index, item)


@rules.op("TensorArrayGatherV3")
def array_gather(graph: Emitter, node: SourceNode, _: Value, indices: Value, items: TensorList) -> Value:
    return gather(graph, node, items, indices)


@rules.op("TensorArraySizeV3")
def array_size(graph: Emitter, node: SourceNode, _: Value, items: TensorList) -> Value:
    return items.length
