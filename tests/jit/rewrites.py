"""Seeded cases that are large or odd enough for the compiler to take its special ways."""

import random
from contextlib import contextmanager
from unittest import mock

from delegant_conformance.generated import seeded
from delegant_conformance.recipes.arithmetic import unary
from delegant_conformance.recipes.layers import convolve, dense
from delegant_conformance.sketch import SPAN, Sketch
from delegant_jit.layout import costs, schedule, ways


def _filter(s):
    """For Winograd along either axis or both, beside an axis that has a stride."""
    taps, stride = (
        s.pick((3, 3), (1, 3), (3, 1), (5, 5), (1, 7), (2, 2), (4, 1), (3, 9), (5, 3)),
        s.pick(1, 1, 2),
    )
    x, depth = s.input((s.pick(1, 1, 2), s.size(9, 30), s.size(12, 30), s.size(24, 70))), s.size(32, 70)
    is_valid = s.chance(0.3)
    height, width = (
        size - (count if is_valid else 1) for size, count in zip(x.shape[1:3], taps, strict=True)
    )
    options = {"padding": "VALID" if is_valid else "SAME", "stride_h": stride, "stride_w": 1}
    shape = (x.shape[0], height // stride + 1, width + 1, depth)
    return [convolve(s, "CONV_2D", x, taps, depth, shape=shape, **options)]


def _curve(s):
    """For a table of bytes, or a pass of its own after a producer."""
    x = s.input((s.size(30, 70), s.size(3, 20)))
    units = s.size(70, 150)
    x = s.pick(s.input((units, 31)), dense(s, x, units, shape=(x.shape[0], units)))
    y = unary(s, s.pick("LOGISTIC", "TANH"), x)
    gated = s.apply(x, y, op="MUL", span=SPAN)
    return s.pick([y], [gated], [y, gated], [unary(s, "TANH", gated)])


def _turn(s):
    """For transposing by tiles."""
    x = s.input(tuple(s.size(3, 21) for _ in range(s.size(2, 3))))
    order = s.pick(*([(1, 0)] if x.rank == 2 else [(0, 2, 1), (2, 0, 1), (1, 2, 0), (2, 1, 0)]))
    y = s.apply(x, list(order), op="TRANSPOSE", shape=tuple(x.shape[axis] for axis in order))
    return [s.apply(y, s.input(y.shape), op="ADD", span=SPAN, pot_scale_int16=False) if s.chance() else y]


def _columns(s):
    """So few that each gets several lanes, or so many that odd zero points go on byte dot products."""
    x, units = (
        s.input((s.size(1, 30), s.pick(8, 16, 48, s.size(1, 70)))),
        s.pick(s.size(1, 8), s.size(48, 70)),
    )
    return [dense(s, x, units, shape=(x.shape[0], units))]


_KINDS = {"filter": _filter, "curve": _curve, "turn": _turn, "columns": _columns}
_FORMS = ("float32", "int8", "uint8")


def names(count):
    return [f"{kind}/{form}/{number}" for kind in _KINDS for form in _FORMS for number in range(count)]


def case_of(name, seed=0):
    kind, form, _ = name.split("/")
    sketch = Sketch(kind, form, seeded(seed, name), 1, is_large=False, is_plain=False)
    return sketch.case(name, _KINDS[kind](sketch), is_network=True)


@contextmanager
def any_schedule(seed):
    """Makes the cost model choose at random, and favour long groups. Nothing may be cached meanwhile."""
    rng, way = random.Random(seed), ways.Way
    with (
        mock.patch.object(ways, "Way", lambda _, *rest: way(rng.uniform(0, 1e9), *rest)),
        mock.patch.object(ways, "_best_band", lambda *_: (0, rng.choice([1, 1, 2, 3, 5]))),
        mock.patch.object(costs, "missed_share", lambda _: 1),
        mock.patch.object(costs, "BARRIER", 0),
        mock.patch.object(schedule, "_doubted_cycles", lambda plan: plan.cycles),
        mock.patch.object(costs, "CALL", 10**5),
        mock.patch("delegant_jit.execute.kernel._shared", {}),
        mock.patch("delegant_jit.execute.kernel.cached", lambda _, make: make()),
    ):
        yield
