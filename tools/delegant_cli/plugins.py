"""`delegant plugins`: what is installed."""

from dataclasses import dataclass
from typing import Literal

import click

from delegant import DELEGATES, REGISTERERS, Delegate, EntryPoint, entry_points, operators_of
from delegant_cli.console import json_option, print_json, print_table, say

_SHOWN_OPS = 4


@dataclass(frozen=True)
class Installed:
    kind: Literal["delegate", "registerer"]
    name: str
    package: str
    version: str
    target: str
    summary: str  # The first line of a delegate's docstring.
    ops: list[str]  # Those that a registerer offers.
    error: str | None


def plugins() -> list[Installed]:
    """Imports every installed plugin. No delegate is created, since that may need options or a device."""
    delegates = entry_points(DELEGATES)
    return [
        *(_delegate(point, delegates) for point in delegates),
        *map(_registerer, entry_points(REGISTERERS)),
    ]


def _delegate(point: EntryPoint, installed: list[EntryPoint]) -> Installed:
    summary, error = "", None
    try:
        factory = point.load()
    except (Exception, SystemExit) as problem:
        error = f"{type(problem).__name__}: {problem}"
    else:
        summary = (factory.__doc__ or "").strip().partition("\n")[0]
        if not (issubclass(factory, Delegate) if isinstance(factory, type) else callable(factory)):
            error = f"{point.value} is not a subclass of delegant.Delegate"
    if rivals := [other.package for other in installed if other.name == point.name and other != point]:
        error = error or f"{' and '.join(rivals)} offers a delegate of the same name"
    return Installed("delegate", point.name, point.package, point.version, point.value, summary, [], error)


def _registerer(point: EntryPoint) -> Installed:
    try:
        ops, error = sorted({op.name for op in operators_of(point)}), None
    except RuntimeError as problem:
        ops, error = [], str(problem)
    return Installed("registerer", point.name, point.package, point.version, point.value, "", ops, error)


def _offer(plugin: Installed) -> str:
    if plugin.error:
        return "BROKEN"
    more = f" and {len(plugin.ops) - _SHOWN_OPS} more" if len(plugin.ops) > _SHOWN_OPS else ""
    return plugin.summary or ", ".join(plugin.ops[:_SHOWN_OPS]) + more


@click.command("plugins")
@json_option
def command(as_json: bool) -> None:
    """List the installed delegates and registerers, the package of each, and any error in loading it.

    --json also lists every op. The exit status is 1 if a plugin is broken.
    """
    found = plugins()
    broken = [plugin for plugin in found if plugin.error]
    if as_json:
        print_json(found)
    else:
        rows = ([p.kind, p.name, f"{p.package} {p.version}", _offer(p)] for p in found)
        print_table(["Kind", "Name", "Package", "Offers"], rows)
        for plugin in broken:
            say()
            say(f"{plugin.name} ({plugin.target}): {plugin.error}")
    if broken:
        raise SystemExit(1)
