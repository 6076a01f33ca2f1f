import ctypes
import gc
import sys

import numpy as np
import pytest

from delegant import GraphBuilder, InterpreterWithCustomOps, OpResolverType, counters, load_delegate, load_ops
from native.conftest import EXAMPLES
from native.models import X
from oracle import invoke

libc = ctypes.CDLL(None)


class MallocInfo(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]


def heap_bytes():
    """What libc has handed out and not got back. It shows leaks too small for page counts."""
    libc.mallinfo2.restype = MallocInfo
    words = libc.mallinfo2().words
    return words[4] + words[7]


@pytest.mark.skipif(not hasattr(libc, "mallinfo2"), reason="needs glibc 2.33")
def test_a_thousand_cycles_leave_counters_balanced_and_memory_level(examples, build):
    builder = GraphBuilder()
    x = builder.input((-1, 4))
    builder.input((1,), np.int8, (0.5, 1))
    content = builder.to_bytes(builder.op("KeepAbove", builder.op("Atan", builder.op("ADD", x, x))))
    registerer = build("registerer.cc", build(EXAMPLES / "c_ops/c_ops.c"), "-std=c++17") + ".AddOps"

    def cycle():
        with InterpreterWithCustomOps(
            [registerer, load_ops(examples / "c_ops.so", {"KeepAbove": "Register_KEEP_ABOVE"})],
            model_content=content,
            experimental_delegates=[load_delegate(examples / "c_delegate.so")],
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        ) as interpreter:
            assert invoke(interpreter, X, np.int8([0]))[0].shape == (2,)

    def use(cycles):
        for _ in range(cycles):
            cycle()
        gc.collect()
        return np.array([heap_bytes(), sys.getallocatedblocks()])

    before, before_counts = use(200), counters()
    grown_bytes, grown_blocks = use(1000) - before
    # Caches still settle a little. One block leaked in each cycle would take at least 32 bytes of it.
    assert grown_bytes < 1000 * 24 and grown_blocks < 500
    assert np.subtract(counters()["c_delegate"], before_counts["c_delegate"]).tolist() == [1000] * 4
    assert np.subtract(counters()["c_ops"], before_counts["c_ops"]).tolist() == [0, 0, 1000, 1000]
    count = ctypes.CDLL(examples / "c_delegate.so").c_delegate_count
    assert count(b"created") == count(b"destroyed") and count(b"kernels_created") == count(
        b"kernels_destroyed"
    )
