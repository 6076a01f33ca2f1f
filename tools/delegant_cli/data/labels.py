"""Reads label files: one label a line, numbered or not, or a CSV class map."""

import csv
import re
from collections.abc import Sequence

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;)]\s*|\.(?!\d)\s*|\s+)(\S.*)")
_FORMS = "; give one label a line, or a CSV file whose first row names `index` and `display_name`"
_NUMBERS, _NAMES = ("index", "id"), ("display_name", "name", "label")  # A class map's columns.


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
        hint = "; if class 0 is the background, add a line for it" if len(filled) + 1 in classes else _FORMS
        found = f"labels numbered up to {max(numbered)}" if numbered else f"{len(filled)} labels"
        wanted = " or ".join(map(str, dict.fromkeys(classes))) or "no"
        raise ValueError(f"it has {found}, and the model has {wanted} classes{hint}")
    return fitting


def _class_map(lines: list[str]) -> dict[int, str]:
    """Empty unless the first line names a column of numbers and one of labels."""
    for delimiter in ",;\t":
        rows = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
        try:
            header = [cell.strip().lower().replace(" ", "_") for cell in next(rows, [])]
        except csv.Error:
            continue
        number, name = (next((c for c in known if c in header), "") for known in (_NUMBERS, _NAMES))
        if number and name:
            at, column = header.index(number), header.index(name)
            try:
                return {int(row[at]): " ".join(row[column].split()) for row in rows if any(row)}
            except (ValueError, IndexError, csv.Error):
                raise ValueError(f"not every row has a whole {number} and a {name}") from None
    return {}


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
