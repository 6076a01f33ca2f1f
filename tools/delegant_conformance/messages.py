"""What the runner and a worker say to each other."""

from pathlib import Path
from typing import Any, NamedTuple


class Request(NamedTuple):
    action: str  # "load", "list", "offer", or one of the further checks.
    case: str = ""
    folder: Path | None = None  # Asks only that the model and inputs of this action be saved there.


class Phase(NamedTuple):
    name: str


class Answer(NamedTuple):
    value: Any = None
    applies: bool = True
    misuse: str = ""
    problem: str = ""
    check: str | None = None  # Where the problem shows more than its phase does.
    log: str = ""
    phase: str = ""
    ending: str = ""  # "crash" or "hang", if the worker did not live to answer.


class Inventory(NamedTuple):
    name: str
    kind: str
    cases: list[str]
    ops_without_cases: list[str]
