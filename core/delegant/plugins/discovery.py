"""Finds plugins through entry points. Each is imported on its own, and only when it is needed."""

import os
import sys
from collections.abc import Callable, Container, Mapping
from functools import cache, reduce
from importlib import import_module
from typing import Any, NamedTuple

import pluggy

from delegant.plugins.delegate import Delegate
from delegant.plugins.errors import PluginError, describe, failure, warn
from delegant.plugins.hooks import new_manager
from delegant.plugins.lifecycle import observers
from delegant.plugins.registry import Operator, Registry

REGISTERERS, DELEGATES = "delegant.registerers", "delegant.delegates"
_REPAIR = "Repair or uninstall its package."

Registerer = str | Callable[[Registry], object]


class EntryPoint(NamedTuple):
    name: str
    value: str  # "module" or "module:attribute".
    package: str
    version: str

    def load(self) -> Any:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        return reduce(getattr, attributes.replace(".", " ").split(), import_module(module.strip()))


def entry_points(group: str) -> list[EntryPoint]:
    """Every installed plugin of a group, ordered by name. None is imported."""
    from importlib import metadata

    return sorted(
        EntryPoint(point.name, point.value, point.dist.name, point.dist.version)
        for point in metadata.entry_points(group=group)
        if point.dist
    )


@cache
def own_entry_points(group: str) -> tuple[EntryPoint, ...]:
    """The plugins that ship with Delegant.

    Every process needs these, and importing importlib.metadata would add a tenth to its start-up.
    """
    for folder in filter(os.path.isdir, sys.path):
        for name in os.listdir(folder):
            if name.startswith("delegant-") and name.endswith(".dist-info"):
                with open(os.path.join(folder, name, "entry_points.txt"), encoding="utf-8") as file:
                    section = file.read().partition(f"[{group}]")[2].partition("[")[0]
                version = name.removeprefix("delegant-").removesuffix(".dist-info")
                pairs = (line.split("=") for line in section.replace(" ", "").split())
                return tuple(EntryPoint(key, value, "delegant", version) for key, value in pairs)
    return tuple(point for point in entry_points(group) if point.package == "delegant")


def _named(group: str, name: str) -> EntryPoint | None:
    if os.sep in name:  # A library's path. Reading every package's entry points takes milliseconds.
        return None
    found = [point for point in own_entry_points(group) if point.name == name]
    found = found or [point for point in entry_points(group) if point.name == name]
    if len(found) > 1:
        packages = " and ".join(point.package for point in found)
        raise ValueError(f"Both {packages} offer a plugin named {name!r}. Uninstall one.")
    return found[0] if found else None


def hooks_of(point: EntryPoint) -> pluggy.HookRelay:
    """Imports a registerer, and gives its hooks to call apart from every other plugin's."""
    manager = new_manager()
    try:
        manager.register(plugin := point.load(), point.name)
        manager.check_pending()
    except (Exception, SystemExit) as error:
        raise failure(point.name, "load from", point.value, error, _REPAIR) from error
    if manager.hook.delegant_event.get_hookimpls() and not observers.is_registered(plugin):
        observers.register(plugin, point.value)
    return manager.hook


@cache
def operators_of(point: EntryPoint) -> tuple[Operator, ...]:
    """What a registerer declares. Raises PluginError if it is broken."""
    hooks, registry = hooks_of(point), Registry(point.name)
    try:
        registry.run(lambda given: hooks.delegant_register_ops(registry=given))
    except Exception as error:
        raise failure(point.name, "register", "its operators", error, _REPAIR) from error
    return tuple(registry.operators)


def run_registerer(registerer: Registerer) -> tuple[Operator, ...]:
    """The operators of a registerer that the user named: a callable, an entry point or a C symbol."""
    if isinstance(registerer, str):
        if point := _named(REGISTERERS, registerer):
            return operators_of.__wrapped__(point)
        from delegant.native import find_registerer

        name, function = registerer, find_registerer(registerer)
    elif callable(registerer):
        name, function = getattr(registerer, "__name__", type(registerer).__name__), registerer
    else:
        raise ValueError(f"A registerer is a callable or a name, not {registerer!r}.")
    registry = Registry(name)
    try:
        registry.run(function)
    except Exception as error:
        raise failure(name, "register", "its operators", error) from error
    return tuple(registry.operators)


def load_delegate(
    library: str | os.PathLike[str], options: Mapping[str, Any] | None = None, **symbols: str
) -> Delegate:
    """Creates the delegate that an entry point names, or that a shared library holds.

    For a library, `create_symbol=` and `destroy_symbol=` name functions other than TFLite's usual pair.
    """
    if point := _named(DELEGATES, library) if isinstance(library, str) else None:
        return _create(point, options)
    from delegant.native import LibraryDelegate

    return LibraryDelegate(os.fspath(library), options, **symbols)


def _create(point: EntryPoint, options: Mapping[str, Any] | None) -> Delegate:
    try:
        delegate = point.load()(dict(options or {}))
        if not isinstance(delegate, Delegate):
            raise PluginError(f"{point.value} is not a subclass of delegant.Delegate")
    except Exception as error:
        raise ValueError(f"Failed to load delegate from {point.name}: {describe(error)}") from error
    return delegate


def default_delegates(unless: Container[str]) -> list[Delegate]:
    try:
        return [_create(point, None) for point in own_entry_points(DELEGATES) if point.name not in unless]
    except ValueError as error:
        warn(f"{str(error).rstrip('.')}. The model runs on the reference kernels, which are slow.")
        return []


def environment_delegates() -> list[Delegate]:
    """Those that DELEGANT_DELEGATES lists, separated by commas."""
    names = (name.strip() for name in os.environ.get("DELEGANT_DELEGATES", "").split(","))
    return [load_delegate(name) for name in names if name]
