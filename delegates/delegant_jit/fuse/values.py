"""Tensors that are not computed until somebody says where they go.

An elementwise operator only grows an expression, and a transposition or a slice only changes strides. A
convolution waits as a `Producer`, so that whatever follows becomes its epilogue and its results are written
once: into the next window's padded buffer, a slice of a concatenation, or the host's output.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from delegant import Shape
from delegant_jit.ir.expressions import Expr, constant, index, load, result
from delegant_jit.ir.views import View


class Sink(NamedTuple):
    """Where results go: `view` gets `expr`, in which `result` stands for what is written to the sink."""

    shape: Shape
    view: View
    expr: Expr

    def remapped(self, change: Callable[[View], View], shape: Shape) -> "Sink":
        return Sink(shape, change(self.view), self.expr.remapped(change))

    def sliced(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] = ()) -> "Sink":
        return self.remapped(lambda view: view.sliced(starts, steps), shape)

    def reshaped(self, shape: Shape) -> "Sink":
        return self if shape == self.shape else self.remapped(lambda v: v.reshaped(self.shape, shape), shape)


Producer = Callable[[Sink], None]


@dataclass(slots=True, eq=False)
class Value:
    shape: Shape
    expr: Expr
    space: Shape  # What the expression's strides and the producer index; `shape` is a reshape of it.
    producer: Producer | None = None
    zero: int | None = None  # The zero point of 8-bit quantized values, which decides how they are stored.
    uses: str = "once"  # Or "together", by one fused expression, or "apart": then it must be stored.

    @classmethod
    def positions(cls, shape: Shape, axis: int) -> "Value":
        """Each element's index along `axis`."""
        return cls(shape, index([int(other == axis) for other in range(len(shape))]), shape)

    @classmethod
    def at(cls, shape: Shape, view: View) -> "Value":
        return cls(shape, load(view), shape)

    @classmethod
    def filled(cls, shape: Shape, number: float, dtype: str) -> "Value":
        return cls(shape, constant(number, dtype), shape)

    @classmethod
    def produced(cls, shape: Shape, dtype: str, producer: Producer) -> "Value":
        return cls(shape, result(dtype), shape, producer)

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_free(self) -> bool:
        """Whether it costs no more to evaluate than a stored copy would."""
        inner = self.expr.unshifted[0]
        return self.producer is None and not inner.args

    @property
    def view(self) -> View | None:
        """The view that holds it over `space`, shifted or not."""
        inner = self.expr.unshifted[0]
        return inner.detail if inner.op == "load" and not inner.args else None


@dataclass(frozen=True, eq=False)
class Padded:
    """A producer that a following window can see through, to fold the border into its own."""

    inner: Value
    pads: tuple[tuple[int, int], ...]
    fill: float
    write: Producer

    def __call__(self, sink: Sink) -> None:
        self.write(sink)


@dataclass(frozen=True, eq=False)
class Patched:
    """A producer that a loop can see through, to change the value that it carries in place."""

    base: Value
    patch: Producer  # Writes only what differs from `base`.
    write: Producer

    def __call__(self, sink: Sink) -> None:
        self.write(sink)
