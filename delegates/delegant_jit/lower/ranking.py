"""Operators that find where the extreme values are."""

from delegant import Host, Node
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr, select
from delegant_jit.ir.views import NAMES
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.reduction import reduced_axes

_LAST, _LOWEST_KEY = 2**31 - 1, -(2**63)


@rule("ARG_MAX ARG_MIN", known=[1])
def _arg_extreme(context: Context, node: Node) -> Value:
    program, value, dtype = context.program, context[node.inputs[0]], NAMES[node.outputs[0].dtype]
    (axis,), combine = reduced_axes(node), node.op[-3:].lower()
    size, places = value.shape[axis], Value.positions(value.shape, axis)
    if value.dtype == "bool":
        value = program.map(lambda x: x.cast("u8"), value)
    if value.dtype in ("i8", "u8", "i16") and size <= 2**15:
        # One pass: the value goes in the high bits of a key, and the position breaks ties in the low ones.
        sign = -1 if combine == "max" else 1
        keys = program.map(lambda x, at: x.shift("i32") * (sign * 2**15) + at, value, places)
        return program.map(
            lambda key: key.apply("&", 2**15 - 1).cast(dtype), program.reduce(keys, [axis], "min")
        )
    best = program.reduce(program.settle(value), [axis], combine)
    hits = program.map(lambda x, top, at: select(x.apply("==", top), at, size), value, best, places)
    return program.map(
        lambda at: select(at.apply("<", size), at, 0).cast(dtype), program.reduce(hits, [axis], "min")
    )


def _refuse_top_k(node: Node, host: Host) -> str | None:
    return "ranking 64-bit values has no compiled form" if node.inputs[0].type == "INT64" else None


def _ordered_bits(bits: Expr) -> Expr:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits.apply("^", bits.apply(">>", 31).apply("&", _LAST))


def _key(x: Expr, at: Expr) -> Expr:
    """Sorts by value, and equal values by position. Adding zero makes -0.0 tie with 0.0."""
    rank = _ordered_bits(x.apply("+", 0).bits("i32")) if x.dtype == "f32" else x
    return rank.cast("i64").apply("<<", 32) + (-at + _LAST).cast("i64")


def _place(key: Expr) -> Expr:
    return -key.cast("i32") + _LAST


@rule("TOPK_V2", _refuse_top_k, known=[1])
def _top_k(context: Context, node: Node) -> list[Value]:
    """A tournament: each round takes the best of the blocks' leaders, and finds that block a new one."""
    program, source = context.program, node.inputs[0]
    size, count = source.shape[-1], node.outputs[0].shape[-1]
    rows, width = source.size // size, 1 << (size.bit_length() // 2)
    blocks, value = -(-size // width), program.reshape(context[source], (rows, size))
    keys = program.map(_key, value, Value.positions(value.shape, 1))
    program.spill(
        keys := program.pad(keys, [(0, 0), (0, blocks * width - size)], Value.filled((), _LOWEST_KEY, "i64"))
    )
    leaders = program.reshape(
        program.reduce(program.reshape(keys, (rows, blocks, width)), [2], "max"), (rows, blocks)
    )
    standings, ranked = program.spill(leaders), program.buffer("scratch", "i64", (rows, count))
    with program.repeat(count) as turn:
        best = program.settle(program.reduce(leaders, [1], "max"))
        program.store(best, ranked.moved(turn, 1))
        start = program.map(lambda key: _place(key).apply("&", -width), best)
        block = program.indexed(program.slice(keys, (0, 0), (rows, width)), start)
        beaten = program.map(lambda x, top: select(x.apply("<", top), x, _LOWEST_KEY), block, best)
        follower = program.settle(program.reduce(beaten, [1], "max"))
        program.store(
            program.map(lambda x, top, new: select(x.apply("==", top), new, x), leaders, best, follower),
            standings,
        )

    def original(key: Expr) -> Expr:
        rank = key.apply(">>", 32).cast("i32")
        return _ordered_bits(rank).bits("f32") if value.dtype == "f32" else rank.cast(value.dtype)

    found, index_type = Value.at((rows, count), ranked), NAMES[node.outputs[1].dtype]
    return [program.map(original, found), program.map(lambda key: _place(key).cast(index_type), found)]
