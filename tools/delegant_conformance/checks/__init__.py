"""The checks. Each takes a trial and a case, and raises where the plugin fails."""

from collections.abc import Callable

from delegant_conformance.case import Case
from delegant_conformance.checks import concurrency, graphs, lifetime, memory
from delegant_conformance.trial import Trial

# The others are all part of `results.examine`, which every claimed case goes through first.
FURTHER_CHECKS: dict[str, Callable[[Trial, Case], None]] = {
    "resize": graphs.resize,
    "mixed": graphs.mixed,
    "sharing": concurrency.sharing,
    "threads": concurrency.threads,
    "fork": concurrency.fork,
    "teardown": lifetime.teardown,
    "counters": lifetime.balance,
    "memory": memory.growth,
}
