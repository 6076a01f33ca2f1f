"""Hands cases to workers, and gathers the report."""

import os
import queue
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from delegant_conformance.generated import is_large
from delegant_conformance.messages import Answer, Inventory, Request
from delegant_conformance.process import Worker
from delegant_conformance.recipes.networks import NETWORK
from delegant_conformance.report import Check, Failure, Report
from delegant_conformance.settings import CHECKS, FilePath, Settings

Progress = Callable[[str, int, int], object]

DEFAULT_MAX_FAILURES = 20
_MAX_HANGS = 2  # Each costs a whole timeout.
_MAX_FAILURES_OF_AN_OP = 3  # Or one fault, met in each of twenty types, would hide all the others.
_RESULT_CHECKS = ("claims", "compiles", "shapes", "numbers", "inputs", "bounds", "fresh")
_CHECK_OF_PHASE = {
    "load": "loads",
    "start": "loads",
    "claim": "claims",
    "compile": "compiles",
    "close": "teardown",
}
# For each of `cases`, how many ops a check is tried on. Resizing and mixing are tried on all of them.
_SAMPLED_OPS = {"sharing": 4, "threads": 2, "fork": 1, "teardown": 1, "counters": 4, "memory": 1}


def conform(
    plugin: FilePath,
    *,
    save_to: FilePath | None = None,
    jobs: int | None = None,
    max_failures: int = DEFAULT_MAX_FAILURES,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Tests a delegate or a registerer in worker processes. Raises ValueError if it cannot be tested.

    plugin: an entry point's name, a library's path, "module:name" or "file.py:name".
    save_to: the folder in which each failure's model and inputs are saved.
    progress: called with the stage, the steps done in it and its number of steps.
    settings: the other fields of `Settings`.
    """
    run = _Run(Settings(plugin, **settings), save_to, max_failures, progress or (lambda *_: None))
    workers = [Worker(run.settings) for _ in range(jobs or min(os.cpu_count() or 1, 4))]
    try:
        return run.carry_out(workers)
    finally:
        for worker in workers:
            worker.stop()


def _family(case: str) -> str:
    return case.rsplit("/", 2)[0]


def _spread(items: Sequence[str], count: int) -> list[str]:
    """Up to `count` items, evenly spaced."""
    return list(dict.fromkeys(items[place * len(items) // count] for place in range(count if items else 0)))


class _Run:
    def __init__(
        self, settings: Settings, save_to: FilePath | None, max_failures: int, progress: Progress
    ) -> None:
        self.settings, self._save_to = settings, save_to
        self._max_failures, self._progress = max_failures, progress
        self._failures: list[Failure] = []
        self._tried: list[str] = []  # A check's name, once for each case that it was tried on.
        self._taken: dict[str, list[str]] = {}  # The ops claimed in each case that passed.
        self._offered: list[str] = []
        self._fatal: dict[str, str] = {}  # How each family ended that took its worker down.
        self._interrupted = False

    @property
    def _is_stopped(self) -> bool:
        hangs = list(self._fatal.values()).count("hang")
        return self._interrupted or len(self._failures) >= self._max_failures or hangs >= _MAX_HANGS

    def _is_given_up(self, request: Request) -> bool:
        family = _family(request.case)
        failed = sum(_family(failure.case) == family for failure in self._failures)
        return family in self._fatal or (request.action == "offer" and failed >= _MAX_FAILURES_OF_AN_OP)

    def carry_out(self, workers: list[Worker]) -> Report:
        started, inventory = time.monotonic(), Inventory(os.fspath(self.settings.plugin), "", [], [])
        answer = workers[0].ask(Request("list"))
        if answer.misuse:
            raise ValueError(answer.misuse)
        self._tried.append("loads")
        if answer.problem:
            self._fail(workers[0], Request("list"), answer._replace(check="loads"))
        else:
            inventory = answer.value
            self._test(workers, inventory)
        return self._report(inventory, time.monotonic() - started)

    def _test(self, workers: list[Worker], inventory: Inventory) -> None:
        # Once a case has failed, the rest of that op and form would most likely tell the same.
        alike = groupby(inventory.cases, lambda case: case.rpartition("/")[0])
        self._stage(
            "Offering cases", workers, [[Request("offer", case) for case in group] for _, group in alike]
        )
        if inventory.ops_without_cases:
            problem = f"There is no example for {', '.join(inventory.ops_without_cases)}."
        elif not self._taken and not self._failures:
            problem = f"It takes no node of the {len(self._offered)} cases offered."
        else:
            problem = ""
        if problem:
            advice = " Give examples with --examples." if inventory.kind == "ops" else ""
            self._failures.append(Failure("claims", "", "", problem + advice, self.settings.command()))
        self._stage("Checking the contract", workers, list(self._further_requests(inventory.cases)))
        for worker in workers if self.settings.runs("teardown") else ():
            if not self._failures and (answer := worker.finish()).problem:
                self._fail(worker, Request("teardown"), answer)

    def _further_requests(self, order: list[str]) -> Iterable[list[Request]]:
        families, count = defaultdict(list), self.settings.cases
        for case in filter(self._taken.__contains__, order):
            families[_family(case)].append(case)
        # The author's models may be large, so the checks that repeat many times use them as a last resort.
        small = [cases[0] for cases in families.values() if "/model/" not in cases[0]]
        firsts = small or [cases[0] for cases in families.values()]
        for check in ("resize", "mixed", *_SAMPLED_OPS):
            if not self.settings.runs(check):
                continue
            if check in _SAMPLED_OPS:
                chosen = _spread(firsts, _SAMPLED_OPS[check] * count)
                if check in ("threads", "fork"):  # A delegate may keep its own threads for larger work.
                    chosen += _spread(list(filter(is_large, families.get(NETWORK, ()))), count)
                yield [Request(check, case) for case in chosen]
                continue
            for family, cases in families.items():
                chosen = _spread(cases, count * (6 if family == NETWORK else 1))
                yield [Request(check, case) for case in chosen]

    def _stage(self, name: str, workers: list[Worker], groups: list[list[Request]]) -> None:
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in reversed(workers):
            idle.put(worker)

        def run(group: list[Request]) -> int:
            worker = idle.get()
            try:
                for request in group:
                    if self._is_stopped or self._is_given_up(request) or not self._try(worker, request):
                        break
            finally:
                idle.put(worker)
            return len(group)

        done, total = 0, sum(map(len, groups))
        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                for count in pool.map(run, groups):
                    self._progress(name, done := done + count, total)
            except BaseException:
                self._interrupted = True
                for worker in workers:
                    worker.interrupt()
                raise

    def _try(self, worker: Worker, request: Request) -> bool:
        answer, offering = worker.ask(request), request.action == "offer"
        if offering and answer.applies:
            self._offered.append(request.case)
        if offering and (answer.value or answer.problem):
            self._tried += _RESULT_CHECKS
        elif not offering and answer.applies:
            self._tried.append(request.action)
        if answer.value:
            self._taken[request.case] = answer.value
        if answer.problem and not self._interrupted:
            self._fail(worker, request, answer)
        return not answer.problem

    def _fail(self, worker: Worker, request: Request, answer: Answer) -> None:
        if answer.ending:
            self._fatal[_family(request.case)] = answer.ending
        if request.action in CHECKS and answer.check != "teardown":
            check = request.action
        else:
            check = answer.check or _CHECK_OF_PHASE.get(answer.phase, "numbers")
        only = [request.case] if request.case else self.settings.only
        command = replace(
            self.settings, only=only, checks=[request.action if request.action in CHECKS else check]
        )
        folder = None
        if self._save_to is not None and request.case:
            folder = Path(self._save_to, re.sub(r"[^\w.]+", "-", f"{check}-{request.case}"))
            if problem := worker.ask(request._replace(folder=folder)).problem:
                answer, folder = answer._replace(log=f"{answer.log}Could not save it: {problem}"), None
        phase = answer.phase if answer.ending or not answer.check else ""
        self._failures.append(
            Failure(
                check,
                request.case,
                phase,
                answer.problem,
                command.command(),
                str(folder) if folder else None,
                answer.log,
            )
        )

    def _report(self, inventory: Inventory, seconds: float) -> Report:
        tried, checks = Counter(self._tried), []
        for name, meaning in CHECKS.items():
            failures = sorted(
                (f for f in self._failures if f.check == name), key=lambda failure: failure.case
            )
            status = "failed" if failures else "passed" if tried[name] else "skipped"
            checks.append(Check(name, meaning, status, tried[name], failures))
        ops: dict[str, set[str]] = defaultdict(set)
        for case, taken in self._taken.items():
            if _family(case) in taken:
                ops[_family(case)].add(case.rsplit("/", 2)[1])
        return Report(
            plugin=inventory.name,
            kind=inventory.kind,
            passed=not self._failures,
            complete=not self._is_stopped,
            offered=len(self._offered),
            claimed=tried["claims"],
            ops={op: sorted(forms) for op, forms in sorted(ops.items())},
            checks=checks,
            seconds=seconds,
        )
