import ctypes
import gc
import subprocess
import sys
from pathlib import Path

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


def run_cycles(examples, registerer):
    builder = GraphBuilder()
    x = builder.input((-1, 4))
    builder.input((1,), np.int8, (0.5, 1))
    content = builder.to_bytes(builder.op("KeepAbove", builder.op("Atan", builder.op("ADD", x, x))))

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

    before = use(200)
    grown_bytes, grown_blocks = use(1000) - before
    # One block leaked in each cycle would take at least 32 bytes of it.
    assert grown_bytes < 1000 * 16 and grown_blocks < 500, (grown_bytes, grown_blocks)
    assert tuple(counters()["c_delegate"]) == (1200,) * 4
    assert tuple(counters()["c_ops"]) == (0, 0, 1200, 1200)
    count = ctypes.CDLL(examples / "c_delegate.so").c_delegate_count
    names = (b"created", b"destroyed", b"kernels_created", b"kernels_destroyed")
    assert [count(name) for name in names] == [1200] * 4


@pytest.mark.skipif(not hasattr(libc, "mallinfo2"), reason="needs glibc 2.33")
def test_a_thousand_cycles_leave_counters_balanced_and_memory_level(examples, build, monkeypatch):
    registerer = build("registerer.cc", build(EXAMPLES / "c_ops/c_ops.c"), "-std=c++17") + ".AddOps"
    # glibc counts the freed blocks in its thread caches as used, and only a new process can do without them.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    command = [sys.executable, "-m", "native.test_leaks", examples, registerer]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)


if __name__ == "__main__":
    run_cycles(Path(sys.argv[1]), sys.argv[2])
