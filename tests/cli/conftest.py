import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from delegant_cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. An argument of bytes is saved there as the model."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        words = []
        for argument in arguments:
            if isinstance(argument, bytes):
                Path("model.tflite").write_bytes(argument)
            words.append("model.tflite" if isinstance(argument, bytes) else str(argument))
        result = CliRunner().invoke(main, words, catch_exceptions=False, color=True)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail) if "--json" in words else result

    return run


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Installs a package with these entry points, for this process and those that it starts."""

    def install(package, entry_points):
        site = tmp_path_factory.mktemp("site")
        (info := site / f"{package}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(entry_points)
        for folder in (site, Path(__file__).parents[1]):
            monkeypatch.syspath_prepend(folder)
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    return install


@pytest.fixture
def installed(install):
    install("plain_package", "[delegant.delegates]\nplain = cli.fixture_plugins:Plain\n")
