"""A working copy of a model that the converter and the quantizer can change."""

from delegant_convert.editing.draft import Draft, Operand
from delegant_convert.editing.program import Program
from delegant_convert.editing.values import Op, Value, is_known, unknown_size

__all__ = ["Draft", "Op", "Operand", "Program", "Value", "is_known", "unknown_size"]
