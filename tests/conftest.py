from pathlib import Path

import pytest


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
