import pytest


@pytest.fixture
def installed(install):
    install("plain_package", "[delegant.delegates]\nplain = cli.fixture_plugins:Plain\n")
