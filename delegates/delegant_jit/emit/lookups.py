"""Looks up a vector of bytes in a table of 256, with the instruction that shuffles bytes."""

from functools import reduce

from delegant_jit.emit.function import Function, Index, Vector, literal


def look_up(f: Function, table: str, keys: Vector, dtype: str) -> Vector:
    keys, width = keys._replace(dtype="u8"), 4 * f.target.lanes
    method = _by_rows if f.target.machine == "x86_64" else _by_quarters
    parts = [
        method(f, table, f.shuffle(keys, [start + lane % keys.lanes for lane in range(width)]))
        for start in range(0, keys.lanes, width)
    ]
    return f.shuffle(f.joined(parts), range(keys.lanes))._replace(dtype=dtype)


def _row(f: Function, table: str, row: int, lanes: int) -> Vector:
    entries = f.load(f.address(table, Index(16 * row), "u8"), "u8", 16)
    return f.shuffle(entries, [lane % 16 for lane in range(lanes)])


def _by_rows(f: Function, table: str, keys: Vector) -> Vector:
    """x86 picks from 16 entries by a key's low bits, and gives 0 for a negative key.

    So a key that is lowered by 16 for each row picks from every row up to its own. Those rows hold
    differences, which add up to the entry. The two halves of the table share the lowered keys.
    """
    low = f.binary("and", keys, literal(127, "u8"))
    halves: list[Vector] = []
    for row in range(8):
        picks = [
            f.intrinsic(f.target.byte_shuffle, [_row(f, table, first + row, keys.lanes), low])
            for first in (0, 8)
        ]
        halves = [f.binary("xor", *pair) for pair in zip(halves, picks, strict=True)] if halves else picks
        low = f.generic("ssub.sat", low, literal(16, "u8", keys.lanes))
    is_high = f.binary("icmp slt", keys, literal(0, "u8"))
    return f.vector(f"select {is_high}, {halves[1]}, {halves[0]}", "u8", keys.lanes)


def _by_quarters(f: Function, table: str, keys: Vector) -> Vector:
    """Arm picks from 64 entries, and gives 0 for a key beyond them."""

    def quarter(first: int) -> Vector:
        rows = [_row(f, table, first + row, 16) for row in range(4)]
        return f.intrinsic(f.target.byte_shuffle, [*rows, f.binary("sub", keys, literal(16 * first, "u8"))])

    return reduce(lambda a, b: f.binary("or", a, b), map(quarter, range(0, 16, 4)))
