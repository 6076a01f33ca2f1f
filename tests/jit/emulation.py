"""Runs the machine code of targets that this processor lacks: AArch64 under qemu, and AVX-512 under Bochs.

Each invoke starts an emulator on a bare image of the code and its arrays, with a guard page after each.
"""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from delegant_jit import Jit
from delegant_jit.emit import llvm
from delegant_jit.execute import elf, frame
from delegant_jit.execute.kernel import CompiledKernel
from delegant_jit.targets import TARGETS, host_targets
from jit.harness import compiled

_PAGE, _BASE, _STACK = 4096, 0x400000, 1 << 18
_MISREAD_BY_BOCHS = re.compile(rb"\x62.\x7d\x08\x15[\x40-\x7f]", re.DOTALL)
_FIXTURES = Path(__file__).with_name("fixtures")


def _rounded(size, unit=_PAGE):
    return -(-size // unit) * unit


@cache
def _imports(target):
    return elf.linked(llvm.object_code((_FIXTURES / "imports.ll").read_text(), target), None)


def _assembled(machine, source):
    with tempfile.NamedTemporaryFile() as made:
        subprocess.run([f"{machine}-linux-gnu-as", "-o", made.name], input=source, text=True, check=True)
        return Path(made.name).read_bytes()


@cache
def _boot_code(machine):
    return elf.linked(_assembled(machine, (_FIXTURES / f"{machine}.s").read_text()), None)[0]


def _without_vex(text, target):
    """None of Bochs 2.7's processors has AVX-VNNI. AVX-512 has its instructions in another encoding."""
    machine, module = llvm.target_machine(target), llvm.binding.parse_assembly(text)
    return _assembled(target.machine, machine.emit_assembly(module).replace("{vex}", "{evex}"))


class _Memory:
    def __init__(self):
        self.regions, self.end = {}, _BASE

    def add(self, content, slack=64):
        """The content's address. The page after it, past the `slack`, is not mapped."""
        padded = bytes(content).ljust(_rounded(len(content) + slack, 64), b"\xff")
        start, self.regions[self.end] = self.end, padded.rjust(_rounded(len(padded)), b"\xff")
        self.end += _rounded(len(padded)) + _PAGE
        return start + -len(padded) % _PAGE

    def add_code(self, image):
        return self.add(image.ljust(_rounded(len(image))), 0)


def _qemu(target, memory, wanted, folder):
    start = memory.add_code(_boot_code("aarch64"))
    header = b"\x7fELF\2\1\1" + struct.pack(
        "<9xHHIQQQI6H", 2, 183, 1, start, 64, 0, 0, 64, 56, len(memory.regions), 0, 0, 0
    )
    offset = _PAGE * 16
    for address, content in memory.regions.items():
        header += struct.pack("<II6Q", 1, 7, offset, address, address, len(content), len(content), _PAGE)
        offset += len(content)
    (program := folder / "program").write_bytes(
        header.ljust(_PAGE * 16, b"\0") + b"".join(memory.regions.values())
    )
    program.chmod(0o700)
    # The first has no dot product, so code that used one by mistake would stop.
    processor = "neoverse-n1" if "dotprod" in target.features else "cortex-a53"
    return subprocess.run(
        ["qemu-aarch64", "-cpu", processor, program], capture_output=True, check=True
    ).stdout


def _page_tables(memory):
    """For address 0x100000: they map each region to itself, and the first megabyte, where the ROM is."""
    count = memory.end // (512 * _PAGE) + 1
    tables = np.zeros((3 + count, 512), np.uint64)
    tables[:2, 0] = 0x101003, 0x102003
    tables[2, :count] = 0x103003 + _PAGE * np.arange(count)
    for address, size in [(0, 1 << 20), *((at, len(content)) for at, content in memory.regions.items())]:
        pages = np.arange(address // _PAGE, (address + size) // _PAGE)
        tables[3:].reshape(-1)[pages] = pages * _PAGE + 3
    return tables.tobytes()


def _bochs(target, memory, wanted, folder):
    image = bytearray(memory.end)
    for address, content in {0x100000: _page_tables(memory), **memory.regions}.items():
        image[address : address + len(content)] = content
    model = "corei7_skylake_x" if target.name == "avx512" else "tigerlake"  # The first has no VNNI.
    # Bochs loads an image in one piece, and gives out its blocks of memory in the order of their first use.
    looks = [f"xp {address}" for address in range(0x100000, memory.end, 1 << 17)]
    saves = [f'writemem "{address}" {address} {size}' for address, size in wanted]
    files = {
        "ram": image[0x100000:],
        "rom": _boot_code("x86_64")[: 1 << 16],
        "video": b"\x55\xaa\x01\0".ljust(512, b"\0"),
        "commands": "\n".join([*looks, "continue", *saves, "quit\n"]).encode(),
        "bochsrc": (_FIXTURES / "bochsrc")
        .read_text()
        .format(model=model, megs=(memory.end >> 20) + 4)
        .encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    done = subprocess.run(
        ["bochs", "-q", "-f", "bochsrc", "-rc", "commands"],
        cwd=folder,
        input="",
        capture_output=True,
        env=os.environ | {"TERM": "vt100"},
        errors="replace",
    )
    assert "Magic breakpoint" in done.stdout, (done.stdout + done.stderr)[-2000:]
    return b"".join((folder / str(address)).read_bytes() for address, _ in wanted)


_EMULATORS = {"aarch64": ("qemu-aarch64", _qemu), "x86_64": ("bochs", _bochs)}


class _EmulatedKernel(CompiledKernel):
    def __init__(self, partition, target):
        super().__init__(partition, target, partition.host.num_threads)
        self._target = target
        if target.machine == "x86_64" and _MISREAD_BY_BOCHS.search(self.executable.code):
            pytest.skip("Bochs 2.7 does not scale the short displacement of an EVEX vpextrw")

    def bind(self, inputs, outputs):
        return partial(self._run, self.memory(inputs, outputs))

    def _run(self, arrays):
        memory = _Memory()
        memory.add_code(bytes(_PAGE))
        image, offsets = _imports(self._target)
        imports = memory.add_code(image)

        def address_of(name):
            if name not in offsets and not name.startswith(("Py", "sched_yield")):
                pytest.skip(f"the emulators have no C library to take {name} from")
            return imports + offsets.get(name, offsets["identity"])

        image, exports = elf.linked(self.executable.code, address_of)
        entry, words = memory.add_code(image) + exports["invoke"], np.ones(max(arrays) + 1, np.uint64)
        words[list(arrays)] = [memory.add(array.tobytes()) for array in arrays.values()]
        changing = {
            at: array for at, array in arrays.items() if at >= frame.EXTERNALS and array.flags.writeable
        }
        wanted = [(int(words[at]), array.nbytes) for at, array in changing.items()]
        job = [memory.add(bytes(_STACK), 0) + _STACK, entry, memory.add(words.tobytes())]
        job += [memory.add(np.uint64(wanted).tobytes()), len(wanted)]
        memory.regions[_BASE] = np.uint64(job).tobytes().ljust(_PAGE)
        with tempfile.TemporaryDirectory() as folder:
            answer = _EMULATORS[self._target.machine][1](self._target, memory, wanted, Path(folder))
        for array in changing.values():
            array[...] = np.frombuffer(answer, array.dtype, array.size).reshape(array.shape)
            answer = answer[array.nbytes :]
        if self._status[0]:
            self.raise_problem()


class _EmulatedJit(Jit):
    def __init__(self, target, object_code=llvm.object_code):
        super().__init__()
        self.target, self._object_code, self.code = target, object_code, b""

    def compile(self, partition):
        with mock.patch.object(llvm, "object_code", self._object_code):
            kernel = _EmulatedKernel(partition, self.target)
        self.code = kernel.executable.code
        return kernel


def machine_code(content, target):
    """The object file of a model that is one partition."""
    compiled(content, delegate := _EmulatedJit(target)).allocate_tensors()
    return delegate.code


def delegate_for(name):
    """The JIT with that target: on this processor if it can run it, else on an emulator."""
    if (target := TARGETS[name]) in host_targets():
        return Jit({"target": name})
    for program in (_EMULATORS[target.machine][0], f"{target.machine}-linux-gnu-as"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    if "avxvnni" in target.features:
        return _EmulatedJit(target._replace(name=f"{name} without VEX"), _without_vex)
    return _EmulatedJit(target)
