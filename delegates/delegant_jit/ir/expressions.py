"""What a stage computes for each element."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from delegant_jit.ir.views import Buffer, View

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CURVES = ("exp", "log", "tanh", "logistic", "gelu", "tanh_gelu")  # Some fifteen operations each.


@dataclass(slots=True, eq=False)
class Expr:
    """Never changed once made. Arithmetic is never contracted or reordered: `fma` must be asked for."""

    op: str
    dtype: str
    args: tuple["Expr", ...] = ()
    detail: Any = None

    def apply(self, op: str, *others: "Operand", detail: Any = None) -> "Expr":
        args = (
            self,
            *(other if isinstance(other, Expr) else constant(other, self.dtype) for other in others),
        )
        return Expr(op, "bool" if op in COMPARISONS else self.dtype, args, detail)

    def __add__(self, other: "Operand") -> "Expr":
        return self if _is(other, 0) else self.apply("+", other)

    def __sub__(self, other: "Operand") -> "Expr":
        return self if _is(other, 0) else self.apply("-", other)

    def __mul__(self, other: "Operand") -> "Expr":
        return self if _is(other, 1) else self.apply("*", other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return self.apply("/", other)

    def __neg__(self) -> "Expr":
        return self.apply("negate")

    def cast(self, dtype: str) -> "Expr":
        """As C converts, except that a float outside an integer type's range saturates."""
        if self.op == "constant" and dtype == "f32":
            return constant(self.detail, dtype)
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def bits(self, dtype: str) -> "Expr":
        return Expr("bitcast", dtype, (self,))

    def clamp(self, low: float, high: float) -> "Expr":
        """NaN stays NaN."""
        raised = self if low == -math.inf else maximum(constant(low, self.dtype), self)
        return raised if high == math.inf else minimum(constant(high, self.dtype), raised)

    def round_into(self, low: int, high: int, bounded: bool = False) -> "Expr":
        """The nearest whole number in that range, ties to even. `bounded` promises that it fits an i32."""
        return Expr("round", "f32", (self,), (low, high, bounded))

    def shift(self, dtype: str, by: int = 0) -> "Expr":
        """A whole number plus `by`, in a type that the caller knows can hold the sum.

        This is how quantized values change their zero point and storage. Nothing is lost on the way, so a
        chain of shifts is one shift, and most vanish when operators fuse.
        """
        if self.op == "shift":
            return self.args[0].shift(dtype, by + self.detail)
        if self.op == "constant":
            return constant(self.detail + by, dtype)
        return self if dtype == self.dtype and not by else Expr("shift", dtype, (self,), by)

    @property
    def unshifted(self) -> tuple["Expr", int]:
        return (self.args[0], self.detail) if self.op == "shift" else (self, 0)

    def nodes(self) -> list["Expr"]:
        return nodes_of([self])

    def views(self) -> list[View]:
        return [expr.detail for expr in self.nodes() if expr.op in ("load", "index")]

    def rewritten(self, leaf: Callable[["Expr"], "Expr"], done: dict["Expr", "Expr"] | None = None) -> "Expr":
        """With `leaf` applied to each load, index and result."""
        done = {} if done is None else done
        if (found := done.get(self)) is None:
            found = self
            if self.args:
                args = tuple(arg.rewritten(leaf, done) for arg in self.args)
                if self.op == "shift":
                    found = args[0].shift(self.dtype, self.detail)
                elif args != self.args:
                    found = Expr(self.op, self.dtype, args, self.detail)
            found = done[self] = leaf(found) if self.op in ("load", "index", "result") else found
        return found

    def remapped(self, change: Callable[[View], View], done: dict["Expr", "Expr"] | None = None) -> "Expr":
        return self.rewritten(
            lambda e: e if e.op == "result" else Expr(e.op, e.dtype, e.args, change(e.detail)), done
        )

    def of_result(self, result: "Expr") -> "Expr":
        return result if self.op == "result" else self.rewritten(lambda e: result if e.op == "result" else e)


Operand = Expr | float
NOWHERE = Buffer(-1, "none", "i32", 0)


def nodes_of(roots: Sequence[Expr]) -> list[Expr]:
    """Each distinct subexpression once, in a fixed order."""
    found = list(seen := dict.fromkeys(roots))
    for expr in found:
        for arg in expr.args:
            if arg not in seen:
                seen[arg] = None
                found.append(arg)
    return found


def _is(operand: Operand, number: int) -> bool:
    if isinstance(operand, Expr):
        return operand.op == "constant" and bool(operand.detail == number)
    return operand == number


def constant(number: float, dtype: str) -> Expr:
    return Expr("constant", dtype, (), float(number) if dtype == "f32" else int(number))


def load(view: View, further: Expr | None = None) -> Expr:
    """`further` is an i32 number of elements to move on by, which the caller keeps inside the buffer.

    Or it is a byte, and the view is a table as `lower.tables.looked_up` lays it out.
    """
    return Expr("load", view.buffer.dtype, () if further is None else (further,), view)


def index(strides: Sequence[int], offset: int = 0) -> Expr:
    """The position that a view with these strides would read."""
    return Expr("index", "i32", (), View(NOWHERE, offset, tuple(strides)))


def result(dtype: str) -> Expr:
    """Stands for what a reduction, a contraction or another producer yields."""
    return Expr("result", dtype)


def select(condition: Expr, chosen: Expr, otherwise: Operand) -> Expr:
    return Expr("select", chosen.dtype, (condition, *chosen.apply("", otherwise).args))


def maximum(first: Expr, second: Operand) -> Expr:
    """`first > second ? first : second`, so `second` wins where either is NaN."""
    return first.apply("max", second)


def minimum(first: Expr, second: Operand) -> Expr:
    return first.apply("min", second)


def fma(first: Expr, second: Operand, addend: Operand) -> Expr:
    """Rounds once where the processor can, so it must not decide an integer unless the product is exact."""
    return first.apply("fma", second, addend)
