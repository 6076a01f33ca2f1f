"""A subgraph that can be changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from delegant import dtype_of, type_of
from delegant_convert.editing import reference, shapes
from delegant_convert.editing.values import Op, Value

Operand = Value | ArrayLike | None
Rewrite = Callable[["Draft", Op], Value | Sequence[Value] | None]


def constant(values: ArrayLike, type: str | None = None, name: str = "") -> Value:
    """Python floats and ints become float32 and int32; NumPy values keep their type. Nothing is copied."""
    array = np.asarray(values)
    if type is None:
        plain = {} if isinstance(values, np.ndarray | np.generic) else {"f": "FLOAT32", "i": "INT32"}
        type = plain.get(array.dtype.kind) or type_of(array.dtype)
    return Value(type, array.shape, array.astype(dtype_of(type), copy=False), name)


def _rename_sizes(start: Value, equal: dict[int, int]) -> None:
    """Tells the values that follow from `start` that some of their unknown sizes equal others."""
    pending = [start]
    while pending:
        for value in (value for op in pending.pop().consumers for value in op.outputs):
            if value.shape and not equal.keys().isdisjoint(value.shape):
                renamed = tuple(equal.get(size, size) for size in value.shape)
                if equal.keys().isdisjoint(renamed):
                    value.shape = renamed
                    pending.append(value)


@dataclass(eq=False)
class Draft:
    """`ops` are in an order in which they can run. Outputs are written as `output_names`, where given."""

    name: str = "main"
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)

    constant = staticmethod(constant)

    def attach(self, op: Op) -> Op:
        """Appends an op as it is."""
        for value in op.present_inputs:
            value.consumers.append(op)
        for value in op.outputs:
            value.producer = op
        self.ops.append(op)
        return op

    def node(
        self, name: str, inputs: Sequence[Operand], outputs: Sequence[Value], options: Mapping[str, Any] = {}
    ) -> Op:
        """Appends a builtin that writes `outputs`. Plain values among `inputs` become constants."""
        operands: list[Any] = [x if x is None or isinstance(x, Value) else constant(x) for x in inputs]
        return self.attach(Op(name, operands, list(outputs), {**reference.default_options(name), **options}))

    def op(self, name: str, *inputs: Operand, type: str | None = None, **options: Any) -> Value:
        """Appends a builtin with one output, and works out that output's shape."""
        op = self.node(name, inputs, [Value("")], options)
        op.output.type = type or shapes.result_type(name, op.inputs)
        shapes.infer(op)
        return op.output

    def redo(self, op: Op, inputs: Sequence[Operand] | None = None, **options: Any) -> Value:
        """Appends a copy of a one-output op with other inputs or options, whose result has the same shape."""
        output = Value(op.output.type, op.output.shape)
        self.node(op.name, op.inputs if inputs is None else inputs, [output], op.options | options)
        return output

    def is_private(self, value: Value) -> bool:
        """Whether one op alone uses the value, so that fusing its producer into that op repeats no work."""
        return len(value.consumers) == 1 and value not in self.outputs

    def replace(self, old: Value, new: Value) -> None:
        """Makes everything that uses `old` use `new`."""
        for op in old.consumers:
            op.inputs[op.inputs.index(old)] = new
        new.consumers += old.consumers
        old.consumers = []
        self.outputs[:] = [new if value is old else value for value in self.outputs]
        new.name = new.name or old.name
        new.refine(old.shape)
        if old.shape and new.shape and old.shape != new.shape and old.rank == new.rank:
            _rename_sizes(new, {a: b for a, b in zip(old.shape, new.shape, strict=True) if a < 0 and a != b})

    def rewrite(self, rule: Rewrite) -> bool:
        """Shows each op to `rule`, in order, and tells whether any was replaced.

        Ops that the rule appends land just before the one it is shown. It returns values that take the place
        of that op's outputs, or None to keep the op. Whatever that leaves unused is dropped.
        """
        pending, self.ops, dropped = self.ops, [], set[Op]()
        for op in pending:
            if (results := rule(self, op)) is None:
                self.ops.append(op)
                continue
            for old, new in zip(
                op.outputs, [results] if isinstance(results, Value) else results, strict=True
            ):
                self.replace(old, new)
            self._release(op, dropped)
        if dropped:
            self.ops = [op for op in self.ops if op not in dropped]
        return bool(dropped)

    def _release(self, op: Op, dropped: set[Op]) -> None:
        stack = [op]
        dropped.add(op)
        while stack:
            for value in (op := stack.pop()).present_inputs:
                value.consumers.remove(op)
                if (source := value.producer) and source not in dropped and self._is_dead(source):
                    dropped.add(source)
                    stack.append(source)

    def _is_dead(self, op: Op) -> bool:
        if any(value.consumers or value in self.outputs for value in op.outputs):
            return False
        return op.name in ("ERF", "VAR_HANDLE", "READ_VARIABLE") or reference.is_pure(op)

    def prune(self) -> bool:
        """Drops the ops that have no effect and whose results nothing uses."""
        dropped: set[Op] = set()
        for op in reversed(self.ops):
            if op not in dropped and self._is_dead(op):
                self._release(op, dropped)
        self.ops = [op for op in self.ops if op not in dropped]
        return bool(dropped)
