"""The generated cases. A name, such as "CONV_2D/int8/3", and a seed fix a case entirely."""

import zlib
from collections.abc import Iterator
from functools import cache

import numpy as np

from delegant import Operator, Tensor, registered_operators
from delegant_conformance.case import Case
from delegant_conformance.recipes import RECIPES
from delegant_conformance.recipes.networks import NETWORK
from delegant_conformance.sketch import Sketch

_ANY_TYPE = ("FLOAT32", "UINT8", "INT8", "INT16", "INT32", "INT64", "BOOL", "STRING")
_NOT_INPUTS = ("INT4", "UINT4", "INT2", "RESOURCE", "VARIANT")


@cache
def reference_operators() -> dict[str, Operator]:
    return {operator.name: operator for operator in registered_operators()}


def seeded(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode(errors="backslashreplace"))])


def forms(op: str) -> list[str]:
    recipe, operator = RECIPES[op], reference_operators().get(op)
    types = (operator and operator.types) or _ANY_TYPE
    return [
        *(recipe.forms or (type.lower() for type in types if type not in _NOT_INPUTS)),
        *recipe.more_forms,
    ]


def case_names(count: int) -> Iterator[str]:
    """`count` cases for each op in each form, and several times that for those with many options."""
    for op, recipe in sorted(RECIPES.items()):
        for form in forms(op):
            yield from (f"{op}/{form}/{number}" for number in range(count * recipe.weight))


def is_large(name: str) -> bool:
    return int(name.rpartition("/")[2]) % 3 == 2


def generate(name: str, seed: int = 0) -> Case:
    op, form, number = name.split("/")
    operator = reference_operators().get(op)
    version = min(operator.versions or [1]) if operator else 1
    is_plain = int(number) % 5 == 0 and op != NETWORK
    sketch = Sketch(op, form, seeded(seed, name), version, is_large=is_large(name), is_plain=is_plain)
    outputs = RECIPES[op].draw(sketch)
    return sketch.case(name, [outputs] if isinstance(outputs, Tensor) else outputs, is_network=op == NETWORK)
