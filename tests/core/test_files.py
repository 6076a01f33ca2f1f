"""The reader and the writer."""

import dataclasses
import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

from core_samples import SAMPLES, X, chain, load, permutation, with_custom_options
from delegant import BUILTIN_OPS, GraphBuilder, Interpreter, read_model, write_model
from delegant.model import source
from delegant.model.enums import ENUMS
from delegant.model.flatbuffer import Decoder, encode
from delegant.model.flexbuffer import decode_options
from delegant.model.schema import OPTIONS_TABLES, fields
from oracle import invoke, theirs


@pytest.mark.parametrize("name", SAMPLES)
def test_writing_what_was_read_gives_the_same_bytes(name):
    content = SAMPLES[name]()
    assert write_model(read_model(content)) == content
    theirs(content).allocate_tensors()


@pytest.mark.parametrize("type", [t for t in ENUMS["TensorType"] if t not in ("RESOURCE", "VARIANT")])
def test_constants_of_each_type_come_back(type):
    values = (
        [b"", b"a\0", "é".encode()]
        if type == "STRING"
        else [1, 0, -2]
        if type.startswith("INT")
        else [1, 0, 1]
    )
    builder = GraphBuilder()
    constant = builder.constant(values, type)
    [read] = read_model(builder.to_bytes(constant)).subgraphs[0].outputs
    assert (read.type, read.data.dtype, read.data.tolist()) == (type, constant.dtype, values)
    assert not read.data.flags.writeable


def unusual(field):
    if field.type in ENUMS:
        return (ENUMS[field.type][-1],) if field.is_vector else ENUMS[field.type][-1]
    if field.is_vector:
        return {"u8": b"\0\xff", "bool": (True, False)}.get(field.type, (3, -1))
    return {"string": "näme", "bool": not field.default}.get(field.type, field.slot + 2)


def test_every_option_of_every_operator_comes_back_and_litert_reads_it():
    builder, ops = GraphBuilder(), [op for op in BUILTIN_OPS if op != "CUSTOM"]
    wanted = [{field.name: unusual(field) for field in fields(OPTIONS_TABLES.get(op, ""))} for op in ops]
    for op, options in zip(ops, wanted, strict=True):
        builder.node(op, [], [], options)
    content = builder.to_bytes()
    nodes = read_model(content).subgraphs[0].nodes
    assert [(node.op, dict(node.options)) for node in nodes] == list(zip(ops, wanted, strict=True))
    convolution = generated.ModelT.InitFromPackedBuf(content).subgraphs[0].operators[ops.index("CONV_2D")]
    assert (convolution.builtinOptions.strideW, convolution.builtinOptions.dilationHFactor) == (3, 7)


def test_a_model_cannot_be_changed():
    graph = read_model(permutation()).subgraphs[0]
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.tensors[0].shape = ()
    with pytest.raises(TypeError):
        graph.nodes[0].options["keep_num_dims"] = True
    with pytest.raises(ValueError, match="WRITEABLE"):
        graph.tensors[1].data.flags.writeable = True


def test_changing_the_given_buffer_does_not_change_the_model():
    content = bytearray(permutation())
    interpreter = load(content)
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(invoke(interpreter, X)[0], X[:, ::-1])


def test_models_that_differ_in_one_weight_stay_apart():
    def model(last):
        builder = GraphBuilder()
        return read_model(builder.to_bytes(builder.constant([0.0] * 9998 + [last, 0.0])))

    models = [model(value) for value in (1.0, 2.0, 3.0)]
    assert [model.subgraphs[0].outputs[0].data[-2] for model in models] == [1, 2, 3]


def with_weights_after_the_flatbuffer():
    root = Decoder(memoryview(permutation())).root()
    weights = root["buffers"][1]["data"].tobytes()
    root["buffers"][1] = {"offset": 4096, "size": len(weights)}
    return encode(root).ljust(4096, b"\0") + weights


def test_a_large_file_is_mapped_with_its_weights_after_the_flatbuffer(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MAP_FROM_BYTES", 1)
    (path := tmp_path / "modèle.tflite").write_bytes(with_weights_after_the_flatbuffer())
    interpreter = Interpreter(path)
    np.testing.assert_array_equal(invoke(interpreter, X)[0], X[:, ::-1])
    assert read_model(path) is interpreter.model


@pytest.mark.parametrize("make", [permutation, with_weights_after_the_flatbuffer, SAMPLES["two_signatures"]])
def test_a_cut_file_is_refused_unless_only_padding_is_gone(make, tmp_path):
    content, path = make(), tmp_path / "cut.tflite"
    whole = write_model(read_model(content))
    for length in range(1, len(content)):
        if length % 50 == 1:
            path.write_bytes(content[:length])
        try:
            model = read_model(path if length % 50 == 1 else content[:length])
        except ValueError as error:
            assert "The model is not a valid Flatbuffer buffer" in str(error)
        else:
            assert not content[length:].strip(b"\0")
            assert write_model(model) == whole


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.tflite", permutation())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "appearance"),
    [
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (zipped(), "zip archive"),
        (gzip.compress(permutation()), "gzip"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"404: Not Found", "text that begins '404: Not Found'"),
        (b"", "is empty"),
        (b"\x1c\0\0", "only 3 bytes"),
        (bytes(100), "lacks the identifier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(content, appearance, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(
        ValueError, match=f"not a valid Flatbuffer buffer: .*model.tflite.* {appearance}|{appearance}"
    ):
        Interpreter(path)


def test_a_folder_cannot_be_opened(tmp_path):
    with pytest.raises(ValueError, match=r"Could not open .*directory"):
        Interpreter(tmp_path)


def test_a_newer_version_of_an_op_is_refused_with_the_supported_range():
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("NEG", builder.input((1,)), version=99))
    with pytest.raises(ValueError, match=r"NEG in version 99.*versions 1 to \d"):
        load(content)


def test_names_that_are_not_utf8_survive():
    content = chain("NEG").replace(b"input", b"in\xff\xfet")
    assert write_model(read_model(content)) == content


def test_one_table_listed_many_times_is_refused():
    builder = GraphBuilder()
    for index in range(3000):
        builder.input((1,), name="n" * 100_000 if index == 0 else "n")
    content = bytearray(builder.to_bytes())
    graph = generated.Model.GetRootAs(content).Subgraphs(0)
    vector, first = graph._tab.Vector(graph._tab.Offset(4)), graph.Tensors(0)._tab.Pos
    for place in range(vector, vector + 4 * 3000, 4):
        struct.pack_into("<I", content, place, first - place)
    with pytest.raises(ValueError, match="overlap"):
        read_model(content)


def test_custom_options_are_decoded():
    [node] = read_model(with_custom_options()).subgraphs[0].nodes
    assert dict(node.options) == {"factor": 2.0, "tags": ["a", {"b": [1, 2]}]}


def doubling_flexbuffer(levels):
    """A map of one vector whose two elements are the same vector, and so on down."""
    vector = 10 << 2
    raw, inner = bytearray(b"k\0\0"), 3
    for _ in range(levels):
        start = len(raw) + 1
        raw += bytes([2, start - inner, start + 1 - inner, vector, vector])
        inner = start
    raw += bytes([1, len(raw) + 1])
    return bytes(raw + bytes([1, 1, 1, len(raw) + 3 - inner, vector, 2, 9 << 2, 1]))


def test_options_that_would_expand_without_bound_are_left_raw():
    assert decode_options(doubling_flexbuffer(1)) == {"k": [[], []]}
    assert decode_options(doubling_flexbuffer(30)) == {}
    assert decode_options(b"not a flexbuffer") == {}
