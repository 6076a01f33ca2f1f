"""From LLVM's text form to object code. Importing this loads LLVM."""

import ctypes
import mmap
import os
import threading
from contextlib import suppress

from llvmlite import binding

from delegant_jit.targets import Target, host_machine

__all__ = ["binding", "object_code", "shed_pages", "target_machine"]

binding.initialize_native_target()
binding.initialize_native_asmprinter()

# LLVM has a lock of its own. A child would wait for that for ever, if another thread held it at the fork.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )

# They decide only how code is scheduled; the features that matter are named separately.
_PROCESSORS = {"x86_64": "x86-64-v3", "aarch64": "generic"}
# Without this LLVM splits `vpdpwssd` in two to shorten a chain, though our tiles have chains enough.
_TUNING = {"x86_64": ("fast-dpwssd",)}


def target_machine(target: Target) -> binding.TargetMachine:
    """A target for another machine is cross-compiled for Linux."""
    triple = binding.get_process_triple()
    if target.machine not in ("", host_machine()):
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        triple = f"{target.machine}-unknown-linux-gnu"
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=_PROCESSORS.get(target.machine, ""),
        features=",".join(f"+{feature}" for feature in target.features + _TUNING.get(target.machine, ())),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def object_code(text: str, target: Target) -> bytes:
    with (
        _compiling,
        target_machine(target) as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


def shed_pages() -> None:
    """Takes LLVM's own machine code out of resident memory. Linux maps it in again if it is needed."""
    with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            if b" r-xp " in line and line.endswith(b"/libllvmlite.so\n"):
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                ctypes.pythonapi.madvise(
                    ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
                )
