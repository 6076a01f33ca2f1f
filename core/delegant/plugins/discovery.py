"""Finds plugins through entry points. Each is imported on its own, and only when it is needed."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from importlib import metadata
from typing import Any

from delegant.plugins.delegate import Delegate
from delegant.plugins.errors import PluginError, describe, failure
from delegant.plugins.hooks import new_manager
from delegant.plugins.lifecycle import observers
from delegant.plugins.registry import Operator, Registry

REGISTERERS, DELEGATES = "delegant.registerers", "delegant.delegates"

Registerer = str | Callable[[Registry], object]


@cache
def own_entry_points(group: str) -> tuple[metadata.EntryPoint, ...]:
    """The plugins that ship with Delegant. Finding them reads no other package's metadata."""
    return tuple(metadata.distribution("delegant").entry_points.select(group=group))


def entry_points(group: str) -> list[metadata.EntryPoint]:
    """Every installed plugin of a group, ordered by name."""
    return sorted(metadata.entry_points(group=group), key=lambda point: (point.name, point.value))


def _named(group: str, name: str) -> metadata.EntryPoint | None:
    found = [point for point in own_entry_points(group) if point.name == name]
    found = found or [point for point in entry_points(group) if point.name == name]
    if len(found) > 1:
        packages = " and ".join(point.dist.name if point.dist else point.value for point in found)
        raise ValueError(f"Both {packages} offer a plugin named {name!r}. Uninstall one.")
    return found[0] if found else None


@cache
def operators_of(point: metadata.EntryPoint) -> tuple[Operator, ...]:
    try:
        plugin, manager = point.load(), new_manager()
        manager.register(plugin, point.name)
        manager.check_pending()
        registry = Registry(point.name)
        manager.hook.delegant_register_ops(registry=registry)
    except Exception as error:
        raise failure(
            point.name, "load from", point.value, error, "Repair or uninstall its package."
        ) from error
    if manager.hook.delegant_event.get_hookimpls() and not observers.is_registered(plugin):
        observers.register(plugin)
    return tuple(registry.operators)


def run_registerer(registerer: Registerer) -> tuple[Operator, ...]:
    """The operators of a registerer that the user named: a callable, an entry point or a C symbol."""
    if isinstance(registerer, str):
        if point := _named(REGISTERERS, registerer):
            return operators_of.__wrapped__(point)
        from delegant.native import find_registerer

        name, registerer = registerer, find_registerer(registerer)
    elif callable(registerer):
        name = getattr(registerer, "__name__", type(registerer).__name__)
    else:
        raise ValueError(f"A registerer is a callable or a name, not {registerer!r}.")
    registry = Registry(name)
    try:
        registerer(registry)
        if registry.resolver:
            registry.resolver.finish()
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


def _create(point: metadata.EntryPoint, options: Mapping[str, Any] | None) -> Delegate:
    try:
        delegate = point.load()(dict(options or {}))
        if not isinstance(delegate, Delegate):
            raise PluginError(f"{point.value} is not a subclass of delegant.Delegate")
    except Exception as error:
        raise ValueError(f"Failed to load delegate from {point.name}: {describe(error)}") from error
    return delegate


def default_delegates() -> list[Delegate]:
    return [_create(point, None) for point in own_entry_points(DELEGATES)]


def environment_delegates() -> list[Delegate]:
    """Those that DELEGANT_DELEGATES lists, separated by commas."""
    names = (name.strip() for name in os.environ.get("DELEGANT_DELEGATES", "").split(","))
    return [load_delegate(name) for name in names if name]
