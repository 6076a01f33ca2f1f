"""Where recipes are declared."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from delegant import Tensor
from delegant_conformance.sketch import Sketch

Draw = Callable[[Sketch], Tensor | Sequence[Tensor]]
Declared = TypeVar("Declared", bound=Draw)


class Recipe(NamedTuple):
    draw: Draw
    forms: tuple[str, ...]  # Where empty, the types that the reference declares for the op.
    more_forms: tuple[str, ...]
    weight: int  # How many times the usual number of cases it deserves.


RECIPES: dict[str, Recipe] = {}


def recipe(ops: str, forms: str = "", also: str = "", weight: int = 1) -> Callable[[Declared], Declared]:
    def declare(draw: Declared) -> Declared:
        for op in ops.split():
            RECIPES[op] = Recipe(draw, tuple(forms.split()), tuple(also.split()), weight)
        return draw

    return declare
