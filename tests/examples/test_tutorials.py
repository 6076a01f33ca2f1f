"""Follows each tutorial from top to bottom, in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import delegant
from delegant_cli.new import new

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["delegates.md", "custom-ops.md"])
def test_tutorial(page, tmp_path, monkeypatch, install):
    monkeypatch.chdir(tmp_path)

    def python(*words):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def type_in(program, *words):
        if program == "pip":
            # An editable install takes effect only in site-packages, so the source goes on the path instead.
            for folder in (install(tmp_path / "site", tmp_path / words[-1]), tmp_path / words[-1] / "src"):
                monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        else:
            brief = ["--cases", "1", "--jobs", "1"] if words[0] == "conform" else []
            python("-m", {"delegant": "delegant_cli"}.get(program, program), *words, *brief)

    program = ""
    for language, title, text in BLOCK.findall((DOCS / page).read_text()):
        if title:
            assert Path(title).exists()
            Path(title).write_text(text)
        elif language == "python":
            python("-c", program := program + text)
        elif language == "toml":
            (generated,) = tmp_path.glob("*/pyproject.toml")
            shown, written = (
                tomllib.loads(t)["project"]["entry-points"] for t in (text, generated.read_text())
            )
            assert shown == written
        else:
            for line in text.splitlines():
                type_in(*shlex.split(line))
    assert program


def test_the_api_reference_has_every_public_name():
    page = (DOCS / "api.md").read_text()
    methods = [name for name in dir(delegant.Interpreter) if not name.startswith("_")]
    assert [
        name for name in (*delegant.__all__, *methods) if not re.search(rf"`[\w.@]*\b{name}\b", page)
    ] == []


@pytest.mark.parametrize("name", ["9lives", "a b", "../up", "jit", "interpreter", "cli", "x-"])
def test_new_refuses_a_name_that_would_not_work(name, tmp_path):
    with pytest.raises(ValueError, match="name"):
        new("delegate", name, tmp_path / "package")
    assert not list(tmp_path.iterdir())


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(ValueError, match="already exists"):
        new("ops", "my-ops", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
