import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import delegant

FIXTURES = Path(__file__).with_name("fixtures")
EXAMPLES = Path(__file__).parents[2] / "plugins_example"


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a fixture, or any C or C++ file, into a library with the same stem."""

    @cache
    def compiled(source, *flags):
        source = FIXTURES / source
        compiler = os.environ.get("CXX", "c++") if source.suffix == ".cc" else os.environ.get("CC", "cc")
        library = tmp_path_factory.mktemp("library") / f"{source.stem}.so"
        options = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", delegant.c_include_dir()]
        subprocess.run([compiler, *options, source, *flags, "-o", library, "-lm"], check=True)
        return str(library)

    return compiled


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """The folder of the example libraries, built the way that their READMEs say."""
    folder = tmp_path_factory.mktemp("examples")
    for name in ("c_delegate", "c_ops"):
        command = ["make", "-s", "-C", EXAMPLES / name, f"OUT={folder}", f"PYTHON={sys.executable}"]
        subprocess.run(command, check=True)
    return folder


@pytest.fixture(scope="session")
def tflite_runtime():
    """The extension module of the tflite-runtime wheel, which holds XNNPACK and TFLite's own kernels."""
    if not (spec := find_spec("tflite_runtime")):
        pytest.skip("needs the tflite-runtime 2.14.0 wheel")
    return str(Path(spec.origin).with_name("_pywrap_tensorflow_interpreter_wrapper.so"))
