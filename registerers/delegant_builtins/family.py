"""Declares a module's builtins, and gives each shape rule the checks that all of them need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from delegant import Node, Registry, Shape, ShapeRule

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


def like_input(node: Node) -> list[str]:
    """For `output_types`: some ops give their output the first input's type, whatever the file says."""
    return [(node.optional(0) or output).type for output in node.outputs]


class Family:
    def __init__(self) -> None:
        self._declarations: list[tuple[str, dict[str, Any], Callable[..., Any]]] = []

    def op(
        self,
        name: str,
        *,
        shapes: ShapeRule,
        versions: int | range = 1,
        inputs: int | range = 1,
        types: str = "",
        typed_input: int = 0,
        pure: bool = True,
        has_outputs: bool = True,
        **flags: Any,
    ) -> Callable[[Implementation], Implementation]:
        """As `Registry.op`, with these differences.

        versions: a number means every version up to it.
        inputs: how many the node may list. Those up to the lowest count may not be absent.
        types: the format's names of the types that input `typed_input` may have, separated by spaces.
        """
        counts = inputs if isinstance(inputs, range) else range(inputs, inputs + 1)
        allowed = types.split()

        def checked(node: Node) -> Sequence[Shape | None] | None:
            if len(node.inputs) not in counts or None in node.inputs[: counts.start]:
                raise ValueError(f"it cannot work with {len(node.present_inputs)} inputs")
            if has_outputs and not node.outputs:
                raise ValueError("it has no output")
            if allowed and (type := node.inputs[typed_input].type) not in allowed:
                raise ValueError(f"type {type} is not supported, only {', '.join(allowed)}")
            return shapes(node)

        def declare(implementation: Implementation) -> Implementation:
            supported = versions if isinstance(versions, range) else range(1, versions + 1)
            settings = {"versions": supported, "shapes": checked, "types": allowed, "pure": pure, **flags}
            self._declarations.append((name, settings, implementation))
            return implementation

        return declare

    def register(self, registry: Registry) -> None:
        for name, settings, implementation in self._declarations:
            registry.op(name, **settings)(implementation)
