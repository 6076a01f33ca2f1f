"""What a rule builds with."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from delegant import BUILTIN_OPS, Shape
from delegant_convert.editing import Draft, Op, Operand, Value, is_known, reference, shapes
from delegant_convert.editing.draft import constant
from delegant_convert.passes.cleanup import folded

if TYPE_CHECKING:
    from delegant_convert.lowering.walk import Lowering

Size = int | Value  # A number where it is known, and otherwise a scalar that holds it.

_SMALL = 64
_CALCULATING = shapes.ARITHMETIC | shapes.COMPARISONS | {
    "ABS", "NEG", "SIGN", "SUM", "MEAN", "REDUCE_PROD", "CUMSUM", "ARG_MAX", "ARG_MIN",
}  # fmt: skip


def _needs_int32(name: str, operands: list[Value]) -> str | None:
    """The type to widen. LiteRT computes only on quantized short integers, and cannot split booleans."""
    if name in _CALCULATING and operands[0].type in ("INT8", "UINT8", "INT16", "UINT16"):
        return operands[0].type
    return "BOOL" if name in ("SPLIT", "SPLIT_V") and any(x.type == "BOOL" for x in operands) else None


class Emitter:
    """Appends nodes to a draft. Nodes on constants are folded at once, and none is built twice."""

    def __init__(self, draft: Draft, lowering: "Lowering") -> None:
        self.draft, self.lowering = draft, lowering
        self.scope = ""  # The name that new tensors get.
        self.known: dict[object, Any] = {}

    def constant(self, values: ArrayLike, type: str | None = None) -> Value:
        """Python floats and ints become float32 and int32; NumPy values keep their type."""
        return self._shared(constant(values, type, self.scope))

    def _shared(self, value: Value) -> Value:
        if value.value.size > _SMALL or value.dtype.hasobject:
            return value
        shared: Value = self.known.setdefault((value.type, value.shape, value.value.tobytes()), value)
        return shared

    def op(self, name: str, *inputs: Operand, type: str | None = None, **options: Any) -> Value:
        """A builtin with one output, whose type follows from the inputs' unless it is given."""
        return self.ops(name, inputs, [type], **options)[0]

    def ops(
        self, name: str, inputs: Iterable[Operand], types: Sequence[str | None], /, **options: Any
    ) -> list[Value]:
        """A builtin with one output for each of `types`."""
        operands = self._operands(inputs)
        if narrow := _needs_int32(name, operands):
            return self._widened(name, operands, types, options, narrow)
        key = (name, *operands, *types, *options.items())
        outputs: list[Value] | None = self.known.get(key)
        if outputs is not None:
            return outputs
        if name not in BUILTIN_OPS and name != "ERF":
            raise ValueError(f"the format has no builtin {name}")
        defaults = reference.default_options(name)
        if unknown := options.keys() - defaults.keys():
            raise ValueError(f"{name} has no option {min(unknown)!r}")
        outputs = [Value(type or shapes.result_type(name, operands), name=self.scope) for type in types]
        op = Op(name, operands, outputs, defaults | options)
        if (results := folded(op)) is not None:
            outputs = [self._shared(value) for value in results]
        else:
            shapes.infer(self.draft.attach(op))
            outputs = [self._settled(value) for value in outputs]
        if reference.is_pure(op):
            self.known[key] = outputs
        return outputs

    def _widened(
        self, name: str, operands: list[Value], types: Sequence[str | None], options: Any, narrow: str
    ) -> list[Value]:
        wanted = [type or shapes.result_type(name, operands) for type in types]
        inputs = [self.cast(x, "INT32") if x.type == narrow else x for x in operands]
        results = self.ops(name, inputs, ["INT32" if type == narrow else type for type in wanted], **options)
        return list(map(self.cast, results, wanted))

    def _operands(self, inputs: Iterable[Operand]) -> list[Any]:
        return [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]

    def _settled(self, value: Value) -> Value:
        """Sizes that are all known are a constant, and others are taken from where they were first found."""
        if value.sizes is None:
            return value
        if all(map(is_known, value.sizes.ravel().tolist())):
            return self.constant(value.sizes)
        first: Value = self.known.setdefault(("sizes", value.type, value.shape, value.sizes.tobytes()), value)
        return first

    def custom(
        self,
        name: str,
        inputs: Iterable[Operand],
        outputs: Sequence[Value | tuple[str, Shape | None]],
        options: Mapping[str, Any] | None = None,
    ) -> list[Value]:
        """A custom op. Each output is like a given value, or has a given type and shape."""
        from flatbuffers import flexbuffers

        results = []
        for like in outputs:
            type, shape = (like.type, like.shape) if isinstance(like, Value) else like
            results.append(Value(type, name=self.scope))
            results[-1].refine(shape)
        stored = bytes(flexbuffers.Dumps(dict(options))) if options else b""
        self.draft.attach(Op(name, self._operands(inputs), results, dict(options or {}), True, stored))
        return results

    def cast(self, x: Value, type: str) -> Value:
        return x if x.type == type else self.op("CAST", x, type=type)

    def int32(self, x: Value) -> Value:
        """Most kernels take axes and sizes only in this type."""
        if x.type == "INT64" and x.data is not None:
            return self.constant(x.data.clip(-(2**31), 2**31 - 1), "INT32")
        return self.cast(x, "INT32")

    def shape(self, x: Value) -> Value:
        if x.is_static:
            return self.constant(x.dims, "INT32")
        return self.op("SHAPE", x, type="INT32", out_type="INT32")

    def sizes(self, x: Value) -> list[Size]:
        return [n if n >= 0 else self.op("GATHER", self.shape(x), axis) for axis, n in enumerate(x.dims)]

    def product(self, sizes: Sequence[Size]) -> Size:
        result: Size = math.prod(size for size in sizes if isinstance(size, int))
        for size in sizes:
            if isinstance(size, Value):
                result = size if result == 1 else self.op("MUL", size, result)
        return result

    def vector(self, sizes: Sequence[Size]) -> Value:
        return self.op("PACK", *sizes, values_count=len(sizes)) if sizes else self.constant([], "INT32")

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.op("RESHAPE", x, self.vector(sizes))

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        axes = list(order)
        return x if axes == sorted(axes) else self.op("TRANSPOSE", x, axes)

    def like(self, x: Value, number: float) -> Value:
        """A scalar of the same type as `x`."""
        return self.constant(np.array(number), x.type)

    def mark(self) -> tuple[int, int, int, str]:
        return len(self.draft.ops), len(self.known), len(self.lowering.program.drafts), self.scope

    def undo(self, mark: tuple[int, int, int, str]) -> None:
        """Forgets everything built since `mark`."""
        ops, known, drafts, self.scope = mark
        while len(self.draft.ops) > ops:
            for value in (op := self.draft.ops.pop()).present_inputs:
                value.consumers.remove(op)
        while len(self.known) > known:
            self.known.popitem()
        del self.lowering.program.drafts[drafts:]
