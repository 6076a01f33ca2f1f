"""Writes a quantized draft beside a float one, with conversions where the two kinds of op meet."""

from collections.abc import Sequence
from dataclasses import replace

from delegant_convert.editing import Draft, Op, Value
from delegant_convert.quantization.constraints import SHAPE_READERS
from delegant_convert.quantization.grids import Grid
from delegant_convert.quantization.weights import on_grid


def like(value: Value, grid: Grid | None = None, name: str | None = None) -> Value:
    """A new tensor of the same shape, which is float unless it has a grid."""
    type, quantization = (grid.type, grid.quantization) if grid else (value.type, None)
    name = value.name if name is None else name
    return replace(value, type=type, quantization=quantization, name=name, producer=None, consumers=[])


class Rewriter:
    """Methods take the float draft's values, and give the new draft's."""

    def __init__(self, source: Draft) -> None:
        self.source, self.draft = source, Draft(source.name, output_names=source.output_names)
        self.written: dict[Value, Value] = {}  # Each value in the form in which it is first made.
        self.counterparts: dict[Op, Op] = {}
        self.meanings: dict[Value, Value] = {}  # The float value that each new one stands for.
        self._forms: dict[tuple[Value, Grid | None], Value] = {}

    def define(self, value: Value, grid: Grid | None = None) -> Value:
        return self.alias(value, like(value, grid))

    def alias(self, value: Value, written: Value) -> Value:
        self.written[value] = written
        self.meanings.setdefault(written, value)
        return written

    def as_written(self, value: Value) -> Value:
        return self.written.get(value) or self.define(value)

    def as_float(self, value: Value) -> Value:
        return self.converted(value, None) if self.as_written(value).quantization else self.written[value]

    def converted(self, value: Value, grid: Grid | None) -> Value:
        """The value on that grid, or in float."""
        written = self.as_written(value)
        if grid == (Grid.of(written) if written.quantization else None):
            return written
        if (value, grid) not in self._forms:
            if grid and value.data is not None:
                form = on_grid(value, grid)
            else:
                form = like(value, grid, f"{value.name}_{grid.type.lower() if grid else 'float32'}")
                self.draft.node("QUANTIZE" if grid else "DEQUANTIZE", [written], [form])
            self._forms[value, grid], self.meanings[form] = form, value
        return self._forms[value, grid]

    def add_output(self, value: Value, grid: Grid | None) -> None:
        form = self.converted(value, grid)
        # Where an idle op was dropped, two ends of different names may have become one tensor.
        is_taken = form in self.draft.inputs or form in self.draft.outputs
        if is_taken and value not in self.source.inputs + self.source.outputs[: len(self.draft.outputs)]:
            form = self.draft.node("QUANTIZE", [form], [like(value, grid)]).output
            self.meanings[form] = value
        self.draft.outputs.append(form)

    def dequantized(self, constant: Value) -> Value:
        """The float result of a narrow constant. Runtimes work it out once, when they load the model."""
        if (constant, None) not in self._forms:
            self._forms[constant, None] = Value("FLOAT32", constant.shape, name=f"{constant.name}_float32")
            self.draft.node("DEQUANTIZE", [constant], [self._forms[constant, None]])
        return self._forms[constant, None]

    def float_inputs(self, op: Op) -> list[Value]:
        read = self.as_written if op.name in SHAPE_READERS else self.as_float
        return [value and read(value) for value in op.inputs]

    def copy(self, op: Op, inputs: Sequence[Value], grid: Grid | None = None) -> Op:
        """Appends the op with these inputs. Its float outputs get the grid."""
        outputs = [self.define(value, grid if value.type == "FLOAT32" else None) for value in op.outputs]
        written = replace(op, inputs=list(inputs), outputs=outputs, options=dict(op.options))
        self.counterparts[op] = self.draft.attach(written)
        return written
