"""Readies a float model: plain float32 constants, and ops in the spellings that quantize best."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache

import numpy as np

from delegant import Model
from delegant_convert.editing import Draft, Op, Program, Value, reference
from delegant_convert.passes import cleanup
from delegant_convert.quantization.constraints import floats

# Each describes the float file's tensors, ops or layout.
_OUTDATED_METADATA = (
    "CONVERSION_METADATA", "OfflineMemoryAllocation", "buffer_location", "min_runtime_version",
    "model_control_dependencies", "reduced_precision_support",
)  # fmt: skip


def float_program(model: Model, mode: str) -> Program:
    """An editable copy. Float16 weights count as float, except to the mode that writes them."""
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            is_scaled = tensor.quantization and tensor.dtype.kind in "iu" and tensor.quantization.scales.any()
            if is_scaled or (mode == "float16" and tensor.type == "FLOAT16" and tensor.data is not None):
                raise ValueError(f"The model is already quantized: see {tensor}. Start from the float model.")
    program = Program.of(model)
    for name in _OUTDATED_METADATA:
        program.metadata.pop(name, None)
    return program


def chosen_ops(program: Program, choices: Sequence[str | int]) -> set[Op]:
    """The ops that have one of these node numbers, op names or output names. Names may hold wildcards."""
    ops, chosen = [op for draft in program.drafts for op in draft.ops], set[Op]()
    for choice in [choices] if isinstance(choices, str) else choices:
        if isinstance(choice, str):
            found = [op for op in ops if any(_matches(name, choice) for name in _names(op))]
        else:
            found = program.drafts[0].ops[choice : choice + 1] if choice >= 0 else []
        if not found:
            raise ValueError(f"Cannot keep {choice!r} in float: no node has that number, op or output name.")
        chosen.update(found)
    return chosen


def _names(op: Op) -> list[str]:
    """TensorFlow names a fused op's output by all that went into it, with semicolons between."""
    return [op.name, *(name for value in op.outputs for name in (value.name, *value.name.split(";")))]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def unpack_constants(draft: Draft) -> None:
    """Turns sparse and float16 weights into plain ones, and works out what depends on constants alone."""
    for op in draft.ops:
        for value in op.present_inputs:
            if value.sparsity and value.data is not None:
                value.data, value.sparsity = value.sparsity.densify(value.data, value.dims), None
    cleanup.fold_constants(draft)
    cleanup.drop_dead_nodes(draft)


def respell(draft: Draft, kept: Collection[Op]) -> None:
    """Ops are changed in place, so each still stands for its node of the file."""

    def rule(draft: Draft, op: Op) -> None:
        if op in kept or op.is_custom or not floats(op.outputs):
            return
        x = op.optional(0)
        if op.name == "SQUARE":
            _become(op, "MUL", x, x)
        elif op.name == "NEG":
            _become(op, "MUL", x, draft.constant(-1.0))
        elif op.name == "DIV" and (divisor := op.inputs[1].data) is not None and divisor.all():
            _become(op, "MUL", x, draft.constant(np.asarray(1 / divisor)))
        elif op.name == "ADD_N" and len(op.inputs) > 1:
            total = op.inputs[0]
            for term in op.inputs[1:-1]:
                total = draft.op("ADD", total, term)
            _become(op, "ADD", total, op.inputs[-1])
        elif op.name == "AVERAGE_POOL_2D" and _pools_everything(op):
            # A pool must keep its input's grid, of which an average uses a small part.
            _become(op, "MEAN", x, draft.constant([1, 2]))
            op.options["keep_dims"] = True

    draft.rewrite(rule)


def use_dense_layers(draft: Draft, kept: Collection[Op]) -> None:
    """FULLY_CONNECTED has a scale for each output channel, and BATCH_MATMUL only one."""
    transposed = cache(lambda value: draft.constant(np.ascontiguousarray(value.value.T), name=value.name))
    for op in draft.ops:
        if op.name == "BATCH_MATMUL" and op not in kept and not op.options["adj_x"] and floats(op.outputs):
            x, matrix = op.inputs
            if matrix.data is not None and matrix.rank == 2:
                _become(op, "FULLY_CONNECTED", x, matrix if op.options["adj_y"] else transposed(matrix))
                op.inputs.append(None)  # type: ignore[arg-type]
                op.options["keep_num_dims"] = len(x.shape or ()) != 2


def _pools_everything(op: Op) -> bool:
    window = op.options["filter_height"], op.options["filter_width"]
    sizes = [(value.shape or ())[1:3] for value in (op.inputs[0], op.output)]
    return sizes == [window, (1, 1)] and op.options["fused_activation_function"] == "NONE"


def _become(op: Op, name: str, *inputs: Value | None) -> None:
    for value in op.present_inputs:
        value.consumers.remove(op)
    op.name, op.inputs = name, []
    op.options = {key: op.options.get(key, value) for key, value in reference.default_options(name).items()}
    for position, operand in enumerate(filter(None, inputs)):
        op.set_input(position, operand)
