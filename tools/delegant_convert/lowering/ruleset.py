"""Where rules are declared, by Delegant and by plugins."""

from collections.abc import Callable
from typing import Any, TypeVar

from delegant import REGISTERERS, entry_points, hooks_of

Rule = Callable[..., Any]
Declared = TypeVar("Declared", bound=Rule)


class Rules:
    """Rules by the name of the TensorFlow op that they convert."""

    def __init__(self) -> None:
        self.by_op: dict[str, Rule] = {}

    def op(self, *names: str) -> Callable[[Declared], Declared]:
        """Decorates a rule `(graph, node, *inputs)`, which returns a value for each of the outputs."""
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError('rules.op takes the names of TensorFlow ops: write @rules.op("Name").')

        def declare(rule: Declared) -> Declared:
            self.by_op.update(dict.fromkeys(names, rule))
            return rule

        return declare


builtin = Rules()


def installed_rules() -> tuple[dict[str, Rules], list[str]]:
    """Each installed registerer's rules, and a line about each one that is broken."""
    found, broken = {}, []
    for point in entry_points(REGISTERERS):
        try:
            hooks_of(point).delegant_register_conversions(rules=(rules := Rules()))
            found[point.name] = rules
        except Exception as error:
            broken.append(f"The plugin {point.name!r} failed to load: {type(error).__name__}: {error}")
    return found, broken
