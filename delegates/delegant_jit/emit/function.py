"""Writes one LLVM function as text. No optimizer runs afterwards, so repeats are dropped as they come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from delegant_jit.ir.views import BYTES
from delegant_jit.targets import Target

TYPES = {
    "f32": "float",
    "f64": "double",
    "f16": "half",
    "i8": "i8",
    "u8": "i8",
    "i16": "i16",
    "i32": "i32",
    "i64": "i64",
    "bool": "i1",
}


class Vector(NamedTuple):
    """A register or a literal. One lane stands for the same value in every lane."""

    name: str
    dtype: str
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {TYPES[self.dtype]}>"

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic's name spells the type."""
        return f"v{self.lanes}{self.dtype.replace('u', 'i').replace('bool', 'i1')}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: float, dtype: str, lanes: int = 1) -> Vector:
    if dtype == "f32":
        with np.errstate(over="ignore"):
            text = f"0x{int(np.float64(np.float32(number)).view(np.uint64)):016X}"
    else:
        text = str(int(number))
    return Vector(f"splat ({TYPES[dtype]} {text})", dtype, lanes)


@dataclass(frozen=True, slots=True)
class Index:
    """A constant plus multiples of i64 registers. The constant ends up in the addressing mode."""

    constant: int = 0
    terms: tuple[tuple[str, int], ...] = ()

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.constant + other, self.terms)
        terms = dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + factor
        return Index(self.constant + other.constant, tuple(term for term in terms.items() if term[1]))

    def __mul__(self, factor: int) -> "Index":
        return Index(self.constant * factor, tuple((n, f * factor) for n, f in self.terms) if factor else ())

    @classmethod
    def of(cls, register: str) -> "Index":
        return cls(0, ((register, 1),))


Carried = list[Vector]


class Function:
    def __init__(self, target: Target, declarations: set[str]) -> None:
        self.target, self._declarations = target, declarations
        self.lines = ["entry:"]
        self.block = "entry"
        self._count = 0
        self._known: dict[str, str] = {}

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def fresh(self, instruction: str) -> str:
        self.lines.append(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def pure(self, instruction: str) -> str:
        """Loads count as pure, since a stage never reads an element after writing it."""
        if instruction not in self._known:
            self._known[instruction] = self.fresh(instruction)
        return self._known[instruction]

    def forget(self) -> None:
        """Ends the sharing of values computed so far, which would otherwise stay in registers."""
        self._known = {}

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def vector(self, instruction: str, dtype: str, lanes: int) -> Vector:
        return Vector(self.pure(instruction), dtype, lanes)

    def binary(self, opcode: str, first: Vector, second: Vector) -> Vector:
        dtype = "bool" if "cmp" in opcode else first.dtype
        return self.vector(f"{opcode} {first}, {second.name}", dtype, first.lanes)

    def convert(self, opcode: str, value: Vector, dtype: str, lanes: int = 0) -> Vector:
        wanted = Vector("", dtype, lanes or value.lanes)
        return wanted._replace(name=self.pure(f"{opcode} {value} to {wanted.type}"))

    def intrinsic(self, name: str, args: Sequence[Vector], dtype: str = "", lanes: int = 0) -> Vector:
        returned = Vector("", dtype or args[0].dtype, lanes or args[0].lanes)
        self._declarations.add(f"declare {returned.type} @{name}({', '.join(arg.type for arg in args)})")
        return returned._replace(name=self.pure(f"call {returned.type} @{name}({', '.join(map(str, args))})"))

    def generic(self, name: str, *args: Vector) -> Vector:
        return self.intrinsic(f"llvm.{name}.{args[0].suffix}", args)

    def shuffle(self, first: Vector, picks: Sequence[int], second: Vector | None = None) -> Vector:
        if list(picks) == list(range(first.lanes)):
            return first
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.vector(
            f"shufflevector {first}, {second or f'{first.type} poison'}, {mask}", first.dtype, len(picks)
        )

    def splat(self, value: Vector, lanes: int) -> Vector:
        if value.lanes == lanes or value.name.startswith("splat"):
            return value._replace(lanes=lanes)
        return self.shuffle(value, [0] * lanes)

    def joined(self, parts: Sequence[Vector]) -> Vector:
        """A power of two of equal vectors, end to end."""
        if len(parts) == 1:
            return parts[0]
        first, second = self.joined(parts[: len(parts) // 2]), self.joined(parts[len(parts) // 2 :])
        return self.shuffle(first, range(2 * first.lanes), second)

    def lane(self, value: Vector, lane: int) -> str:
        return self.pure(f"extractelement {value}, i32 {lane}")

    def assembled(self, scalars: Sequence[str], dtype: str, lanes: int) -> Vector:
        vector = literal(0, dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = self.vector(f"insertelement {vector}, {TYPES[dtype]} {scalar}, i32 {lane}", dtype, lanes)
        return vector

    def register(self, index: Index) -> str:
        total = ""
        for name, factor in index.terms:
            term = name if factor == 1 else self.pure(f"mul nsw i64 {name}, {factor}")
            total = self.pure(f"add nsw i64 {total}, {term}") if total else term
        if total and index.constant:
            return self.pure(f"add nsw i64 {total}, {index.constant}")
        return total or str(index.constant)

    def address(self, pointer: str, index: Index, dtype: str) -> str:
        size = BYTES[dtype]
        for name, factor in index.terms:
            pointer = self.pure(
                f"getelementptr i8, ptr {pointer}, i64 {self.register(Index.of(name) * (factor * size))}"
            )
        return (
            self.pure(f"getelementptr i8, ptr {pointer}, i64 {index.constant * size}")
            if index.constant
            else pointer
        )

    def load(self, address: str, dtype: str, lanes: int) -> Vector:
        if dtype == "bool":
            return self.binary("icmp ne", self.load(address, "u8", lanes), literal(0, "u8"))
        if lanes == 1:
            return self.assembled([self.pure(f"load {TYPES[dtype]}, ptr {address}, align 1")], dtype, 1)
        return self.vector(f"load <{lanes} x {TYPES[dtype]}>, ptr {address}, align 1", dtype, lanes)

    def store(self, value: Vector, address: str, count: int) -> None:
        """Stores the first `count` lanes, in pieces that are each a power of two."""
        if value.dtype == "bool":
            value = self.convert("zext", value, "u8")
        done = 0
        while done < count:
            piece = 1 << (count - done).bit_length() - 1
            part = self.shuffle(value, range(done, done + piece))
            self.do(f"store {part}, ptr {self.address(address, Index(done), value.dtype)}, align 1")
            done += piece

    def prefetch(self, address: str) -> None:
        """Into the second-level cache. The address need not be valid."""
        self._declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")

    def loop(
        self, count: int, body: Callable[[Index, Carried], Carried], carried: Sequence[Vector] = ()
    ) -> Carried:
        """Calls `body` once to write the code that runs `count` times, and returns what it last yields."""
        if count <= 1:
            return body(Index(), list(carried)) if count else list(carried)
        known, before, head = self._known.copy(), self.block, self.name()
        self.do(f"br label %{head}")
        self.begin(head)
        at = len(self.lines)
        counter, inside = f"%{self.name()}", [v._replace(name=f"%{self.name()}") for v in carried]
        yielded = body(Index.of(counter), inside)
        following = self.fresh(f"add nuw nsw i64 {counter}, 1")
        self.lines[at:at] = [
            f"{counter} = phi i64 [0, %{before}], [{following}, %{self.block}]",
            *(
                f"{now.name} = phi {now.type} [{first.name}, %{before}], [{then.name}, %{self.block}]"
                for first, now, then in zip(carried, inside, yielded, strict=True)
            ),
        ]
        again, after = self.fresh(f"icmp ne i64 {following}, {count}"), self.name()
        self.do(f"br i1 {again}, label %{head}, label %{after}")
        self.begin(after)
        self._known = known
        return yielded

    def nest(
        self,
        counts: Sequence[int],
        body: Callable[[list[Index], Carried], Carried],
        carried: Sequence[Vector] = (),
    ) -> Carried:
        if not counts:
            return body([], list(carried))
        return self.loop(
            counts[0], lambda i, c: self.nest(counts[1:], lambda rest, d: body([i, *rest], d), c), carried
        )

    def each(self, counts: Sequence[int], body: Callable[[list[Index]], object]) -> None:
        def run(index: list[Index], _: Carried) -> Carried:
            body(index)
            return []

        self.nest(counts, run)

    def tiles(self, count: int, size: int, body: Callable[[Index, int], object]) -> None:
        """Covers `count` with `body(start, size)`, and a smaller last tile."""
        self.each([count // size], lambda index: body(index[0] * size, size))
        if count % size:
            body(Index(count - count % size), count % size)

    def unflatten(self, flat: Index, shape: Sequence[int]) -> list[Index]:
        """The index of each axis. For a view that is dense over them, the divisions cancel out unused."""
        quotients, inner = [], 1
        for size in reversed(shape):
            if inner == 1 or not flat.terms:
                quotients.append(flat if inner == 1 else Index(flat.constant // inner))
            else:
                quotients.append(Index.of(self.pure(f"udiv i64 {self.register(flat)}, {inner}")))
            inner *= size
        pairs = zip(quotients, [*quotients[1:], Index()], reversed(shape), strict=True)
        return [own + outer * -size for own, outer, size in pairs][::-1]
