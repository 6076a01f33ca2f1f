"""The kit's checks as pytest tests."""

from collections.abc import Callable
from typing import Any

import pytest

from delegant_conformance.report import Report
from delegant_conformance.runner import conform
from delegant_conformance.settings import CHECKS, FilePath


def conformance_test(plugin: FilePath, **settings: Any) -> Callable[..., None]:
    """A test with one case for each check: `test_conformance = conformance_test("fused")`.

    The arguments are those of `conform`, which runs once, when the first of the cases does.
    """
    reports: list[Report] = []

    @pytest.mark.parametrize("check", CHECKS)
    def test(check: str, tmp_path_factory: pytest.TempPathFactory) -> None:
        if not reports:
            reports.append(conform(plugin, **{"save_to": tmp_path_factory.mktemp("conformance"), **settings}))
        outcome = reports[0].check(check)
        if outcome.failures:
            pytest.fail("\n".join(map(str, outcome.failures)), pytrace=False)
        if outcome.status == "skipped":
            pytest.skip("no case was fit for this check")

    return test
