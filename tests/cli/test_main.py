import os
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

from cli import models
from delegant_cli import COMMANDS
from delegant_cli.console import atomic_file, jsonable, write_file
from delegant_cli.loading import parse_delegates


def test_help_lists_the_commands_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "delegant_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in COMMANDS)
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_json(cli, name):
    assert "--json" in cli(name, "--help").stdout


@pytest.mark.parametrize("name", ["run", "bench", "explain", "diff"])
def test_a_file_that_is_no_model_gives_one_line(cli, name):
    [line] = cli(name, b"<!DOCTYPE html><html></html>", status=2).stderr.splitlines()
    assert line.startswith("Error: ") and "web page" in line


def test_demo_is_split_and_balanced(cli):
    shown = cli("demo", "--json")
    np.testing.assert_allclose(shown["output"], shown["expected"], rtol=1e-5)
    assert [row["owner"] for row in shown["placement"]] == ["jit", "negate", "trigonometry", "jit"]
    assert shown["counters"]["negate"]["kernels_created"] == 1
    for counts in shown["counters"].values():
        assert counts["created"] == counts["destroyed"]
        assert counts["kernels_created"] == counts["kernels_destroyed"]
    assert "trigonometry" in cli("demo").stdout


def test_plugins_lists_packages_and_ops(cli, installed):
    found = {plugin["name"]: plugin for plugin in cli("plugins", "--json")}
    assert "CONV_2D" in found["builtin"]["ops"]
    assert (found["plain"]["package"], found["plain"]["version"]) == ("plain_package", "1.2")
    assert "Runs a few float ops" in cli("plugins").stdout


def test_plugins_reports_each_broken_one(cli, installed, install):
    install(
        "broken",
        "[delegant.delegates]\ngone = no_such_module:X\nodd = pathlib:Path\n"
        "plain = cli.fixture_plugins:Plain\n"
        "[delegant.registerers]\nlost = no_such_ops\n",
    )
    errors = {plugin["name"]: plugin["error"] for plugin in cli("plugins", "--json", status=1)}
    assert "no_such_module" in errors["gone"] and "no_such_ops" in errors["lost"]
    assert "not a subclass" in errors["odd"] and "same name" in errors["plain"]
    assert errors["jit"] is errors["builtin"] is None


def test_options_reach_their_delegate():
    assert parse_delegates(["a"], ["level=2", "url=x:y=z"]) == [("a", {"level": 2, "url": "x:y=z"})]
    assert parse_delegates(["a", "lib/b.so"], ["b:fast=true", "a:fast=true"]) == [
        ("a", {"fast": True}),
        ("lib/b.so", {"fast": "true"}),
    ]


@pytest.mark.parametrize(
    ("names", "option"), [([], "k=v"), (["a", "b"], "k=v"), (["a"], "k"), (["a"], "b:k=v")]
)
def test_an_option_without_one_delegate_is_refused(names, option):
    with pytest.raises(click.UsageError):
        parse_delegates(names, [option])


def test_json_has_no_bare_nan():
    assert jsonable([np.float32([1, np.nan, -np.inf]), np.array([b"\xff"], object), np.int8(3)]) == [
        [1, "nan", "-inf"],
        ["\\xff"],
        3,
    ]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_file(path := tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_text()) == (["out"], "old")


@pytest.mark.parametrize("words", [("explain", "--html"), ("bench", "--trace")])
def test_no_report_overwrites_the_model(cli, words):
    assert "overwrite" in cli(*words, "./model.tflite", models.doubling(), status=2).stderr
    assert Path("model.tflite").read_bytes() == models.doubling()


@pytest.mark.parametrize(
    ("words", "status"), [(["explain"], 1), (["explain", "-d", "plain"], 1), (["bench"], 2), (["run"], 2)]
)
def test_names_cannot_drive_the_terminal(cli, installed, words, status):
    output = cli(*words, models.hostile(), status=status).output
    assert "[bold]" in output
    assert "\x1b[2J" not in output and "\u202e" not in output


def test_names_survive_json(cli):
    [graph] = cli("explain", models.hostile(), "--json", status=1)["subgraphs"]
    assert graph["name"] == graph["nodes"][1]["op"] == graph["inputs"][0]["name"] == models.HOSTILE
