"""Evaluates a stage's expressions for one vector of neighbouring elements."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from delegant_jit.emit.function import TYPES, Function, Index, Vector, literal
from delegant_jit.emit.functions import EXPANSIONS
from delegant_jit.emit.lookups import look_up
from delegant_jit.ir.expressions import COMPARISONS, Expr
from delegant_jit.ir.stages import Store
from delegant_jit.ir.views import BYTES, DTYPES, View

_FLOAT_OPCODES = {
    "+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "%": "frem",
    "<": "fcmp olt", "<=": "fcmp ole", ">": "fcmp ogt", ">=": "fcmp oge", "==": "fcmp oeq", "!=": "fcmp une",
}  # fmt: skip
_INTEGER_OPCODES = {
    "+": "add", "-": "sub", "*": "mul", "/": "{s}div", "&": "and", "|": "or", "^": "xor", "<<": "shl",
    ">>": "ashr", "<": "icmp {s}lt", "<=": "icmp {s}le", ">": "icmp {s}gt", ">=": "icmp {s}ge",
    "==": "icmp eq", "!=": "icmp ne",
}  # fmt: skip
# Any other operation on floats is the intrinsic of its own name. Some of those call the C library.
_FLOAT_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"}
_UNSIGNED = ("u8", "bool")

Number = float | Vector  # The second is an argument of the function.


def pointer(view: View) -> str:
    """A stage's function takes one pointer for each of its buffers, which are numbered from 0."""
    return f"%p{view.buffer.number}"


def position(view: View, index: Sequence[Index]) -> Index:
    found = Index(view.offset)
    for at, stride in zip(index, view.strides, strict=False):
        found += at * stride
    return found


def vector_lanes(count: int) -> int:
    return 1 << (count - 1).bit_length()


def pieces(count: int, widest: int, lanes: int) -> list[tuple[int, int]]:
    """Starts and sizes that cover `count` with whole vectors, at most `widest` at once, and one partial."""
    found, done = [], 0
    while done < count:
        left = count - done
        size = min(widest, 1 << left.bit_length() - 1) if left >= lanes else left
        found.append((done, size))
        done += size
    return found


def arithmetic(f: Function, op: str, *args: Vector) -> Vector:
    lanes = max(arg.lanes for arg in args)
    args = tuple(f.splat(arg, lanes) for arg in args)
    first, sign = args[0], "u" if args[0].dtype in _UNSIGNED else "s"
    if op == "select":
        return f.vector(f"select {first}, {args[1]}, {args[2]}", args[1].dtype, lanes)
    if first.dtype == "f32":
        if op in ("max", "min"):
            return arithmetic(f, "select", arithmetic(f, ">" if op == "max" else "<", *args), *args)
        if op == "negate":
            return f.vector(f"fneg {first}", "f32", lanes)
        if op in _FLOAT_OPCODES:
            return f.binary(_FLOAT_OPCODES[op], *args)
        return f.generic(_FLOAT_INTRINSICS.get(op, op), *args)
    if op in ("max", "min"):
        return f.generic(sign + op, *args)
    if op == "fma":
        return arithmetic(f, "+", arithmetic(f, "*", *args[:2]), args[2])
    if op in ("negate", "abs"):
        negated = arithmetic(f, "-", literal(0, first.dtype), first)
        return negated if op == "negate" else arithmetic(f, "max", first, negated)
    return f.binary(_INTEGER_OPCODES[op].format(s=sign), *args)


def folded(f: Function, op: str, vectors: Sequence[Vector], count: int) -> Vector:
    """Combines runs of neighbouring lanes, through a power of two of vectors, until `count` are left."""
    while len(vectors) * vectors[0].lanes > count:
        pairs = list(itertools.zip_longest(vectors[::2], vectors[1::2]))
        total = vectors[0].lanes * min(len(vectors), 2)
        halves = [[f.shuffle(a, range(odd, total, 2), b) for odd in (0, 1)] for a, b in pairs]
        vectors = [arithmetic(f, op, *half) for half in halves]
    return f.joined(vectors)


def cast(f: Function, value: Vector, dtype: str) -> Vector:
    """A float must fit the integer type that it becomes."""
    source, sign = value.dtype, "u" if value.dtype in _UNSIGNED else "s"
    if TYPES[source] == TYPES[dtype]:
        return value._replace(dtype=dtype)
    if dtype == "bool":
        return arithmetic(f, "!=", value, literal(0, source))
    if source == "f16":
        return cast(f, f.convert("fpext", value, "f32"), dtype)
    if dtype == "f32":
        return f.convert("sitofp", value if source == "i64" else cast(f, value, "i32"), dtype)
    if source == "f32":
        return cast(f, f.convert("fptosi", value, "i64" if dtype == "i64" else "i32"), dtype)
    wider = source == "bool" or BYTES[dtype] > BYTES[source]
    return f.convert(("zext" if sign == "u" else "sext") if wider else "trunc", value, dtype)


def _number(f: Function, number: Number, dtype: str) -> Vector:
    return cast(f, number, dtype) if isinstance(number, Vector) else literal(number, dtype)


def _clamped(f: Function, value: Vector, low: Number, high: Number) -> Vector:
    """NaN becomes `low`."""
    raised = arithmetic(f, "max", value, _number(f, low, value.dtype))
    return arithmetic(f, "min", raised, _number(f, high, value.dtype))


def _saturated(f: Function, value: Vector, dtype: str) -> Vector:
    """Narrowing in the form that processors have one instruction for."""
    limits = np.iinfo(DTYPES[dtype])
    return cast(f, _clamped(f, value, limits.min, limits.max), dtype)


def _plus(f: Function, value: Vector, number: Number) -> Vector:
    return arithmetic(f, "+", value, _number(f, number, value.dtype)) if number else value


def _packed(f: Function, wholes: Vector, dtype: str, finish: Callable[[Vector], Vector]) -> Vector:
    """Narrows two AVX-512 vectors in a third of the work that LLVM would choose, by ordering them last.

    Each of its packing instructions alternates between its operands every 8 bytes.
    """
    halves = [f.shuffle(wholes, range(start, start + 16)) for start in (0, 16)]
    narrow = finish(f.intrinsic("llvm.x86.avx512.packssdw.512", halves, "i16", 32))
    if dtype != "i16":
        narrow = f.intrinsic(
            f"llvm.x86.avx512.pack{'u' if dtype == 'u8' else 's'}swb.512", [narrow] * 2, dtype, 64
        )
    return f.shuffle(
        narrow, [lane % 16 // 4 * narrow.lanes // 4 + lane // 16 * 4 + lane % 4 for lane in range(32)]
    )


class Point:
    """`count` elements from `index` on along `axis`. Loads may read past them, up to a power of two."""

    def __init__(
        self, f: Function, index: Sequence[Index], axis: int, count: int, result: Vector | None = None
    ) -> None:
        self.f, self.index, self.axis, self.count, self.result = f, index, axis, count, result
        self.lanes = result.lanes if result else vector_lanes(count)
        self.done: dict[Expr, Vector] = {}

    def full(self, expr: Expr) -> Vector:
        return self.f.splat(self.evaluate(expr), self.lanes)

    def evaluate(self, expr: Expr) -> Vector:
        if expr not in self.done:
            self.done[expr] = self._evaluate(expr)
        return self.done[expr]

    def _evaluate(self, expr: Expr) -> Vector:
        f, op = self.f, expr.op
        if op == "constant":
            return _number(f, expr.detail, expr.dtype)
        if op == "result":
            assert self.result
            return self.result
        if op in EXPANSIONS:
            return self.evaluate(EXPANSIONS[op](expr.args[0], expr.detail != "portable"))
        if op == "shift":
            return self._shift(expr)
        args = [self.evaluate(arg) for arg in expr.args]
        if op == "load":
            return self._load(expr.detail, *args)
        if op == "index":
            return self._index(expr.detail)
        if op == "round":
            return f.generic("rint", _clamped(f, args[0], *expr.detail[:2]))
        if op == "bitcast":
            return f.convert("bitcast", args[0], expr.dtype)
        if op == "cast" and args[0].dtype == "f32" and expr.dtype != "bool":
            wanted = Vector("", expr.dtype, args[0].lanes)
            name = f"llvm.fpto{'u' if expr.dtype == 'u8' else 's'}i.sat.{wanted.suffix}.{args[0].suffix}"
            return f.intrinsic(name, args, expr.dtype)
        if op == "cast":
            return cast(f, args[0], expr.dtype)
        assert op in COMPARISONS or expr.dtype == args[-1].dtype, (op, expr.dtype, args)
        return arithmetic(f, op, *args)

    def _shift(self, expr: Expr) -> Vector:
        f, inner, dtype, by = self.f, expr.args[0], expr.dtype, expr.detail
        if inner.op == "round" and dtype != "f32":
            return self._rounded(self.evaluate(inner.args[0]), dtype, by, *inner.detail)
        value = self.evaluate(inner)
        if dtype == "f32" and value.dtype != "f32":
            return cast(f, _plus(f, cast(f, value, "i32"), by), dtype)
        return (
            _plus(f, value, by)
            if dtype == "f32"
            else _plus(f, cast(f, cast(f, value, "i32" if value.dtype == "f32" else dtype), dtype), by)
        )

    def _rounded(
        self, value: Vector, dtype: str, by: Number, low: Number, high: Number, bounded: bool
    ) -> Vector:
        f = self.f
        fits = all(isinstance(bound, Vector) or -(2**15) <= bound < 2**15 for bound in (low, high))
        narrow = BYTES[dtype] <= 2 and fits
        if not (bounded and narrow):
            value = _clamped(f, value, low, high)
        if f.target.machine == "x86_64" and value.lanes >= 4:
            whole = f.intrinsic(f"llvm.lrint.v{value.lanes}i32.{value.suffix}", [value], "i32")
        else:
            whole = cast(f, f.generic("rint", value), "i32")
        if not narrow:
            return cast(f, _plus(f, whole, by), dtype)

        def finish(words: Vector) -> Vector:  # Twice as many to a register as before.
            return _plus(f, _clamped(f, words, low, high) if bounded else words, by)

        if f.target.machine == "x86_64" and whole.lanes == 2 * f.target.lanes == 32:
            return _packed(f, whole, dtype, finish)
        words = finish(_saturated(f, whole, "i16"))
        return words if dtype == "i16" else _saturated(f, words, dtype)

    def _stride(self, view: View) -> int:
        return view.strides[self.axis] if self.count > 1 else 0

    def _index(self, view: View) -> Vector:
        f, stride = self.f, self._stride(view)
        first = f.assembled([f.pure(f"trunc i64 {f.register(position(view, self.index))} to i32")], "i32", 1)
        steps = ", ".join(f"i32 {lane * stride}" for lane in range(self.lanes))
        return arithmetic(f, "+", first, Vector(f"<{steps}>", "i32", self.lanes)) if stride else first

    def _load(self, view: View, further: Vector | None = None) -> Vector:
        f, dtype, stride, lanes = self.f, view.buffer.dtype, self._stride(view), self.lanes
        at = position(view, self.index)

        def moved(lane: int) -> Index:
            return at + Index.of(f.pure(f"sext i32 {f.lane(further, lane)} to i64")) if further else at

        if further and further.dtype != "i32":
            if f.target.byte_shuffle:
                return look_up(f, f.address(pointer(view), at, dtype), further, dtype)
            further = cast(f, further._replace(dtype="u8"), "i32")
        scattered = further is not None and further.lanes > 1
        if not scattered and stride == 0:
            return f.load(f.address(pointer(view), moved(0), dtype), dtype, 1)
        if not scattered and 0 < stride <= 4 and (lanes - self.count + 1) * stride * BYTES[dtype] <= 64:
            run = f.load(f.address(pointer(view), moved(0), dtype), dtype, lanes * stride)
            return f.shuffle(run, range(0, lanes * stride, stride))
        places = (moved(lane if scattered else 0) + lane * stride for lane in range(self.count))
        loaded = [f.lane(f.load(f.address(pointer(view), place, dtype), dtype, 1), 0) for place in places]
        return f.assembled(loaded, dtype, lanes)

    def store(self, stores: Sequence[Store]) -> None:
        f = self.f
        for view, expr in stores:
            value, stride, at = self.full(expr), self._stride(view), position(view, self.index)
            assert value.dtype == view.buffer.dtype, (value, view)
            if stride == 1:
                f.store(value, f.address(pointer(view), at, value.dtype), self.count)
                continue
            for lane in range(self.count):
                f.store(
                    f.shuffle(value, [lane]), f.address(pointer(view), at + lane * stride, value.dtype), 1
                )


def finish_row(
    f: Function, stores: Sequence[Store], index: Sequence[Index], totals: Sequence[Vector], count: int
) -> None:
    """Runs the epilogue on accumulators that hold `count` results along the last axis of `index`."""
    lanes = totals[0].lanes
    # Narrow results are packed two vectors at a time.
    widest = 2 * lanes if BYTES[stores[0].view.buffer.dtype] < 4 else lanes
    for start, size in pieces(count, widest, lanes):
        joined = f.joined(totals[start // lanes : (start + size - 1) // lanes + 1])
        joined = f.shuffle(joined, range(vector_lanes(size)))
        Point(f, [*index[:-1], index[-1] + start], len(index) - 1, size, joined).store(stores)
