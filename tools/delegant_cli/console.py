"""How every command talks: results on standard output, progress and errors on standard error."""

import dataclasses
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

_HARMLESS = "\u00a0\u202f\u3000\u200c\u200d"  # Spaces and joiners that languages and emoji need.

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Failure(click.ClickException):
    """The command could not do its job."""

    exit_code = 2


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Shows refusals and warnings as messages without a traceback. `main` wraps every command in it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            yield
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise  # click deals with these, though they descend from the types below.
        except (ValueError, RuntimeError, OSError) as error:
            raise Failure(printable_lines(str(error))) from error


def printable(text: object) -> str:
    """`text` on one line, with whatever a terminal would act on spelled as an escape."""
    return "".join(c if c.isprintable() or c in _HARMLESS else ascii(c)[1:-1] for c in str(text))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(line: object = "") -> None:
    """Prints one line of a result."""
    click.echo(printable(line))


def note(message: str) -> None:
    """Prints a remark that is no part of the result."""
    click.echo(printable_lines(message), err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()) -> None:
    """Prints aligned columns, those named in `right` flush right. Cells are never cut or wrapped."""
    from rich.cells import cell_len

    flush_right = set(right)
    lines = [list(headings), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(headings, line, gaps, strict=True)
        text = "  ".join(gap + cell if name in flush_right else cell + gap for name, cell, gap in cells)
        click.echo(text.rstrip() if number else click.style(text.rstrip(), bold=True))


def jsonable(value: Any) -> Any:
    """Plain data for `json`. JSON has no NaN or infinity, so those become "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex):
        return jsonable([value.real, value.imag])
    if hasattr(value, "tolist"):
        is_plain = value.dtype.kind in "biu" or (value.dtype.kind == "f" and (abs(value) < math.inf).all())
        return value.tolist() if is_plain else jsonable(value.tolist())
    if dataclasses.is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return jsonable(value._asdict())
    return [jsonable(item) for item in value] if isinstance(value, Iterable) else str(value)


def print_json(value: Any) -> None:
    """Prints dataclasses, named tuples, arrays and plain data as one JSON document."""
    # Indenting is for people. It makes a large tensor several times larger, and slower to write.
    click.echo(json.dumps(jsonable(value), indent=2 if sys.stdout.isatty() else None))


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing elsewhere. Yields `advance(count=1, description=None, total=None)`."""
    if not sys.stderr.isatty():
        yield lambda count=1, description=None, total=None: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda count=1, description=None, total=None: bar.update(
            task, advance=count, description=description and printable(description), total=total
        )


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device is written, not replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".delegant-{os.urandom(6).hex()}.part")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        if target.exists():
            draft.chmod(target.stat().st_mode)
        with draft.open("wb") as stream:
            yield stream
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Writes all of `content` or nothing. Text is written as UTF-8."""
    with atomic_file(path) as stream:
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
