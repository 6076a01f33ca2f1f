import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def install():
    """Builds packages and installs them in a folder of their own, where no other test can find them."""

    def installed(target, *packages):
        options = [
            "--quiet",
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "--no-compile",
            "--target",
            target,
        ]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
        return target

    return installed
