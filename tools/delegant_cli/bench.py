"""`delegant bench`: how long a model takes, and where the time goes."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

import click
import numpy as np

from delegant_cli.console import json_option, note, print_json, print_table, progress, say, write_file
from delegant_cli.data.inputs import Scaling
from delegant_cli.explain import spans
from delegant_cli.loading import (
    Location,
    ModelSource,
    Plugins,
    model_argument,
    open_interpreter,
    output_option,
    plugin_options,
)
from delegant_cli.profiling import Cost, by_node, by_step, chrome_trace, timings
from delegant_cli.samples import sample_inputs, sample_options
from delegant_conformance.nodewise import feed

_WARM_UP_SHARE, _PROFILE_SHARE = 0.1, 0.3
_MAX_PROFILED_RUNS = 100
_SHOWN_ROWS = 20


@dataclass(frozen=True)
class Benchmark:
    load_ms: float
    allocate_ms: float  # Compiling, or reading the compile cache, is part of this.
    first_invoke_ms: float
    runs: int
    latency_ms: dict[str, float]  # min, mean, p50, p90, p99 and max.
    arena_bytes: int
    peak_resident_bytes: int | None  # Of the whole process. Windows does not say.
    profile: list[Cost]


def bench(
    model: ModelSource,
    *inputs: Any,
    seconds: float = 1.0,
    runs: int | None = None,
    by: Literal["partition", "node"] = "partition",
    trace: Location | None = None,
    seed: int = 0,
    scaling: Scaling | None = None,
    advance: Callable[..., None] = lambda *_, **__: None,
    **plugins: Unpack[Plugins],
) -> Benchmark:
    """Times `invoke` for `seconds`, or `runs` times. The profile comes from further runs."""
    started = time.perf_counter()
    with open_interpreter(model, **plugins) as interpreter:
        load = time.perf_counter() - started
        values = sample_inputs(interpreter, inputs, seed, scaling)
        [allocate] = timings(lambda: feed(interpreter, values), runs=1)
        [first] = timings(interpreter.invoke, runs=1)
        timings(interpreter.invoke, seconds * _WARM_UP_SHARE, runs and runs // 10 + 1)
        latencies = 1e3 * np.array(timings(interpreter.invoke, seconds, runs))
        arena, resident = interpreter.arena_size(), _peak_resident_bytes()
        count = min(_MAX_PROFILED_RUNS, int(len(latencies) * _PROFILE_SHARE) + 1)
        profiles = [interpreter.profile() for _ in range(count)]
        costs = by_step(profiles) if by == "partition" else by_node(model, values, profiles, plugins, advance)
    if trace:
        phases = {"load": load, "allocate": allocate, "first invoke": first}
        write_file(trace, json.dumps(chrome_trace(phases, profiles, costs if by == "node" else ())))
    percentiles = {f"p{share}": float(np.percentile(latencies, share)) for share in (50, 90, 99)}
    low, mean, high = (float(summary(latencies)) for summary in (np.min, np.mean, np.max))
    latency = {"min": low, **percentiles, "max": high, "mean": mean}
    return Benchmark(1e3 * load, 1e3 * allocate, 1e3 * first, len(latencies), latency, arena, resident, costs)


def _peak_resident_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _duration(ms: float) -> str:
    value, unit = (ms * 1e3, "us") if ms < 1 else (ms, "ms") if ms < 1e3 else (ms / 1e3, "s")
    return f"{value:.{(value < 100) + (value < 10)}f} {unit}"


def _print(result: Benchmark, show_all: bool) -> None:
    start = {"load": result.load_ms, "allocate": result.allocate_ms, "first invoke": result.first_invoke_ms}
    for title, times in (("Start-up", start), (f"{result.runs} runs", result.latency_ms)):
        say(f"{title:<13} " + ", ".join(f"{name} {_duration(ms)}" for name, ms in times.items()))
    peak = (
        f", process peak {result.peak_resident_bytes / 2**20:.0f} MiB" if result.peak_resident_bytes else ""
    )
    say(f"{'Memory':<13} arena {result.arena_bytes / 2**10:,.1f} KiB{peak}")
    say()
    ranked = sorted(result.profile, key=lambda cost: cost.ms or 0, reverse=True)
    shown = ranked if show_all else ranked[:_SHOWN_ROWS]
    total = sum(cost.ms or 0 for cost in ranked) or 1
    print_table(
        ["Time", "Share", "Owner", "What", "Nodes"],
        (
            [
                *(("-", "-") if c.ms is None else (_duration(c.ms), f"{c.ms / total:.1%}")),
                c.owner,
                c.name,
                spans(c.nodes),
            ]
            for c in shown
        ),
        right=["Time", "Share"],
    )
    if len(shown) < len(ranked):
        say(f"and {len(ranked) - len(shown)} more, which --all shows")
    if any(cost.alone for cost in ranked):
        say("Delegated nodes were timed alone, without fusion, so they need not add up to an invoke.")


@click.command("bench")
@model_argument
@sample_options
@click.option(
    "--seconds", type=click.FloatRange(0), default=1.0, show_default=True, help="How long to measure."
)
@click.option("--runs", type=click.IntRange(1), help="Measure this many invokes, however long they take.")
@click.option(
    "--by", type=click.Choice(["partition", "node"]), default="partition", show_default=True,
    help="How finely to profile. By node, each delegated node is compiled and timed alone.",
)  # fmt: skip
@click.option(
    "--all", "show_all", is_flag=True, help=f"List the whole profile, not the {_SHOWN_ROWS} slowest."
)
@output_option("--trace", help="Write a trace that ui.perfetto.dev and chrome://tracing open.")
@plugin_options
@json_option
def command(
    model: str,
    inputs: Sequence[str],
    mean: Sequence[float],
    std: Sequence[float],
    rate: int,
    show_all: bool,
    trace: Path | None,
    plugins: Plugins,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure MODEL's start-up, latency and memory, and profile it. Inputs are random unless files are given.

    \b
    delegant bench model.tflite --threads 4
    delegant bench model.tflite --delegate onnxruntime --by node --trace trace.json
    """
    with progress("Measuring") as advance:
        scaling = Scaling(mean, std, rate)
        result = bench(model, *inputs, trace=trace, scaling=scaling, advance=advance, **settings, **plugins)
    if as_json:
        print_json(result)
    else:
        _print(result, show_all)
    if trace:
        note(f"Wrote {trace}")
