"""From a lowered program to object code."""

from llvmlite import binding

from delegant_jit.emit.module import Module, float_mode
from delegant_jit.emit.workers import worker_module
from delegant_jit.execute.loader import initialize
from delegant_jit.layout.memory import Places, place_scratch
from delegant_jit.layout.schedule import schedule
from delegant_jit.lower import Lowered
from delegant_jit.targets import Target, host_machine

# Real processors whose scheduling suits each machine; the features that matter are named separately.
_PROCESSORS = {"x86_64": "x86-64-v3", "aarch64": "generic"}


def object_code(text: str, target: Target) -> bytes:
    """A target for another machine is cross-compiled for Linux."""
    initialize()
    triple = binding.get_process_triple()
    if target.machine not in ("", host_machine()):
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        triple = f"{target.machine}-unknown-linux-gnu"
    machine = binding.Target.from_triple(triple).create_target_machine(
        cpu=_PROCESSORS.get(target.machine, ""),
        features=",".join(f"+{feature}" for feature in target.features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    with machine, binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


def program_text(lowered: Lowered, places: Places, threads: int) -> tuple[str, int]:
    """The IR, and the scratch memory that it needs. `places` covers constants and external buffers."""
    items = schedule(lowered.program, threads)
    scratch, size = place_scratch(items)
    return Module(lowered.program.target, places | scratch, lowered.status).text(items), size


def worker_text(target: Target) -> str:
    return worker_module(target, float_mode(target)[0])
