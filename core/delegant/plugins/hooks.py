"""The pluggy hooks that a registerer or an observer may implement."""

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from delegant.plugins.lifecycle import Event
    from delegant.plugins.registry import Registry

hookspec = pluggy.HookspecMarker("delegant")
hookimpl = pluggy.HookimplMarker("delegant")


class Hooks:
    @hookspec
    def delegant_register_ops(self, registry: "Registry") -> None:
        """Declare operators with `registry.op`."""

    @hookspec
    def delegant_register_conversions(self, rules: object) -> None:
        """Declare how TensorFlow ops become .tflite nodes. The converter calls this with its rule set."""

    @hookspec
    def delegant_event(self, event: "Event") -> None:
        """See an interpreter, a delegate or a kernel being created or destroyed."""


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("delegant")
    manager.add_hookspecs(Hooks)
    return manager
