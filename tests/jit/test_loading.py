"""Code and constants come and go with their interpreters, and models run even where no code can."""

import ctypes
import gc
import os
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

from delegant import GraphBuilder
from delegant_jit.execute import elf, loader
from jit.harness import compiled, guarded, run_once
from jit.models import IMAGE, convolutions, one_op, run_script

needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")

_FALLS_BACK = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        interpreter = Interpreter(model_content=one_op("NEG", IMAGE), strict_delegates=True)
        assert (run(interpreter) == -IMAGE).all()
print(len(caught), caught[0].message)
print(*interpreter.placement()[0][2:])
"""


def test_without_llvmlite_there_is_one_warning():
    warning, placement = run_script("sys.modules['llvmlite'] = None" + _FALLS_BACK)
    assert warning.startswith("1 Models will run on the slow reference kernels") and "llvmlite" in warning
    assert placement.startswith("builtin {'jit': 'code cannot be compiled here")


@needs_proc
def test_without_executable_memory_there_is_one_warning():
    # PR_SET_MDWE, by which systemd's MemoryDenyWriteExecute works.
    refuse = "import ctypes\nif ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))): sys.exit()"
    if not (lines := run_script(refuse + _FALLS_BACK)):
        pytest.skip("needs Linux 6.3")
    assert lines[0].startswith("1 Models will run") and "refuses executable memory" in lines[0]
    assert lines[1].startswith("builtin")


def test_where_llvm_does_not_load_the_model_still_runs(tmp_path):
    script = "sys.modules['llvmlite.binding'] = None" + _FALLS_BACK.replace(", strict_delegates=True", "")
    warning, placement = run_script(script, DELEGANT_CACHE_DIR=str(tmp_path))
    assert "llvmlite.binding" in warning and placement.startswith("builtin")


def test_llvm_links_what_is_not_elf(monkeypatch):
    expected = run_once(compiled(convolutions()), IMAGE)
    monkeypatch.setattr(elf, "MAGIC", b"none")
    monkeypatch.delattr(loader, "_executable")
    np.testing.assert_array_equal(run_once(compiled(convolutions()), IMAGE), expected)


@needs_proc
def test_llvm_compiles_again_after_shedding_its_pages():
    script = """
    from delegant_jit.emit.llvm import shed_pages
    def resident():
        return int(open("/proc/self/statm").read().split()[1])
    for op in ("NEG", "ABS"):
        print(run(Interpreter(model_content=one_op(op, x := np.float32([2])), strict_delegates=True), x)[0])
        before = resident()
        shed_pages()
        assert resident() < before
    """
    assert run_script(script, DELEGANT_CACHE_DIR=os.devnull) == ["-2.0", "2.0"]


def executable_bytes():
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [[int(end, 16) for end in row[0].split("-")] for row in rows if "x" in row[1] and row[4] == "0"]
    return sum(high - low for low, high in spans)


@needs_proc
def test_a_thousand_interpreters_leave_no_code():
    content = one_op("TANH", x := IMAGE[0, 0, 0])
    gc.collect()
    before = executable_bytes()
    for _ in range(1000):
        run_once(interpreter := compiled(content), x)
    assert executable_bytes() > before
    del interpreter
    assert executable_bytes() <= before


def test_an_interpreter_in_a_cycle_is_collected():
    for _ in range(3):
        run_once(interpreter := compiled(convolutions(), num_threads=2), IMAGE)
        interpreter.itself = interpreter
        watcher = weakref.ref(interpreter)
        del interpreter
        gc.collect()
        assert watcher() is None


def test_eight_interpreters_of_a_float16_model_hold_its_weights_once():
    builder, x = GraphBuilder(), np.ones((20, 512), np.float32)
    weights = builder.op("DEQUANTIZE", np.ones((512, 512), np.float16), dtype="FLOAT32")
    content = builder.to_bytes(builder.op("FULLY_CONNECTED", builder.input(x.shape), weights, None))
    run_once(first := compiled(content), x)
    tracemalloc.start()
    try:
        others = [compiled(content) for _ in range(7)]
        assert all((run_once(interpreter, x) == 512).all() for interpreter in [first, *others])
        assert tracemalloc.get_traced_memory()[0] < weights.nbytes
    finally:
        tracemalloc.stop()


def test_the_guards_cover_the_arena_the_scratch_memory_and_the_weights():
    with guarded() as guards:
        run_once(interpreter := compiled(convolutions()), IMAGE)
        assert guards.count >= 3
        guards.check()
        before = interpreter.tensor(0)().ctypes.data - 1
        ctypes.memset(before, 0, 1)
        with pytest.raises(AssertionError, match="wrote outside"):
            guards.check()
