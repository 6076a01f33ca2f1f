"""Reads label files: one label a line, numbered or not, or a CSV class map."""

import csv
import re
from collections.abc import Sequence

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;)]\s*|\.(?!\d)\s*|\s+)(\S.*)")
_NAME_COLUMNS = ("display_name", "name", "label")


def parse_labels(content: bytes, classes: Sequence[int]) -> dict[int, list[str]]:
    """For each count in `classes` that the file fits, that many labels. Raises if it fits none."""
    try:
        lines = [line.strip() for line in content.decode("utf-8-sig").rstrip().splitlines()]
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    if any("\0" in line for line in lines):
        raise ValueError("it is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    filled = list(filter(None, lines))
    numbered = _class_map(filled) or _numbered(filled)
    fitting = {count: labels for count in classes if (labels := _fit(lines, filled, numbered, count))}
    if not fitting:
        hint = "; if class 0 is the background, add a line for it" if len(filled) + 1 in classes else ""
        found = f"labels numbered up to {max(numbered)}" if numbered else f"{len(filled)} labels"
        wanted = " or ".join(map(str, dict.fromkeys(classes))) or "no"
        raise ValueError(f"it has {found}, and the model has {wanted} classes{hint}")
    return fitting


def _class_map(lines: list[str]) -> dict[int, str]:
    header = [cell.strip().lower() for cell in lines[0].split(",")] if lines else []
    column = next((header.index(name) for name in _NAME_COLUMNS if name in header), None)
    if not column or header[0] not in ("index", "id"):
        return {}
    try:
        return {int(row[0]): row[column].strip() for row in csv.reader(lines[1:])}
    except (ValueError, IndexError, csv.Error):
        raise ValueError(f"not every row has a number and a {header[column]}") from None


def _numbered(lines: list[str]) -> dict[int, str]:
    matches = (_NUMBERED.fullmatch(line) for line in lines)
    numbered = {int(match[1]): match[2] for match in matches if match}
    return numbered if len(numbered) == len(lines) else {}


def _fit(lines: list[str], filled: list[str], numbered: dict[int, str], count: int) -> list[str]:
    if numbered:
        first = int(min(numbered) > 0 and max(numbered) == count)
        # Numbers may leave gaps, as COCO's do, but they reach the last class.
        if max(numbered) - first == count - 1:
            return [numbered.get(index + first, "") for index in range(count)]
        if max(numbered) <= len(numbered):
            return []  # They do number the lines, unlike those of "30 km/h" and "50 km/h".
    return next((labels for labels in (filled, lines) if len(labels) == count), [])
