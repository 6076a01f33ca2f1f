"""Every instruction set gives the same integers, and the right one is chosen."""

import re
import shutil
import subprocess
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from delegant import Interpreter, load_delegate
from delegant_conformance.recipes.layers import dense
from delegant_conformance.sketch import Sketch
from delegant_jit import targets
from delegant_jit.emit.llvm import object_code
from delegant_jit.emit.workers import worker_module
from delegant_jit.execute import elf
from delegant_jit.targets import TARGETS, host_targets
from jit import rewrites
from jit.emulation import delegate_for, machine_code
from jit.graphs import case_of, names
from jit.harness import assert_same, outputs
from jit.models import IMAGE, one_op

_REWRITES = [name for name in rewrites.names(1) if name not in ("filter/uint8/0", "curve/float32/0")]
CASES = [
    *names("tangle", 1),
    *names("stack", 1, ["float32", "int8", "int16", "float32-int8"]),
    *names("loop", 1),
    *_REWRITES,
    *names("NETWORK", 1, ["int8", "float32-float16"]),
    "BATCH_MATMUL/int8/0",
    "FULLY_CONNECTED/int8/0",
    "GELU/int8/0",
    "SOFTMAX/uint8/0",
    "TRANSPOSE_CONV/int8/0",
    "UNIDIRECTIONAL_SEQUENCE_LSTM/int8/0",
]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", [name for name in TARGETS if name != host_targets()[0].name])
def test_a_target_agrees_with_this_processors_best(target, name):
    case = (rewrites.case_of if name in _REWRITES else case_of)(name)
    if TARGETS[target] not in host_targets():  # Each round starts an emulator.
        case = replace(case, rounds=case.rounds[:1])
    assert_same(case, outputs(case, delegate_for(target), threads=2), outputs(case))


@pytest.mark.parametrize(
    ("target", "form", "instruction"),
    [
        ("avx512-vnni", "int8", r"vpdpbusd .*zmm"),
        ("avx512-vnni", "int16", r"vpdpwssd .*zmm"),
        ("avx512", "int8", r"vpmaddwd .*zmm"),
        ("avx512", "float32", r"vfmadd\d+ps .*zmm"),
        ("avx2-vnni", "int8", r"\{vex\} vpdpbusd .*ymm"),
        ("avx2", "int8", r"vpmaddwd .*ymm"),
        ("neon-dot", "int8", r"sdot\s"),
        ("neon", "int8", r"smlal2?\s"),
    ],
)
def test_products_use_the_targets_instruction(target, form, instruction, tmp_path):
    if not shutil.which(program := f"{TARGETS[target].machine}-linux-gnu-objdump"):
        pytest.skip(f"needs {program}")
    (path := tmp_path / "code.o").write_bytes(machine_code(dense_layer(form), TARGETS[target]))
    text = subprocess.run([program, "-d", path], capture_output=True, text=True, check=True).stdout
    assert len(re.findall(instruction, text)) >= 4
    assert target.startswith("avx512") or "zmm" not in text


def dense_layer(form):
    sketch = Sketch("", form, np.random.default_rng(0), 1, is_large=False, is_plain=False)
    return sketch.builder.to_bytes(dense(sketch, sketch.input((48, 64)), 64))


@pytest.mark.parametrize("target", TARGETS)
def test_the_workers_compile_and_link_for_each_target(target):
    code = object_code(worker_module(TARGETS[target]), TARGETS[target])
    assert not code.startswith(elf.MAGIC) or elf.linked(code, lambda name: 0)[1].keys() == {"work", "stop"}


_HASWELL = "flags\t\t: fpu sse2 fma f16c avx avx2 bmi1 bmi2"
_SKYLAKE = f"{_HASWELL} avx512f avx512dq avx512cd avx512bw avx512vl"


@pytest.mark.parametrize(
    ("machine", "line", "usable"),
    [
        ("x86_64", "flags\t\t: fpu sse2 sse4_2 avx", "generic"),
        ("x86_64", _HASWELL, "avx2 generic"),
        ("x86_64", f"{_HASWELL} avx512f avx512cd avx512er", "avx2 generic"),
        ("x86_64", f"{_HASWELL} avx_vnni", "avx2-vnni avx2 generic"),
        ("x86_64", _SKYLAKE, "avx512 avx2 generic"),
        ("x86_64", f"{_SKYLAKE} avx512_vnni", "avx512-vnni avx512 avx2 generic"),
        ("x86_64", f"{_SKYLAKE} avx_vnni avx512_vnni amx_int8", "avx512-vnni avx512 avx2-vnni avx2 generic"),
        ("aarch64", "Features\t: fp asimd evtstrm crc32 cpuid", "neon generic"),
        ("aarch64", "Features\t: fp asimd atomics asimdrdm asimddp ssbs", "neon-dot neon generic"),
        ("riscv64", "flags\t\t: avx2 fma f16c bmi2", "generic"),
    ],
)
def test_the_processors_features_decide(machine, line, usable):
    listing = mock.mock_open(read_data=f"processor\t: 0\n{line}\nvmx flags\t: vnmi\n")
    with mock.patch("platform.machine", return_value=machine), mock.patch("builtins.open", listing):
        assert [target.name for target in host_targets.__wrapped__()] == usable.split()


@pytest.mark.skipif(targets.host_machine() != "x86_64", reason="LLVM misses the dot product on Linux")
def test_llvm_is_asked_where_the_system_lists_no_features():
    with mock.patch.object(targets, "open", side_effect=FileNotFoundError, create=True):
        assert host_targets.__wrapped__() == host_targets()


def test_the_option_and_then_the_variable_choose_a_lower_target(monkeypatch):
    monkeypatch.delenv("DELEGANT_JIT_TARGET", raising=False)
    best = load_delegate("jit").target
    assert best == host_targets()[0]
    monkeypatch.setenv("DELEGANT_JIT_TARGET", "generic")
    assert load_delegate("jit").target.name == "generic"
    assert load_delegate("jit", {"target": best.name}).target == best


@pytest.mark.parametrize("name", ["avx-512", "neon" if targets.host_machine() == "x86_64" else "avx2"])
def test_a_target_that_cannot_run_here_is_refused(name, monkeypatch):
    with pytest.raises(ValueError, match=f"cannot run JIT target '{name}'; choose from .*generic"):
        load_delegate("jit", {"target": name})
    monkeypatch.setenv("DELEGANT_JIT_TARGET", name)
    with pytest.warns(UserWarning, match="cannot run JIT target.*reference kernels"):
        Interpreter(model_content=one_op("NEG", IMAGE))


def test_an_unknown_option_is_refused():
    with pytest.raises(ValueError, match="no option 'level', only 'target'"):
        load_delegate("jit", {"level": 3})
