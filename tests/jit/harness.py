"""Runs a case in compiled code, and holds it to the reference kernels."""

import os
import sys
import warnings
import zlib
from contextlib import contextmanager, nullcontext
from importlib import import_module
from unittest import mock

import numpy as np
import pytest

import delegant
from delegant import DelegateWarning, Interpreter, OpResolverType, load_delegate
from delegant_conformance.comparison import allowance, compare, peak
from delegant_conformance.nodewise import invoke, node_differences
from delegant_jit.execute import frame
from delegant_jit.execute.pool import Pool
from jit.guards import Guards


def reference(content):
    return Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def compiled(content, delegate=None, **settings):
    """`delegate` may also be a target's name."""
    if not isinstance(delegate, delegant.Delegate):
        delegate = load_delegate("jit", {"target": delegate} if delegate else {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*takes no node", DelegateWarning)
        return Interpreter(
            model_content=content, experimental_delegates=[delegate], strict_delegates=True, **settings
        )


def is_compiled(interpreter):
    return any(row.owner == "jit" for row in interpreter.placement())


def with_cores(count):
    """More threads than cores are never started, so tests of more must pretend."""
    return mock.patch("os.sched_getaffinity", return_value=set(range(count)), create=True)


def _modules():
    return [module for name, module in sys.modules.items() if name.startswith("delegant")]


@contextmanager
def cramped():
    """With tiny caches and threads that cost nothing, small graphs are cut up as large ones are."""
    sizes = {"L1_BYTES": 1024, "L2_BYTES": 4096, "_LEAST_TASK_CYCLES": 1, "_LEAST_ELEMENTS": 1}
    figures = sizes | dict.fromkeys(("BARRIER", "CALL", "CROSSING_PER_BYTE", "_CYCLES_TO_SHARE"), 0)
    import_module("delegant_jit.emit.codegen")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELEGANT_CACHE_DIR", os.devnull)
        for name, value in figures.items():
            holders = [m for m in _modules() if m.__name__.startswith("delegant_jit") and name in vars(m)]
            assert holders, f"the compiler no longer has {name}"
            for module in holders:
                patch.setattr(module, name, value)
        yield


def without_workers(own_task_first):
    """The caller does every task, in one of two opposite orders. One shows any race between the tasks."""

    def start(pool):
        pool.desks[0, [frame.HAS_STARTED, frame.REST]] = 1, 0 if own_task_first else 2**62

    return mock.patch.object(Pool, "start", start)


@contextmanager
def guarded(side="end"):
    guards = Guards(delegant.aligned_zeros)
    guards.side = side
    with pytest.MonkeyPatch.context() as patch:
        guards.install(patch, _modules())
        yield guards


def outputs(case, delegate=None, threads=1, after_each=None, **settings):
    """Each round's outputs, with guard pages around the arena, the scratch memory and the packed weights."""
    side = "start" if zlib.crc32(case.name.encode()) % 4 == 0 else "end"
    with (
        guarded(side) as guards,
        with_cores(threads),
        compiled(case.content, delegate, num_threads=threads, **settings) as interpreter,
    ):
        found = []
        for inputs in case.rounds:
            found.append(invoke(interpreter, inputs))
            guards.check()
            for tensor, given in zip(case.graph.inputs, inputs, strict=True):
                assert interpreter.get_tensor(tensor.index).tobytes() == given.tobytes(), "an input changed"
            if after_each:
                after_each(interpreter, inputs)
    return found


def expected_outputs(case):
    with reference(case.content) as interpreter:
        return [invoke(interpreter, inputs) for inputs in case.rounds]


def assert_near(case, actual, expected, steps=1):
    """Floats are within rounding of one another, and quantized values within `steps`."""
    for number, (inputs, ours, theirs) in enumerate(zip(case.rounds, actual, expected, strict=True)):
        for tensor, found, wanted in zip(case.graph.outputs, ours, theirs, strict=True):
            allowed = allowance(tensor, wanted, case.graph.nodes, peak(*inputs, *theirs))
            difference = compare(found, wanted, allowed * (steps if wanted.dtype.kind in "iu" else 1))
            assert difference.ok, f"{case.name}, round {number}, {tensor}: {difference.detail}"


def assert_same(case, actual, expected):
    """Integers are identical."""
    assert_near(case, actual, expected, steps=0)


def checked(case, delegate=None):
    """The case's outputs, once they are known to be right.

    Errors add up along a network. So it is judged node by node with every tensor kept, and must then give
    the same when fused.
    """
    found = outputs(case, delegate)
    if not case.is_network:
        assert_near(case, found, expected_outputs(case))
        return found

    def judge(interpreter, inputs):
        for node, _, difference in node_differences(case.model, interpreter, ["jit"], inputs, reference):
            assert difference.ok, f"{case.name}, {node}: {difference.detail}"

    assert_same(case, found, outputs(case, delegate, 1, judge, experimental_preserve_all_tensors=True))
    return found


def assert_same_on_threads(case, threads, expected):
    """The first interpreter keeps the code alive for the others."""
    with with_cores(threads), compiled(case.content, num_threads=threads) as keeper:
        keeper.allocate_tensors()
        for way in (nullcontext(), without_workers(True), without_workers(False)):
            with way:
                assert_same(case, outputs(case, threads=threads), expected)


def run_once(interpreter, *inputs):
    found = invoke(interpreter, [np.asarray(values) for values in inputs])
    return found[0] if len(found) == 1 else found
