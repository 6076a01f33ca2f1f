import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from delegant_cli import main
from delegant_conformance import CHECKS
from oracle import invoke, ours

PLUGINS = Path(__file__).with_name("broken_plugins.py")
NARROW = ["--only", "NEG/float32", "--check", "numbers", "--jobs", "1"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def delegant(*words):
    return CliRunner().invoke(main, list(words))


def test_a_pass_ends_with_status_0():
    result = delegant("conform", f"{PLUGINS}:Sound", *NARROW)
    assert result.exit_code == 0 and "Sound takes 3 of 3 cases" in result.stdout
    assert not Path("conformance-failures").exists()


def test_a_failure_comes_with_a_model_its_inputs_and_a_command_that_repeats_it():
    words = ["-O", "gain=2", "--seed", "7", "--json", "--junit", "report.xml"]
    result = delegant("conform", f"{PLUGINS}:Imprecise", *NARROW, *words)
    assert result.exit_code == 1
    (failure,) = [failure for check in json.loads(result.stdout)["checks"] for failure in check["failures"]]
    x = np.load(Path(failure["saved"], "invoke1-input0.npy"))
    np.testing.assert_array_equal(invoke(ours(Path(failure["saved"], "model.tflite").read_bytes()), x)[0], -x)

    repeated = delegant(*shlex.split(failure["command"])[1:])
    assert repeated.exit_code == 1 and failure["message"] in repeated.stdout

    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(CHECKS)), "1")
    assert failure["command"] in suite.find("testcase[@name='numbers']/failure").text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["no-such-plugin"], "neither a file nor an installed plugin"),
        ([f"{PLUGINS}:Missing"], "has no Missing"),
        ([f"{PLUGINS}:Sound", "--only", "NOPE"], "No case matches NOPE"),
        ([f"{PLUGINS}:Sound", "--model", __file__], "The reference cannot run"),
        ([f"{PLUGINS}:Sound", "--check", "speed"], "speed"),
    ],
)
def test_misuse_ends_with_status_2(words, message):
    result = delegant("conform", *words)
    assert result.exit_code == 2 and message in result.stderr


def test_pytest_gets_one_test_for_each_check():
    Path("test_mine.py").write_text(
        "from delegant_conformance.pytest_plugin import conformance_test\n"
        f"test_it = conformance_test({f'{PLUGINS}:Cyclic'!r}, only='NEG/float32', cases=1, jobs=1)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", "temporary"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "FAILED test_mine.py::test_it[counters]" in output and "Repeat: delegant conform" in output
    assert f"1 failed, {len(CHECKS) - 1} passed" in output
