"""One binary writes down what it is shown, in LiteRT and here, and the two records must agree."""

import ctypes
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from delegant import (
    BUILTIN_OPS,
    GraphBuilder,
    InterpreterWithCustomOps,
    Level,
    Model,
    Quantization,
    Sparsity,
    c_include_dir,
    load_delegate,
    write_model,
)
from delegant.model.enums import ENUMS
from delegant.model.schema import OPTIONS_TABLES, fields
from delegant.native.abi import ffi
from delegant.native.parameters import _layout
from native.models import loop, network
from oracle import litert, ours, theirs

pytestmark = pytest.mark.filterwarnings("ignore::delegant.DelegateWarning")

# LiteRT has no kernel for this, so it cannot show us its struct.
UNREGISTERED = {"STABLEHLO_CONCATENATE"}


@pytest.fixture
def record(build):
    library = ctypes.CDLL(path := build("dump.c"))
    library.dumped.restype = ctypes.c_char_p
    for code, op in enumerate(BUILTIN_OPS):
        library.set_parameter_size(code, ffi.sizeof(_layout(op)[0]) if _layout(op) else 0)

    def recorded(load, interpreter_for, content, flags=0):
        interpreter_for(content, experimental_delegates=[load(path, {"flags": flags})], num_threads=3)
        return library.dumped().decode().splitlines()

    return recorded


def test_struct_sizes():
    sizes = {"Context": 200, "Node": 80, "Registration": 88, "Delegate": 56, "Tensor": 112}
    assert {name: ffi.sizeof(f"TfLite{name}") for name in sizes} == sizes


def test_the_headers_operators_are_the_schemas():
    header = Path(c_include_dir(), "delegant_tflite.h").read_text()
    assert [name.upper() for name in re.findall(r"kTfLiteBuiltin(\w+)", header)] == [
        op.replace("_", "") for op in BUILTIN_OPS
    ]


def test_every_parameter_struct_belongs_to_an_op():
    declared = {name for name in ffi.list_types()[0] if name.endswith("Params")}
    used = {_layout(op)[0] for op in BUILTIN_OPS if _layout(op)}
    unused = {name for name in declared if ffi.typeof(name) not in used}
    assert unused == {"TfLiteDelegateParams", "TfLiteQuantizationParams"}


def described_tensors():
    builder = GraphBuilder()
    x = builder.input((-1, 4), np.int8, (0.5, -3))
    weights = builder.constant(np.arange(8).reshape(2, 4) - 4, "INT4", Quantization.of([0.25, 0.5]))
    dense = builder.op("FULLY_CONNECTED", x, weights, None, shape=(1, 2))
    levels = (Level(2), Level(0, np.int32([0, 1, 3]), np.int32([2, 0, 1])))
    sparse = builder.tensor((2, 3), data=np.float32([1, 2, 3]), sparsity=Sparsity((0, 1), (), levels))
    state = builder.tensor((2,), is_variable=True)
    types = [name for name in ENUMS["TensorType"] if name not in ("RESOURCE", "VARIANT")]
    inputs = [sparse, state, builder.constant([b"a", b"bc"]), *(builder.input((3,), name) for name in types)]
    custom = builder.op("Unknown", *inputs, threshold=2)
    return write_model(Model((builder.graph(dense, custom),), metadata={"note": b"a\0b"}))


@pytest.mark.parametrize(
    ("content", "flags"),
    [(network(), 1), (loop(), 1), (described_tensors(), 1)],
    ids=["net", "loop", "tensors"],
)
def test_graphs_look_as_they_do_in_litert(record, content, flags):
    def unshaped(lines):
        """LiteRT infers no shapes for a delegate that allows dynamic tensors."""
        return [re.sub(r" dims=\S*", "", line) for line in lines]

    mine = record(load_delegate, ours, content, flags)
    assert unshaped(mine) == unshaped(record(litert.load_delegate, theirs, content, flags))
    assert len(mine) > 10


def test_shapes_are_inferred_before_prepare(record):
    assert record(load_delegate, ours, network()) == record(litert.load_delegate, theirs, network())


def distinct_options(op, turn):
    """Values that differ from field to field. Over the turns, each flag and enumeration changes."""

    def value(position, field):
        if field.type in ENUMS:
            members = ("INT32", "INT64") if op == "UNIQUE" else ENUMS[field.type]
            members = [member for member in members if member != "UNSUPPORTED"]
            return members[(position + turn) % len(members)]
        if field.is_vector:
            items = [position + 2 + i for i in range(4 if field.name == "padding" else 2)]
            return bytes(items) if field.type == "u8" else tuple(items)
        scalars = {"bool": turn % 4 == position % 4, "string": f"text{position}", "f32": position + 0.5}
        return scalars.get(field.type, position + 2)

    found = fields(OPTIONS_TABLES[op])
    return {f.name: value(position, f) for position, f in enumerate(found) if f.name != "quant_spec"}


@pytest.mark.parametrize("op", [op for op in BUILTIN_OPS if _layout(op) and op not in UNREGISTERED])
def test_parameters_have_litert_s_bytes(record, op):
    builder = GraphBuilder()
    x = builder.input((2,))
    outputs = [builder.tensor((2,)) for _ in range(6)]
    for turn, output in enumerate(outputs):
        builder.node(op, [x], [output], distinct_options(op, turn))
    graph = builder.graph(*outputs)
    content = write_model(Model((graph, *(replace(GraphBuilder().graph(), index=i) for i in range(1, 9)))))

    def unchecked(content, **settings):
        def accept_anything(registry):
            registry.op(op, override=True)(lambda node, x: x)

        return InterpreterWithCustomOps([accept_anything], model_content=content, **settings)

    mine, wanted = (
        [line for line in record(*host, content, 1) if line.startswith("node")]
        for host in ((load_delegate, unchecked), (litert.load_delegate, theirs))
    )
    assert mine == wanted and len(mine) == 6
