"""Small models, and the metadata and label archives that real ones carry."""

import io
import zipfile

import flatbuffers
import numpy as np

from delegant import GraphBuilder, Model, write_model

HOSTILE = '</script><img src=x onerror="document.title=1">$data\x1b[2J[bold]../../x\n\u202e'


def doubling(shape=(1, 3), name="y"):
    builder = GraphBuilder()
    return builder.to_bytes(builder.op("MUL", builder.input(shape, name="x"), np.float32(2), name=name))


def chain(*ops):
    builder = GraphBuilder()
    value = builder.input((1, 8))
    for op in ops:
        value = builder.op(op, value, *[np.float32(1.25)] * (op in ("ADD", "MUL")))
    return builder.to_bytes(value)


def hostile():
    """Its tensors, subgraph, custom op and an option are all named HOSTILE."""
    builder = GraphBuilder(name=HOSTILE)
    negated = builder.op("NEG", builder.input((1, 3), name=HOSTILE), name=HOSTILE)
    return builder.to_bytes(builder.op(HOSTILE, negated, name=HOSTILE, **{"<b>": HOSTILE}))


def echo(shape, dtype=np.float32, quantization=None, **described):
    """Gives back its input, so that a test sees what the model was fed."""
    builder = GraphBuilder()
    x = builder.input(shape, dtype, quantization, name="x")
    flat = builder.op("RESHAPE", x, np.int32([-1]), name="y")
    return with_metadata(builder.graph(flat), **described)


def colours(**described):
    """Scores a picture's red, green and blue."""
    builder = GraphBuilder()
    means = builder.op("MEAN", builder.input((1, 8, 8, 3), name="image"), np.int32([1, 2]), name="scores")
    described = {"mean": [0], "std": [255], "labels": "red\ngreen\nblue\n", **described}
    return with_metadata(builder.graph(means), **described)


def with_metadata(graph, mean=None, std=None, rate=None, labels=None):
    builder = flatbuffers.Builder()

    def table(**slots):
        builder.StartObject(8)
        for name, value in slots.items():
            kind, slot = name.split("_")
            add = {"byte": "Uint8", "uint": "Uint32", "offset": "UOffsetTRelative"}[kind]
            getattr(builder, f"Prepend{add}Slot")(int(slot), value, 0)
        return builder.EndObject()

    def one(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    source, result = {}, {}
    if mean:
        means, stds = (builder.CreateNumpyVector(np.float32(values)) for values in (mean, std))
        source["offset_4"] = one(table(byte_0=1, offset_1=table(offset_0=means, offset_1=stds)))
    if rate:
        source["offset_3"] = table(byte_0=4, offset_1=table(uint_0=rate, uint_1=1))
    if labels:
        result["offset_6"] = one(table(offset_0=builder.CreateString("labels.txt"), byte_2=2))
    subgraph = table(offset_2=one(table(**source)), offset_3=one(table(**result)))
    builder.Finish(table(offset_3=one(subgraph)), b"M001")
    file = io.BytesIO(write_model(Model((graph,), metadata={"TFLITE_METADATA": bytes(builder.Output())})))
    if labels:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("labels.txt", labels)
    return file.getvalue()
