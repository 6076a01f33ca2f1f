from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from delegant import GraphBuilder
from delegant_convert import quantize
from float_models import convnet, ends, nodes, normal, perceptron, two_signatures

ROWS = normal(6, 32)


def written():
    return Path("out.tflite").read_bytes()


def test_without_a_dataset_it_narrows_the_weights(cli):
    result = cli("quantize", perceptron(), "-o", "out.tflite")
    assert written() == quantize(perceptron(), "dynamic")
    assert "Weights dB" in result.stdout and "Wrote out.tflite (dynamic)" in result.stdout


@pytest.mark.parametrize("source", ["rows.npy", "stack.npy", "named.npz", "unnamed.npz", "folder"])
def test_every_form_of_dataset_gives_the_same_file(cli, source):
    np.save("rows.npy", ROWS)
    np.save("stack.npy", np.asfortranarray(ROWS[:, None].astype(">f8")))
    np.savez_compressed("named.npz", x=ROWS, labels=np.arange(6))
    np.savez("unnamed.npz", ROWS)
    Path("folder").mkdir()
    Path("folder/labels.txt").write_text("cat\n")
    Path("folder/.DS_Store").write_bytes(b"\0")
    for number, row in enumerate(ROWS):
        np.save(f"folder/{number}.npy", row)
    result = cli("quantize", perceptron(), "--dataset", source, "-o", "out.tflite", "--json")
    assert written() == quantize(perceptron(), "int8", dataset=ROWS)
    assert (result["mode"], result["bytes"], result["samples_measured"]) == ("int8", len(written()), 6)
    assert [layer["name"] for layer in result["layers"]] == ["block/hidden", "logits"]
    assert result["outputs"]["logits"] == pytest.approx(result["layers"][-1]["snr"])


def test_pictures_are_resized_and_scaled(cli):
    Path("photos/cats").mkdir(parents=True)
    for name, level in (("a.png", 0), ("cats/b.png", 102), ("cats/c.png", 255)):
        Image.new("RGB", (40, 30), (level,) * 3).save(f"photos/{name}")
    options = "--dataset photos --samples 2 --mean 0 --std 2 --input-type uint8 -o out.tflite"
    cli("quantize", convnet(), *options.split())
    first = ends(written())[0]
    assert (first.type, first.quantization.scale) == ("UINT8", pytest.approx(0.2))


def test_several_inputs_come_by_name(cli):
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("SUB", *(builder.input((1, 32), name=name) for name in "ab")))
    np.savez("pairs.npz", b=ROWS, a=9 * ROWS[::-1])
    cli("quantize", content, "--dataset", "pairs.npz", "-o", "out.tflite")
    assert written() == quantize(content, "int8", dataset=zip(9 * ROWS[::-1], ROWS, strict=True))
    np.savez("uneven.npz", a=ROWS, b=ROWS[:2])
    result = cli("quantize", content, "--dataset", "uneven.npz", "-o", "out.tflite", status=2)
    assert "different numbers of samples" in result.stderr


def test_each_signature_takes_its_own_files(cli):
    np.save("x.npy", normal(3, 64))
    cli(
        "quantize",
        two_signatures(),
        "--dataset",
        "encode=x.npy",
        "--dataset",
        "score=x.npy",
        "-o",
        "out.tflite",
    )
    assert {node.inputs[0].type for node in nodes(written(), "FULLY_CONNECTED")} == {"INT8"}


def test_ranges_and_kept_nodes_reach_the_quantizer(cli):
    options = "--mode uint8 --input-range -4 4 --default-range -6 6 --keep-float 1 --layers -o out.tflite"
    result = cli("quantize", perceptron(), *options.split())
    assert written() == quantize(
        perceptron(), "uint8", input_range=(-4, 4), default_range=(-6, 6), keep_float=[1]
    )
    assert "kept in float" in result.stdout


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nan.npy", "NaN for input 'x'. It is in"),
        ("nan.npy", "nan.npy"),
        ("wide.npy", "shape [1, 33]"),
        ("none.npy", "dataset is empty"),
        ("empty", "dataset is empty"),
        ("cut.npz", "cut.npz: File is not a zip file"),
        ("other.npz", "it holds ['a', 'b']"),
        ("missing.npy", "does not exist"),
        ("serve=wide.npy", "no signature 'serve'"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(cli, source, message):
    np.save("nan.npy", ROWS * np.nan)
    np.save("wide.npy", normal(2, 33))
    np.save("none.npy", ROWS[:0])
    np.savez("other.npz", a=ROWS, b=ROWS)
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:300])
    Path("empty").mkdir()
    Path("out.tflite").write_bytes(b"old")
    result = cli("quantize", perceptron(), "--dataset", source, "-o", "out.tflite", status=2)
    assert message in result.stderr and written() == b"old"


def test_it_does_not_overwrite_the_model(cli):
    assert "would overwrite" in cli("quantize", perceptron(), "-o", "model.tflite", status=2).stderr
    assert Path("model.tflite").read_bytes() == perceptron()
