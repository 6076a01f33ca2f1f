"""`delegant convert`, and the code in its page of the manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from convert.checks import assert_matches, randomize
from delegant_cli.convert import convert

X = np.random.default_rng(0).normal(size=(2, 40, 3)).astype(np.float32)
PAGE = Path(__file__).parents[2] / "docs" / "conversion.md"


@pytest.fixture
def model(tf, cli):
    keras = pytest.importorskip("keras")
    layers = [keras.Input((40, 3), name="x"), keras.layers.GRU(2), keras.layers.Dense(2, name="y")]
    (model := randomize(keras.Sequential(layers))).save("model.keras")
    return model


def test_a_keras_file_gives_the_same_bytes_in_another_process(cli, model):
    result = cli("convert", "model.keras", "-o", "a.tflite", "--json")
    content = Path("a.tflite").read_bytes()
    assert result["inputs"] == [
        {"signature": "serving_default", "name": "x", "type": "float32", "shape": [-1, 40, 3]}
    ]
    assert (result["bytes"], result["ops"]["WHILE"]) == (len(content), 1)
    assert_matches(content, [X], model(X))
    command = [sys.executable, "-m", "delegant_cli", "convert", "model.keras", "-o", "b.tflite"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert "Wrote b.tflite" in done.stdout, done.stderr
    assert Path("b.tflite").read_bytes() == content


@pytest.fixture
def frozen(tf, v1, cli):
    x = v1.placeholder(tf.float32, [None, 3], "x")
    tf.atan(tf.tanh(x, "y"), "z")
    Path("graph.pb").write_bytes(x.graph.as_graph_def().SerializeToString())


def test_a_frozen_graph_is_cut_and_shaped(cli, frozen):
    words = ["--from", "x", "--to", "y", "--shape", "x=40,3", "--graphviz", "drawn"]
    assert cli("convert", "graph.pb", "-o", "a.tflite", *words, "--json")["outputs"][0]["shape"] == [40, 3]
    assert_matches(Path("a.tflite").read_bytes(), [X[0]], np.tanh(X[0]))
    assert len(os.listdir("drawn")) == 2
    assert cli("convert", "graph.pb", "-o", "a.tflite", "--allow-custom-ops", "--json")["ops"] == {
        "TANH": 1,
        "Atan": 1,
    }


def test_a_saved_model_is_named_by_its_folder_or_its_graph(tf, cli):
    double = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([3])], autograph=False)
    tf.saved_model.save(tf.Module(), "saved", {"one": double, "two": double})
    assert [row.signature for row in convert("saved", "saved/a.tflite").inputs] == ["one", "two"]
    result = cli(
        "convert", "saved/saved_model.pb", "--signature", "two", "--tag", "serve", "-o", "b", "--json"
    )
    assert [row["signature"] for row in result["inputs"]] == ["two"]
    assert "overwrite the model" in cli("convert", "saved", "-o", "saved/saved_model.pb", status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("graph.pb", "Atan, at 'z'"),
        ("graph.pb --to y --shape w=1", "Invalid tensor 'w' found in tensor shapes map."),
        ("graph.pb --shape x=1x3", "NAME=1,224,224,3"),
        ("graph.pb --signature one", "Only a SavedModel"),
        ("graph.pb --to y -o graph.pb", "overwrite the model"),
        ("graph.pb --to y -o absent/a.tflite", "Cannot write absent/a.tflite"),
        ("old.tflite -o new.tflite", "delegant quantize"),
        (".", "overwrite|not a SavedModel"),
    ],
)
def test_a_failure_leaves_the_files_as_they_were(cli, frozen, words, message):
    Path("old.tflite").write_bytes(b"\0\0\0\0TFL3")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.search(message, cli("convert", "-o", "old.tflite", *words.split(), status=2).stderr)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_manual_s_code_runs(tf, cli):
    blocks, names = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL), {}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        for line in re.findall(r"^\$ delegant (.*)", text, re.MULTILINE):
            assert "Wrote" in cli(*shlex.split(line)).output
    assert_matches(names["content"], [x := X[0, :, :1].copy()], np.arctan(x))
