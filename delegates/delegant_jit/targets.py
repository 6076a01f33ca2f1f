"""The instruction sets, described by the few numbers that the compiler works from."""

import os
import platform
from contextlib import suppress
from functools import cache
from typing import NamedTuple


class Dot(NamedTuple):
    """A multiply-add: each accumulator lane gains the products of `group` neighbouring pairs."""

    left: str  # The activations' type.
    right: str  # The weights' type.
    total: str
    group: int = 1
    intrinsic: str = ""  # Without one, plain vector arithmetic stands for it.
    accumulates: bool = True  # False if the intrinsic only multiplies, and so needs one more register.


FLOAT_DOT = Dot("f32", "f32", "f32")
_WIDENING = Dot("i16", "i16", "i32")


class Target(NamedTuple):
    name: str
    machine: str  # As LLVM's triples spell it; empty for any.
    features: tuple[str, ...]  # LLVM's names, all of which the processor must have.
    lanes: int  # 32-bit values in a vector.
    registers: int
    word_dot: Dot  # For 16-bit operands.
    byte_dot: Dot | None = None

    @property
    def quantized_dot(self) -> Dot:
        return self.byte_dot or self.word_dot

    @property
    def steps_per_load(self) -> int:
        """Arm multiplies by any lane of a register, so one load of activations serves several steps."""
        return 4 if self.machine == "aarch64" else 1

    @property
    def byte_shuffle(self) -> str:
        """The intrinsic that picks bytes from registers by index, if there is one."""
        x86 = "llvm.x86.avx512.pshuf.b.512" if self.lanes == 16 else "llvm.x86.avx2.pshuf.b"
        return {"x86_64": x86, "aarch64": "llvm.aarch64.neon.tbl4.v16i8"}.get(self.machine, "")


def _pairs(intrinsic: str, accumulates: bool) -> Dot:
    return Dot("i16", "i16", "i32", 2, f"llvm.x86.{intrinsic}", accumulates)


def _quads(left: str, intrinsic: str) -> Dot:
    return Dot(left, "i8", "i32", 4, f"llvm.{intrinsic}")


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512-vnni", "x86_64", (*_AVX512, "avx512vnni"), 16, 32,
            _pairs("avx512.vpdpwssd.512", True), _quads("u8", "x86.avx512.vpdpbusd.512"),
        ),
        Target("avx512", "x86_64", _AVX512, 16, 32, _pairs("avx512.pmaddw.d.512", False)),
        Target(
            "avx2-vnni", "x86_64", (*_AVX2, "avxvnni"), 8, 16,
            _pairs("avx512.vpdpwssd.256", True), _quads("u8", "x86.avx512.vpdpbusd.256"),
        ),
        Target("avx2", "x86_64", _AVX2, 8, 16, _pairs("avx2.pmadd.wd", False)),
        Target(
            "neon-dot", "aarch64", ("neon", "dotprod"), 4, 32, _WIDENING,
            _quads("i8", "aarch64.neon.sdot.v4i32.v16i8"),
        ),
        Target("neon", "aarch64", ("neon",), 4, 32, _WIDENING),
        Target("generic", "", (), 4, 16, _WIDENING._replace(accumulates=False)),
    )
}  # fmt: skip

# The smallest on the processors that we expect, since too large a guess costs far more than too small.
L1_BYTES, L2_BYTES = 32 << 10, 512 << 10


def host_machine() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _host_features() -> set[str]:
    """By LLVM's names. Linux lists them itself, which spares a warm start the loading of LLVM."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return set(line.replace("_", "").replace("asimddp", "dotprod").split())
    with suppress(RuntimeError):  # LLVM cannot ask on every system.
        from llvmlite import binding

        return {name for name, has in binding.get_host_cpu_features().items() if has}
    return set()


@cache
def host_targets() -> tuple[Target, ...]:
    """Those that this processor can run, best first."""
    present = _host_features() | {"neon"}  # Every AArch64 processor has that.
    fitting = (target for target in TARGETS.values() if target.machine in ("", host_machine()))
    return tuple(target for target in fitting if present.issuperset(target.features))


def choose_target(name: str | None = None) -> Target:
    """The named target, else the one in DELEGANT_JIT_TARGET, else the best that this processor runs."""
    name = name or os.environ.get("DELEGANT_JIT_TARGET")
    usable = {target.name: target for target in host_targets()}
    if name and name not in usable:
        raise ValueError(f"this processor cannot run JIT target {name!r}; choose from {', '.join(usable)}")
    return usable[name] if name else host_targets()[0]
