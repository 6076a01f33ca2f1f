"""Every builtin operator as a plain NumPy kernel: the reference that other back ends are held to."""

from delegant import Registry, hookimpl
from delegant_builtins import arithmetic, control, movement, sequence


@hookimpl
def delegant_register_ops(registry: Registry) -> None:
    for package in (arithmetic, movement, control, sequence):
        for family in package.FAMILIES:
            family.register(registry)
