"""Our tables against the code that LiteRT generates from the format's schema."""

import inspect
import re

import pytest
from ai_edge_litert import schema_py_generated as generated

from delegant.model.enums import ENUMS, UNIONS
from delegant.model.schema import OPTIONS_TABLES, TABLES, fields

CODES = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Uint16": "H", "Int32": "i", "Uint32": "I", "Int64": "q",
    "Uint64": "Q", "Float32": "f",
}  # fmt: skip
SOURCE = inspect.getsource(generated)
ADDERS = re.findall(r"def (\w+)\(builder, \w+\):\s+builder.Prepend(\w+)Slot\((\d+), .*, (\S+)\)", SOURCE)
ITEM_SIZES = dict(
    re.findall(r"def (\w+)Vector\(builder, numElems\):\s+return builder.StartVector\((\d)", SOURCE)
)


@pytest.mark.parametrize("name", [*ENUMS, *UNIONS])
def test_members_have_their_numbers(name):
    theirs = {key: value for key, value in vars(getattr(generated, name)).items() if isinstance(value, int)}
    theirs.pop("__firstlineno__", None)
    assert {member: number for number, member in enumerate((ENUMS | UNIONS)[name])} == theirs


def test_fields_have_their_slots_types_and_defaults():
    for table in {*TABLES, *(member for members in UNIONS.values() for member in members[1:])}:
        theirs = {
            adder.removeprefix(f"{table}Add").lower(): (int(slot), CODES.get(kind), eval(default))
            for adder, kind, slot, default in ADDERS
            if adder.startswith(f"{table}Add")
        }
        ours = {}
        for field in fields(table):
            name, is_scalar = field.name.replace("_", ""), field.code and not field.is_vector
            default = (
                ENUMS[field.type].index(field.default) if is_scalar and field.type in ENUMS else field.default
            )
            ours[name] = (field.slot, field.code, default) if is_scalar else (field.slot, None, 0)
            if field.type in UNIONS:
                ours[f"{name}type"] = (field.slot - 1, "B", 0)
            if field.is_vector:
                size = ITEM_SIZES[f"{table}Start{field.name.title().replace('_', '')}"]
                assert (field.code or "I") in {"1": "?bB", "2": "H", "4": "iIf", "8": "qQ"}[size], field
        assert ours == theirs, table


def test_every_table_of_options_has_an_operator():
    assert set(OPTIONS_TABLES.values()) == {table for table in TABLES if table.endswith("Options")}
