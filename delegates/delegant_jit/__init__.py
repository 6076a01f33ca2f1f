"""The default delegate: compiles each partition to machine code for its exact shapes."""

import os
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from delegant import ACCEPT, Decline, Delegate, DelegateWarning, Kernel, Offer, Partition, Verdict
from delegant_jit.execute.kernel import CompiledKernel
from delegant_jit.execute.loader import check_system
from delegant_jit.lower import refusal
from delegant_jit.targets import choose_target

__all__ = ["Jit"]

_MOST_THREADS = 256


@cache
def _obstacle() -> str | None:
    try:
        check_system()
    except (ImportError, OSError) as error:
        reason = f"code cannot be compiled here: {error}"
        warnings.warn(f"Models will run on the slow reference kernels; {reason}.", DelegateWarning, 1)
        return reason
    return None


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Jit(Delegate):
    """Compiles partitions to machine code for this processor.

    Its one option is `target`, an instruction set to use in place of the processor's best.
    """

    name = "jit"
    keep_kernels = True

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        if unknown := self.options.keys() - {"target"}:
            raise ValueError(f"it has no option {min(unknown)!r}, only 'target'")
        self.target = None if _obstacle() else choose_target(self.options.get("target"))

    def select(self, offer: Offer) -> Mapping[int, Verdict]:
        reasons = {node.index: _obstacle() or refusal(node, offer.host) for node in offer.nodes}
        return {index: Decline(reason) if reason else ACCEPT for index, reason in reasons.items()}

    def compile(self, partition: Partition) -> Kernel:
        assert self.target
        threads = min(partition.host.num_threads, _usable_cores(), _MOST_THREADS)
        return CompiledKernel(partition, self.target, threads)
