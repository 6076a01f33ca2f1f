"""Every operator that is compiled, alone, against the reference kernels."""

import pytest

from delegant_conformance.generated import case_names
from delegant_jit.lower.context import RULES
from jit.graphs import case_of
from jit.harness import checked, compiled, is_compiled

NAMES = list(case_names(1))


@pytest.mark.parametrize("op", sorted(RULES.keys() & {name.split("/")[0] for name in NAMES}))
def test_operator(op):
    cases = (case_of(name) for name in NAMES if name.startswith(f"{op}/"))
    for case in filter(lambda case: is_compiled(compiled(case.content)), cases):
        checked(case)
