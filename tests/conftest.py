import json
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from delegant_cli import main


def pytest_addoption(parser):
    parser.addoption("--corpus", type=Path, help="folder with models/, format/, inputs/ and ops.zip")


@pytest.fixture(scope="session")
def corpus(request):
    folder = request.config.getoption("--corpus")
    if folder is None:
        pytest.skip("needs --corpus")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELEGANT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DELEGANT_DELEGATES", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and the tests of it would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
        for folder in (site, Path(__file__).parent):
            monkeypatch.syspath_prepend(folder)
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    return install
