"""What to test, and how hard."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any

from delegant_conformance.comparison import FLOAT_TOLERANCE

CHECKS = {
    "loads": "it can be imported and created",
    "claims": "it takes some node, and answers every offer",
    "compiles": "every claim compiles",
    "shapes": "outputs have the planned shapes and types",
    "numbers": "outputs agree with the reference",
    "inputs": "inputs and constants are left alone",
    "bounds": "nothing is written past an output's end",
    "fresh": "fresh inputs give fresh outputs",
    "resize": "results follow a resize, and the way back",
    "mixed": "its nodes work among others",
    "sharing": "two interpreters can use it at once",
    "threads": "threads get the serial results",
    "fork": "a forked child works, or is told why not",
    "teardown": "it closes in any order, after any failure, and at exit",
    "counters": "all that it creates is destroyed by `del`",
    "memory": "memory, open files and threads level off",
}
KINDS = ("delegate", "ops")
DEFAULT_CASES, DEFAULT_TIMEOUT = 3, 60.0

FilePath = str | os.PathLike[str]
_FLAGS = {
    "models": "--model",
    "checks": "--check",
    "options": "--option",
    "ops": "--op",
    "registerers": "--registerer",
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `conform`, which docs/conformance.md describes."""

    plugin: FilePath
    options: Mapping[str, Any] = field(default_factory=dict)
    kind: str | None = None
    create_symbol: str | None = None
    destroy_symbol: str | None = None
    ops: Mapping[str, str] = field(default_factory=dict)
    registerers: Sequence[str] = ()
    models: Sequence[FilePath] = ()
    examples: FilePath | None = None
    only: Sequence[str] = ()
    checks: Sequence[str] = ()
    seed: int = 0
    cases: int = DEFAULT_CASES
    tolerance: float = FLOAT_TOLERANCE
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        for name in ("registerers", "models", "only", "checks"):
            if isinstance(value := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (value,))
        if unknown := set(self.checks) - CHECKS.keys():
            raise ValueError(f"There is no check {min(unknown)!r}. The checks are {', '.join(CHECKS)}.")
        if self.kind not in (None, *KINDS):
            raise ValueError(f"`kind` is {' or '.join(map(repr, KINDS))}, not {self.kind!r}.")
        if self.cases < 1 or self.seed < 0 or not (self.timeout > 0 and self.tolerance >= 0):
            raise ValueError(
                "`cases` and `timeout` must be positive, and `seed` and `tolerance` not negative."
            )

    def runs(self, check: str) -> bool:
        return not self.checks or check in self.checks

    def selects(self, case: str) -> bool:
        return not self.only or any(
            case == pattern or fnmatchcase(case, pattern) or fnmatchcase(case, f"{pattern}/*")
            for pattern in self.only
        )

    def command(self) -> str:
        """The command line that runs with these settings."""
        words, defaults = ["delegant", "conform", os.fspath(self.plugin)], Settings(self.plugin)
        for name in (each.name for each in fields(self)):
            if (value := getattr(self, name)) == getattr(defaults, name):
                continue
            if isinstance(value, Mapping):
                value = [
                    f"{key}={v if isinstance(v, str) else json.dumps(v, default=str)}"
                    for key, v in value.items()
                ]
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [_FLAGS.get(name, "--" + name.replace("_", "-")), str(item)]
        return shlex.join(words)
