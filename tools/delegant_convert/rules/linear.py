"""Matrix products. One with constant weights becomes FULLY_CONNECTED, which runtimes pack ahead of time."""

from collections.abc import Iterable
from dataclasses import dataclass

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter, Size
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode

_ELLIPSIS = "0123456789"  # Labels for the axes that "..." stands for.


def _product(graph: Emitter, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    if b.data is None or b.rank != 2 or b.type != "FLOAT32" or a.shape is None:
        return graph.op("BATCH_MATMUL", a, b, adj_x=transpose_a, adj_y=transpose_b)
    if transpose_a:
        a = graph.transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    weights = b if transpose_b else graph.transpose(b, [1, 0])
    return graph.op("FULLY_CONNECTED", a, weights, None, keep_num_dims=a.rank > 2)


@rules.op("MatMul")
def matmul(graph: Emitter, node: SourceNode, a: Value, b: Value) -> Value:
    return _product(graph, a, b, node["transpose_a"], node["transpose_b"])


@rules.op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(graph: Emitter, node: SourceNode, a: Value, b: Value) -> Value:
    return _product(graph, a, b, node["adj_x"], node["adj_y"])


@dataclass
class _Term:
    """An operand of an einsum, with a label for each axis."""

    graph: Emitter
    value: Value
    labels: str

    def among(self, wanted: Iterable[str]) -> str:
        return "".join(label for label in self.labels if label in set(wanted))

    def sizes(self, labels: str) -> list[Size]:
        sizes = self.graph.sizes(self.value)
        return [sizes[self.labels.index(label)] for label in labels]

    def summed_to(self, kept: str) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.graph, self.graph.op("SUM", self.value, axes), self.among(kept)) if axes else self

    def ordered(self, labels: str) -> Value:
        return self.graph.transpose(self.value, map(self.labels.index, labels))

    def grouped(self, *groups: str) -> Value:
        """With one axis for each group of labels."""
        value = self.ordered("".join(groups))
        if all(len(group) == 1 for group in groups):
            return value
        return self.graph.reshape(value, [self.graph.product(self.sizes(group)) for group in groups])


@rules.op("Einsum")
def einsum(graph: Emitter, node: SourceNode, *operands: Value) -> Value:
    written, _, result = node["equation"].partition("->")
    terms, widest = [], 0
    for labels, value in zip(written.split(","), operands, strict=True):
        hidden = value.rank - len(labels.replace("...", ""))
        widest = max(widest, hidden)
        terms.append(_Term(graph, value, labels.replace("...", _ELLIPSIS[:hidden][::-1])))
        if len(set(terms[-1].labels)) < value.rank:
            raise ValueError(f"taking a diagonal, as {labels!r} does, is not supported")
    result = result.replace("...", _ELLIPSIS[:widest][::-1])
    if len(terms) == 1:
        return terms[0].summed_to(result).ordered(result)
    a, b = terms[0].summed_to(result + terms[1].labels), terms[1].summed_to(result + terms[0].labels)
    return _contract(graph, a, b, result).ordered(result)


def _contract(graph: Emitter, a: _Term, b: _Term, result: str) -> _Term:
    batch = "".join(label for label in result if label in a.labels and label in b.labels)

    def free(term: _Term) -> str:
        return term.among(set(result) - set(batch))

    # Choosing which side gives the rows spares the result a transposition.
    is_reversed = b.value.data is None and result == batch + free(b) + free(a)
    if b.value.data is None and (a.value.data is not None or is_reversed):
        a, b = b, a
    rows, columns, inner = free(a), free(b), a.among(set(b.labels) - set(batch))
    if b.value.data is not None and not batch:
        left = a.grouped(*rows, inner) if rows else a.grouped("", inner)
        product, leading = _product(graph, left, b.grouped(columns, inner), False, True), []
    else:
        flip = b.labels == batch + columns + inner
        right = b.grouped(*batch, columns, inner) if flip else b.grouped(*batch, inner, columns)
        product = _product(graph, a.grouped(*batch, rows, inner), right, False, flip)
        leading = graph.sizes(product)[:-2]
    sizes = [*leading, *a.sizes(rows), *b.sizes(columns)]
    return _Term(graph, graph.reshape(product, sizes), batch + rows + columns)
