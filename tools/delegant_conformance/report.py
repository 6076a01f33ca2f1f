"""The outcome of a run."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree


@dataclass(frozen=True)
class Failure:
    check: str
    case: str  # Empty when the failure is not one case's.
    phase: str
    message: str
    command: str  # Repeats it.
    saved: str | None = None  # The folder with its model and inputs.
    log: str = ""  # A traceback, or what the plugin printed before it died.

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.case, self.phase and f"in {self.phase}")))
        lines = [self.message, *self.log.splitlines()]
        lines += [f"Model and inputs: {self.saved}"] if self.saved else []
        body = "\n".join([*lines, f"Repeat: {self.command}"]).replace("\n", "\n    ")
        return f"FAILED {self.check}{': ' if place else ''}{place}\n    {body}"


@dataclass(frozen=True)
class Check:
    name: str
    meaning: str
    status: str  # "passed", "failed", or "skipped" when no case was fit for it.
    cases: int
    failures: list[Failure]


@dataclass(frozen=True)
class Report:
    plugin: str
    kind: str  # "delegate" or "ops"; empty if it did not load.
    passed: bool
    complete: bool  # False if the run stopped at its limit of failures.
    offered: int
    claimed: int
    ops: dict[str, list[str]]  # The forms in which it took each op.
    checks: list[Check]
    seconds: float

    @property
    def failures(self) -> list[Failure]:
        return [failure for check in self.checks for failure in check.failures]

    def check(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def junit(self) -> str:
        """The report as JUnit XML, with one test case for each check."""
        statuses = [check.status for check in self.checks]
        totals = {"tests": len(statuses), "failures": statuses.count("failed"), "errors": 0}
        totals["skipped"] = statuses.count("skipped")
        root, name = ElementTree.Element("testsuites"), _xml_text(f"conformance.{self.plugin}")
        attributes = {key: str(count) for key, count in totals.items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=name, time=f"{self.seconds:.3f}")
        for check in self.checks:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.name)
            if check.status == "skipped":
                ElementTree.SubElement(case, "skipped", message="no case was fit for it")
            elif check.failures:
                failure = ElementTree.SubElement(
                    case, "failure", message=_xml_text(check.failures[0].message)
                )
                failure.text = _xml_text("\n".join(map(str, check.failures)))
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"


def _xml_text(text: str) -> str:
    """XML has no way to write most control characters, so they are spelled as escapes."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], text)
