"""Takes one model through preparation, planning and rewriting."""

from collections.abc import Iterator
from dataclasses import replace

from delegant import Model
from delegant_convert.editing import Draft, Op, Program, Value
from delegant_convert.quantization import placement, preparation
from delegant_convert.quantization.compression import Compressor
from delegant_convert.quantization.integer import IntegerWriter, Plan
from delegant_convert.quantization.planning import make_plan
from delegant_convert.quantization.rewriting import Rewriter
from delegant_convert.quantization.samples import Sample
from delegant_convert.quantization.settings import Settings


class Job:
    """`program` stays in float. `run` changes it only in ways that keep its outputs."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.settings, self.program = settings, preparation.float_program(model, settings.mode)
        self.rewriters: list[Rewriter] = []
        self.reasons: dict[Op, str] = {}  # Why each op stays in float.
        self.numbers = {op: number for draft in self.program.drafts for number, op in enumerate(draft.ops)}
        self._kept = preparation.chosen_ops(self.program, self.settings.keep_float)
        self.plan, self._integer = Plan(self.settings.activation_type), set[Op]()

    def run(self, samples: Iterator[Sample] | None) -> Program:
        program, settings = self.program, self.settings
        for draft in program.drafts:
            preparation.unpack_constants(draft)
            if settings.mode != "float16":
                preparation.use_dense_layers(draft, self._kept)
        self.reasons = dict.fromkeys(self._kept, placement.KEPT)
        if settings.activation_type != "FLOAT32":
            for draft in program.drafts:
                preparation.respell(draft, self._kept)
            self.plan, self._integer, self.reasons = make_plan(program, self._kept, samples, settings)
        settings.progress(0, "Quantizing weights")
        entries = placement.entry_drafts(program)
        self.rewriters = [self._rewrite(draft, draft in entries) for draft in program.drafts]
        return replace(program, drafts=[rewriter.draft for rewriter in self.rewriters])

    def _rewrite(self, source: Draft, is_entry: bool) -> Rewriter:
        rewriter, settings = Rewriter(source), self.settings
        integers, compressor = IntegerWriter(rewriter, self.plan), Compressor(rewriter)

        def is_stored(value: Value, type: str) -> bool:
            return is_entry and value.type == "FLOAT32" and type != "FLOAT32"

        for value in source.inputs:
            type = settings.stored_input_type
            grid = self.plan.grid(value).stored_as(type) if is_stored(value, type) else None
            rewriter.draft.inputs.append(rewriter.define(value, grid))
        for op in source.ops:
            if op in self._integer:
                integers.write(op)
            elif op in self._kept:
                rewriter.copy(op, rewriter.float_inputs(op))
            elif settings.mode == "float16":
                compressor.write_float16(op)
            else:
                compressor.write_dynamic(op)
        for value in source.outputs:
            type = settings.stored_output_type
            grid = integers.grid(value).stored_as(type) if is_stored(value, type) else None
            rewriter.add_output(value, grid)
        return rewriter
