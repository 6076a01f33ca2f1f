"""Where chunks run. Each engine gives every chunk's result once, in order, though a worker dies."""

import logging
import os
import pickle
import secrets
import site
import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from delegant_cli.batch.results import Done, Task
from delegant_cli.batch.sources import Chunk
from delegant_cli.batch.worker import Worker, raise_refusal, result_or_refusal

_RETRIES = 3  # An actor that is killed every time must end the job, not hold it for ever.
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


def on_this_machine(task: Task, chunks: Sequence[Chunk], workers: int) -> Generator[Done, None, None]:
    if workers == 1:
        yield from map(task, chunks)
        return
    idle: SimpleQueue[Worker] = SimpleQueue()

    def run(chunk: Chunk) -> list[Done]:
        worker = idle.get()
        try:
            return worker(chunk)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(workers) as pool, ExitStack() as stack:
        for _ in range(workers):
            idle.put(stack.enter_context(closing(Worker(task))))
        submitted = (pool.submit(run, chunk) for chunk in chunks)
        running = deque(islice(submitted, 4 * workers))
        while running:
            yield from running.popleft().result()
            running.extend(islice(submitted, 1))


class _Actor:
    def __init__(self, task: Task) -> None:
        # A record may be what killed its last life, so a restarted actor keeps them at arm's length.
        is_restarted = _import_ray().get_runtime_context().was_current_actor_reconstructed
        self._run: Callable[[Chunk], list[Done]] = Worker(task) if is_restarted else lambda c: [task(c)]

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Results travel pickled, so that Ray need not find one schema for them."""
        return {"done": [pickle.dumps(result_or_refusal(self._run, pickle.loads(c))) for c in batch["chunk"]]}


def on_ray(
    task: Task, chunks: Sequence[Chunk], workers: int, threads: int, address: str
) -> Generator[Done, None, None]:
    with ray_session(address, workers * threads) as ray:
        if (cpus := ray.cluster_resources().get("CPU", 0)) < threads:
            raise ValueError(f"A worker needs {threads} CPUs, and the Ray cluster has {cpus:g}.")
        items = [{"chunk": pickle.dumps(chunk)} for chunk in chunks]
        dataset = ray.data.from_items(items, override_num_blocks=min(len(items), 64 * workers))
        context = dataset.context
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        for name in ("ray.data", "ray.data._internal"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # Ray has no other way to bound an actor's retries. The `ray` extra admits the releases that have it.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        results = dataset.map_batches(
            _Actor,
            fn_constructor_args=(task,),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=max(1, min(workers, len(items), int(cpus // threads)))),
            num_cpus=threads,
            max_task_retries=_RETRIES,
        )
        try:
            for row in results.iter_rows():
                yield from raise_refusal(pickle.loads(row["done"]))
        except ray.exceptions.RayError as error:
            raise RuntimeError(f"Ray gave up on the job: {str(error) or type(error).__name__}") from error


@contextmanager
def ray_session(address: str = "local", cpus: int | None = None) -> Iterator[Any]:
    """The `ray` module, connected: as it already is, to the cluster at `address`, or to one of our own.

    A "local" cluster listens on loopback, has no dashboard, and contacts nothing outside this machine.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield _import_ray()
        return
    with ExitStack() as stack:
        if address == "local":
            ray = _start_private(Path(stack.enter_context(tempfile.TemporaryDirectory())), cpus, stack)
        else:
            ray = _import_ray()
            ray.init(address, **_QUIET)
        stack.callback(ray.shutdown)
        yield ray


def _start_private(home: Path, cpus: int | None, stack: ExitStack) -> Any:
    # The second is how Ray is told to stay on loopback, on any system. It is read on import.
    stack.enter_context(_environment(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
    stack.enter_context(_environment(RAY_AUTH_TOKEN=secrets.token_hex(32)))
    stack.enter_context(_environment(RAY_worker_niceness="0"))  # Or any other program would starve them.
    ray = _import_ray()
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before it could be kept to loopback. Call ray.init() yourself.")
    # Even with usage reports off, Ray asks the clouds' metadata servers who hosts it, unless its home folder
    # has a cluster description. So it starts in a home that has an empty one; workers get the real home back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variable = "USERPROFILE" if os.name == "nt" else "HOME"
    restored = {"runtime_env": {"env_vars": {variable: str(Path.home())}}}
    with _environment(**{variable: str(home), "PYTHONUSERBASE": site.getuserbase()}):
        # It would also ask Google's about any device that it takes for a TPU.
        ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False, **restored, **_QUIET)
    return ray


def _import_ray() -> Any:
    try:
        import ray.data
    except ImportError:
        raise RuntimeError("Running on Ray needs Ray Data: pip install 'delegant[ray]'.") from None
    return ray


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
