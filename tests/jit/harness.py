"""Runs a case in compiled code, and holds it to the reference kernels."""

import sys
import warnings
import zlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import delegant
from delegant import DelegateWarning, Interpreter, OpResolverType, load_delegate
from delegant_conformance.comparison import allowance, compare, peak
from delegant_conformance.nodewise import invoke, node_differences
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


@contextmanager
def guarded(side="end"):
    load_delegate("jit").close()
    guards = Guards(delegant.aligned_zeros)
    guards.side = side
    with pytest.MonkeyPatch.context() as patch:
        guards.install(patch, [module for name, module in sys.modules.items() if name.startswith("delegant")])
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


def run_once(interpreter, *inputs):
    found = invoke(interpreter, [np.asarray(values) for values in inputs])
    return found[0] if len(found) == 1 else found
