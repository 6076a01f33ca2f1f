import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from delegant import GraphBuilder, Interpreter, counters, load_delegate
from delegant_conformance import Example, conform
from oracle import assert_same, invoke, ours

EXAMPLES = Path(__file__).parents[2] / "plugins_example"
BRIEF = {"cases": 1, "jobs": 1}


@pytest.fixture(scope="module")
def installed(install, tmp_path_factory):
    packages = [path.parent for path in EXAMPLES.glob("*/pyproject.toml")]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(install(tmp_path_factory.mktemp("site"), *packages))
        yield


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name in ("c_delegate", "c_ops"):
        command = ["make", "-s", "-C", EXAMPLES / name, f"OUT={folder}", f"PYTHON={sys.executable}"]
        subprocess.run([*command, folder / f"{name}.so"], check=True)
    return folder


def assert_passes(report, *ops):
    assert report.passed, "\n".join(map(str, report.failures))
    assert report.ops.keys() >= set(ops)
    assert {check.status for check in report.checks} == {"passed"}


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("example-ops", ["Atan", "Above", "MovingAverage"]),
        ("inplace", ["ADD", "TANH"]),
        ("onnxruntime", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SOFTMAX"]),
    ],
)
def test_a_python_example_passes_the_kit(installed, name, ops):
    assert_passes(conform(name, **BRIEF), *ops)


def test_the_c_delegate_passes_the_kit(libraries):
    assert_passes(conform(libraries / "c_delegate.so", **BRIEF), "ADD", "MUL", "FULLY_CONNECTED")


C_EXAMPLES = [
    Example("Atan", [[0.0, 1.0]], [[0.0, np.pi / 4]]),
    Example("KeepAbove", [[3.0, -1.0, 0.5]], [[3.0]], options=np.float32(1).tobytes()),
]


def test_the_c_ops_pass_the_kit(libraries):
    ops = {"Atan": "Register_ATAN", "KeepAbove": "Register_KEEP_ABOVE"}
    assert_passes(conform(libraries / "c_ops.so", ops=ops, examples=f"{__file__}:C_EXAMPLES", **BRIEF), *ops)


def test_one_model_splits_across_three_delegates_and_a_custom_op(installed):
    rng, builder = np.random.default_rng(0), GraphBuilder()
    weights = rng.normal(size=(4, 3, 3, 2)).astype(np.float32)
    x = builder.op(
        "CONV_2D", builder.input((1, 6, 6, 2)), weights, np.zeros(4, np.float32), shape=(1, 6, 6, 4)
    )
    x = builder.op("MUL", builder.op("Atan", x), 2.0)
    x = builder.op("QUANTIZE", x, dtype=np.int8, quantization=(1 / 32, 0))
    content = builder.to_bytes(builder.op("MAX_POOL_2D", x, filter_height=2, filter_width=2))
    image = rng.normal(size=(1, 6, 6, 2)).astype(np.float32)

    delegates = [
        load_delegate("inplace"),
        load_delegate("onnxruntime", {"providers": "CPUExecutionProvider"}),
    ]
    with Interpreter(model_content=content, experimental_delegates=delegates) as interpreter:
        (actual,), (expected,) = invoke(interpreter, image), invoke(ours(content), image)
        owners = [row.owner for row in interpreter.placement()]
    assert owners == ["onnxruntime", "example-ops", "inplace", "jit", "jit"]
    assert np.abs(actual.astype(int) - expected).max() <= 1 < expected.std()


def test_onnxruntime_refuses_a_provider_that_it_lacks(installed):
    with pytest.raises(ValueError, match="'AbacusExecutionProvider' is not available"):
        load_delegate("onnxruntime", {"providers": ["AbacusExecutionProvider"]})


def test_onnxruntime_agrees_on_a_real_model(installed, corpus):
    model = corpus / "models" / "mlperf_resnet8_f32.tflite"
    assert conform("onnxruntime", models=[model], only=[model.stem], **BRIEF).passed


PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "stranger"
version = "1"
[project.entry-points."delegant.registerers"]
cube = "stranger"
[project.entry-points."delegant.delegates"]
negator = "stranger:Negator"
"""
MODULE = """
from delegant import ACCEPT, Decline, Delegate, hookimpl

@hookimpl
def delegant_register_ops(registry):
    @registry.op("Cube")
    def cube(node, x):
        return x**3

class Negator(Delegate):
    name = "negator"

    def claim(self, node):
        return ACCEPT if node.op == "NEG" else Decline("only NEG")

    def compile(self, partition):
        return lambda x: -x
"""


def test_installing_a_package_is_all_it_takes(install, tmp_path, monkeypatch):
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("NEG", builder.op("Cube", builder.input((2,)))))
    with pytest.raises(RuntimeError, match="unresolved custom op: Cube"):
        Interpreter(model_content=content).allocate_tensors()

    (tmp_path / "stranger").mkdir()
    (tmp_path / "stranger" / "__init__.py").write_text(MODULE)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    monkeypatch.syspath_prepend(install(tmp_path / "site", tmp_path))

    interpreter = Interpreter(model_content=content, experimental_delegates=[load_delegate("negator")])
    assert_same(invoke(interpreter, np.float32([2, -1])), [np.float32([-8, 1])])
    assert [row.owner for row in interpreter.placement()] == ["cube", "negator"]
    assert counters()["negator"] == (1, 0, 1, 0)
    del interpreter
    assert counters()["negator"] == (1, 1, 1, 1)
