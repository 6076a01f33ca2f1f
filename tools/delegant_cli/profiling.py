"""Shares a model's time among its steps or its nodes."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from delegant import GraphBuilder, Interpreter, Model, Node, Step, Tensor
from delegant_cli.explain import spans
from delegant_cli.loading import ModelSource, Plugins, load_choice, open_interpreter
from delegant_conformance.nodewise import feed, invoke

Profile = Sequence[tuple[Step, float]]  # One invoke's steps, each with its seconds.

_MIN_RUNS, _MAX_RUNS = 3, 1_000_000
_SECONDS_A_NODE = 0.01
_GAP_NS = 2  # Between slices, so that rounding never makes them overlap: viewers drop those that do.


@dataclass(frozen=True)
class Cost:
    name: str
    owner: str
    nodes: list[int]
    ms: float | None  # The median. None for a node that cannot run alone, such as one that reads a variable.
    alone: bool = False  # It was timed as a model of its own.


def timings(call: Callable[[], object], seconds: float = 0, runs: int | None = None) -> list[float]:
    """The seconds that each call took: `runs` of them, or as many as fit in `seconds`."""
    clock, times = time.perf_counter, list[float]()
    deadline = clock() + seconds
    for _ in range(runs or _MAX_RUNS):
        start = clock()
        call()
        times.append((end := clock()) - start)
        if not runs and end > deadline and len(times) >= _MIN_RUNS:
            break
    return times


def _cost(step: Step, seconds: float) -> Cost:
    ops = Counter(node.op for node in step.nodes).most_common()
    named = [op if count == 1 else f"{count} {op}" for op, count in ops[:3]]
    name = ", ".join(named + ["..."] * (len(ops) > 3))
    return Cost(name, step.owner, [node.index for node in step.nodes], 1e3 * seconds)


def by_step(profiles: Sequence[Profile]) -> list[Cost]:
    return [_cost(step, median(p[at][1] for p in profiles)) for at, (step, _) in enumerate(profiles[0])]


def by_node(
    model: ModelSource,
    inputs: Sequence[np.ndarray],
    profiles: Sequence[Profile],
    plugins: Plugins,
    advance: Callable[..., None],
) -> list[Cost]:
    """No clock sees into a partition, so each of its nodes runs alone, on the values that it really gets."""
    costs, total = [], sum(len(step.nodes) for step, _ in profiles[0])
    shared: Plugins = {**plugins, "delegates": list(map(load_choice, plugins.get("delegates", ())))}
    with open_interpreter(model, preserve=True, **shared) as whole:
        invoke(whole, inputs)
        shared.pop("limits", None)
        for cost in by_step(profiles):
            for index in cost.nodes:
                costs.append(cost if len(cost.nodes) == 1 else _alone(whole, index, cost.owner, shared))
                advance(total=total)
    return sorted(costs, key=lambda cost: cost.nodes)


def _alone(whole: Interpreter, index: int, owner: str, plugins: Plugins) -> Cost:
    node = whole.graph().nodes[index]
    if node.bodies or any(t.type in ("RESOURCE", "VARIANT") for t in (*node.present_inputs, *node.outputs)):
        return Cost(node.op, owner, [index], None, alone=True)
    fed = {t: whole.get_tensor(t.index) for t in node.present_inputs if t.data is None and not t.is_variable}
    with open_interpreter(_model_of(node, fed), **plugins) as alone:
        feed(alone, list(fed.values()))
        ms = 1e3 * median(timings(alone.invoke, _SECONDS_A_NODE))
        return Cost(node.op, alone.placement()[0].owner, [index], ms, alone=True)


def _model_of(node: Node, fed: Mapping[Tensor, np.ndarray]) -> Model:
    builder = GraphBuilder()
    copies = {t: builder.input(value.shape, t.type, t.quantization) for t, value in fed.items()}
    for t in (*node.present_inputs, *node.outputs, *node.intermediates):
        if t not in copies:
            data = None if t in node.outputs else t.data
            copies[t] = builder.tensor(t.shape, t.type, t.quantization, data=data, is_variable=t.is_variable)
    inputs, outputs, intermediates = (
        tuple(t and copies[t] for t in side) for side in (node.inputs, node.outputs, node.intermediates)
    )
    copy = replace(node, index=0, inputs=inputs, outputs=outputs, intermediates=intermediates)
    return Model((replace(builder.graph(*outputs), nodes=(copy,)),))


def chrome_trace(
    phases: Mapping[str, float], profiles: Sequence[Profile], nodes: Sequence[Cost]
) -> dict[str, Any]:
    """Start-up, the profiled invokes and then `nodes`, laid end to end, in the Trace Event format."""
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "delegant"}}
    ]

    def add(name: str, category: str, start: int, ns: int, **args: Any) -> int:
        times = {"ts": start / 1e3, "dur": ns / 1e3}
        events.append({"ph": "X", "name": name, "cat": category, "pid": 1, "tid": 1, **times, "args": args})
        return start + ns + _GAP_NS

    now = 0
    for name, seconds in phases.items():
        now = add(name, "start-up", now, round(seconds * 1e9))
    groups = [("invoke", [_cost(step, seconds) for step, seconds in profile]) for profile in profiles]
    for name, costs in groups + [("each node alone", list(nodes))] * bool(nodes):
        lengths = [round((cost.ms or 0) * 1e6) for cost in costs]
        inner = now + _GAP_NS
        now = add(name, "invoke", now, sum(lengths) + _GAP_NS * (len(lengths) + 1))
        for cost, ns in zip(costs, lengths, strict=True):
            inner = add(f"{cost.owner}: {cost.name}", "step", inner, ns, nodes=spans(cost.nodes))
    return {"traceEvents": events, "displayTimeUnit": "ns"}
