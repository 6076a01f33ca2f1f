"""Packages that pip has really installed, seen from new processes."""

import subprocess
import sys
import zipfile

import pytest

from core_samples import run_script
from delegant import DELEGATES, REGISTERERS, entry_points
from delegant.plugins.discovery import own_entry_points

OPS = """
import numpy as np
from delegant import ACCEPT, Decline, Delegate, hookimpl

@hookimpl
def delegant_register_ops(registry):
    registry.op("{op}")(lambda node, x: x * np.float32({factor}))
    registry.op("NEG", override=True)(lambda node, x: x)

class Zeroing(Delegate):
    name = "zeroing"

    def claim(self, node):
        return ACCEPT if node.op == "NEG" else Decline("only NEG")

    def compile(self, partition):
        return lambda x: np.full_like(x, self.options.get("level", 0))
"""
PACKAGES = {
    "doubling": (OPS.format(op="Scale", factor=2), "zeroing = doubling:Zeroing"),
    "tripling": (OPS.format(op="Scale", factor=3), "zeroing = tripling:Zeroing"),
    "broken": ("import a_missing_module", "broken = broken:Missing"),
    "misspelt": (OPS.format(op="Other", factor=1).replace("register_ops", "register_op"), ""),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("plugins")
    for name, (source, delegate) in PACKAGES.items():
        with zipfile.ZipFile(root / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", source)
            for file, text in {
                "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "entry_points.txt": f"[{REGISTERERS}]\n{name} = {name}\n[{DELEGATES}]\n{delegate}\n",
                "RECORD": "",
            }.items():
                wheel.writestr(f"{name}-1.0.dist-info/{file}", text)
    for folder, names in {"usual": ["doubling", "broken", "misspelt"], "rival": ["tripling"]}.items():
        wheels = [root / f"{name}-1.0-py3-none-any.whl" for name in names]
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-index",
            "--no-deps",
            "--target",
            root / folder,
        ]
        subprocess.run([*install, *wheels], check=True, capture_output=True)
    return root / "usual", root / "rival"


PRELUDE = """
import os, delegant
def first(interpreter):
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    return interpreter.get_tensor(1)[0, 0]
def error_of(call):
    try:
        call()
    except (ValueError, RuntimeError) as error:
        return str(error)
"""


def test_installed_plugins_serve_only_when_needed_or_named(folders):
    script = """
assert first(load(chain("NEG"), resolver="AUTO")) == -1
assert not {"doubling", "broken", "misspelt"} & set(sys.modules)

assert first(interpreter := load(chain("Scale"))) == 2 and owners(interpreter) == ["doubling"]
assert first(load(chain("NEG"))) == -1
assert first(load(chain("NEG"), registerers=["doubling"])) == 1

text = error_of(load(chain("Other")).allocate_tensors)
assert "'broken' failed" in text and "a_missing_module" in text and "delegant_register_op" in text, text
assert "Failed to load delegate from broken" in error_of(lambda: delegant.load_delegate("broken"))

assert first(load(chain("NEG"), delegant.load_delegate("zeroing", {"level": 7}))) == 7
os.environ["DELEGANT_DELEGATES"] = " zeroing,"
assert first(load(chain("NEG"), resolver="AUTO")) == 0
assert first(load(chain("NEG"))) == -1
print(*counters()["zeroing"])
"""
    assert run_script(PRELUDE + script, folders[0]) == ["2"] * 4


def test_two_that_offer_a_name_are_both_named(folders):
    script = """
assert "Both 'doubling' and 'tripling'" in error_of(load(chain("Scale")).allocate_tensors)
assert "Both doubling and tripling" in error_of(lambda: delegant.load_delegate("zeroing"))
print(first(load(chain("Scale"), registerers=["tripling"])))
"""
    assert run_script(PRELUDE + script, *folders) == ["3.0"]


@pytest.mark.parametrize("group", [REGISTERERS, DELEGATES])
def test_our_quick_reading_of_our_entry_points_matches_the_standard_one(group):
    assert (
        sorted(own_entry_points(group)) == [p for p in entry_points(group) if p.package == "delegant"] != []
    )


def test_running_a_model_imports_no_tool_and_nothing_slow():
    script = """
first(load(chain("NEG")))
print(*sys.modules)
"""
    unwanted = {
        "ai_edge_litert",
        "tensorflow",
        "cffi",
        "llvmlite",
        "importlib.metadata",
        "delegant_cli",
        "ml_dtypes",
    }
    assert not unwanted.intersection(run_script(PRELUDE + script))
