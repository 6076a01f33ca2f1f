"""Subgraphs, variables, tables and random numbers."""

from typing import Any

import numpy as np

from delegant import GraphBuilder, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import Sketch


def _branch(s: Sketch, op: str, *operands: Tensor) -> int:
    return s.body(operands, lambda builder, a, b: [builder.op(op, a, b)])


@recipe("IF STABLEHLO_CASE STABLEHLO_COMPOSITE", "float32 int32")
def _branches(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    y = s.input(x.shape)
    first = _branch(s, "ADD", x, y)
    if s.op == "STABLEHLO_COMPOSITE":
        return s.apply(x, y, name="example.add", decomposition_subgraph_index=first)
    second = _branch(s, "MUL", x, y)
    if s.op == "IF":
        condition = s.fed([np.array([choice]) for choice in (True, False, True)], "BOOL")
        return s.apply(condition, x, y, like=x, then_subgraph_index=first, else_subgraph_index=second)
    index = s.fed([np.array(choice, np.int32) for choice in (0, 1, 7)], "INT32")
    return s.apply(index, x, y, like=x, branch_subgraph_indices=(first, second))


@recipe("WHILE", "float32 int32")
def _loop(s: Sketch) -> list[Tensor]:
    x, counter = s.input(s.shape()), s.fed([np.array([start], np.int32) for start in (0, 2, 5)], "INT32")
    step = s.constant(x.shape[-1:]).value

    def body(builder: GraphBuilder, count: Tensor, value: Tensor) -> list[Tensor]:
        return [builder.op("ADD", count, [1]), builder.op("SUB", builder.op("ADD", value, value), step)]

    condition = s.body([counter, x], lambda builder, count, _: [builder.op("LESS", count, [4], dtype="BOOL")])
    options: dict[str, Any] = {
        "cond_subgraph_index": condition,
        "body_subgraph_index": s.body([counter, x], body),
    }
    return s.node([counter, x], [*s.copies(counter, 1), *s.copies(x, 1)], **options)


def _handle(builder: GraphBuilder, op: str, **options: Any) -> Tensor:
    handle = builder.tensor((1,) if op == "HASHTABLE" else (), "RESOURCE")
    builder.node(op, [], [handle], options)
    return handle


@recipe("CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", "float32 int32")
def _running_total(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    start = s.constant(x.shape).value

    def initialize(builder: GraphBuilder) -> list[Tensor]:
        builder.node("ASSIGN_VARIABLE", [_handle(builder, "VAR_HANDLE", shared_name="total"), start], [])
        return []

    s.node([], [], "CALL_ONCE", init_subgraph_index=s.body([], initialize))
    handle = _handle(s.builder, "VAR_HANDLE", shared_name="total")
    total = s.apply(x, s.apply(handle, op="READ_VARIABLE", like=x), op="ADD")
    s.node([handle, total], [], "ASSIGN_VARIABLE")
    return total


@recipe("HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE", "int64")
def _table(s: Sketch) -> list[Tensor]:
    table = _handle(s.builder, "HASHTABLE", table_id=1, key_dtype="INT64", value_dtype="STRING")
    s.node(
        [table, np.array([0, 2, 3], np.int64), np.array([b"zero", b"two", b"three"])], [], "HASHTABLE_IMPORT"
    )
    keys = s.indices((s.size(),), 5, "INT64", fed=1)
    found = s.node([table, keys, np.array([b"none"])], ["STRING"], "HASHTABLE_FIND")
    return [*found, *s.node([table], ["INT64"], "HASHTABLE_SIZE")]


@recipe("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", "float32")
def _random(s: Sketch) -> list[Tensor]:
    if s.op == "MULTINOMIAL":
        return s.node([s.input(s.shape(2, 2)), s.fixed(s.size())], ["INT64"], seed=1, seed2=s.size())
    return s.node([s.fixed(s.shape())], ["FLOAT32"], seed=1, seed2=s.size())


@recipe("STABLEHLO_RNG_BIT_GENERATOR", "uint32 uint64")
def _random_bits(s: Sketch) -> list[Tensor]:
    state = s.input((2,), type="UINT64")
    outputs = [*s.copies(state, 1), s.builder.tensor(s.shape(1, 2), s.type)]
    return s.node([state], outputs, algorithm=s.pick("PHILOX", "THREEFRY"))
