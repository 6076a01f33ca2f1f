"""`delegant batch`: from folders or Parquet files to one file of results."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import click

from delegant_cli.batch.engines import on_ray, on_this_machine
from delegant_cli.batch.results import Failed, Task, write_parquet
from delegant_cli.batch.runner import BatchRunner
from delegant_cli.batch.sources import find_files, import_parquet, plan_work
from delegant_cli.console import atomic_file, json_option, note, print_json, printable, progress
from delegant_cli.data.inputs import Scaling, scaling_options
from delegant_cli.loading import Location, ModelSource, Plugins, model_argument, plugin_options

_SHOWN_FAILURES = 10


@dataclass(frozen=True)
class Summary:
    records: int
    failures: list[Failed]
    seconds: float


def run_batch(
    model: ModelSource,
    *sources: Location,
    output: Location | None = None,
    key: str | None = None,
    columns: Sequence[str] = (),
    labels: Location | None = None,
    top: int = 5,
    keep_outputs: bool = False,
    scaling: Scaling | None = None,
    workers: int = 1,
    ray: str | None = None,
    chunk_size: int = 32,
    advance: Callable[..., None] = lambda *_, **__: None,
    **plugins: Unpack[Plugins],
) -> Summary:
    """Writes a row for each record of `sources` to `output`: .jsonl, .parquet, or standard output for None.

    `ray` is "local" or a cluster's address. `advance(count, total=total)` is told of progress.
    """
    started, files = time.perf_counter(), find_files(sources)
    as_parquet = _check_output(Path(output), files) if output else False
    runner = BatchRunner(model, columns=columns, labels=labels, scaling=scaling, **plugins)
    chunks, key_type = plan_work(files, runner, key, chunk_size)
    if not (total := sum(map(len, chunks))):
        raise ValueError(f"There are no records in {', '.join(map(str, sources))}.")
    task = Task(runner, top, keep_outputs, as_parquet, key_type)
    threads = plugins.get("threads", 1)
    engine = on_ray(task, chunks, workers, threads, ray) if ray else on_this_machine(task, chunks, workers)
    failures: list[Failed] = []

    def encoded() -> Iterator[Any]:
        advance(0, total=total)
        for done in engine:
            failures.extend(done.failures)
            advance(done.records, total=total)
            yield done.encoded

    # Ray prints news of dead workers, which must not land among the results.
    destination = atomic_file(output) if output else nullcontext(sys.stdout.buffer)
    with destination as file, redirect_stdout(sys.stderr), closing(engine):
        if as_parquet:
            write_parquet(encoded(), file)
        else:
            file.writelines(encoded())
            file.flush()
    return Summary(total, failures, time.perf_counter() - started)


def _check_output(output: Path, files: dict[str, Path]) -> bool:
    """Whether the output is Parquet."""
    if output.suffix not in (".jsonl", ".parquet"):
        raise ValueError(f"The output must end in .jsonl or .parquet, and {output} does not.")
    if output.exists() and any(path.exists() and path.samefile(output) for path in files.values()):
        raise ValueError(f"The output, {output}, is among the inputs. Write it elsewhere.")
    return output.suffix == ".parquet" and bool(import_parquet())


@click.command("batch")
@model_argument
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...", type=click.Path(exists=True))
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False),
    help="A .jsonl or .parquet file for the results. By default, lines of JSON are printed.",
)  # fmt: skip
@click.option("--key", metavar="COLUMN", help="The column that names each row. By default: key, id or path.")
@click.option(
    "--column", "columns", multiple=True, metavar="COLUMN", help="The column for each input, in order."
)
@click.option("--labels", type=click.Path(exists=True, dir_okay=False), help="Labels, one a line.")
@click.option("--top", type=click.IntRange(0), default=5, show_default=True, help="Labels for each record.")
@click.option("--keep-outputs", is_flag=True, help="Write the outputs' values even if there are labels.")
@click.option(
    "-j", "--workers", type=click.IntRange(1), default=1, show_default=True, help="Processes to use."
)
@click.option("--ray", metavar="ADDRESS", help='Run on Ray: "local" starts one, and "auto" finds yours.')
@click.option(
    "--chunk-size", type=click.IntRange(1), default=32, show_default=True, help="Records in a task."
)
@scaling_options
@plugin_options
@json_option
def command(
    model: str,
    sources: Sequence[str],
    mean: Sequence[float],
    std: Sequence[float],
    rate: int,
    plugins: Plugins,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run MODEL on every file of a folder, or every row of Parquet files.

    Each result keeps its record's key. A bad record gets a row with its error, the others still run, and the
    exit status is 1. With --output, --json prints the summary.

    \b
    delegant batch mobilenet.tflite photos/ -o labels.jsonl --workers 4
    delegant batch model.tflite data/*.parquet --key user -o out.parquet --ray auto -j 64
    """
    with progress("Running") as advance:
        scaling = Scaling(mean, std, rate)
        summary = run_batch(model, *sources, scaling=scaling, advance=advance, **settings, **plugins)
    if as_json and settings["output"]:
        print_json(summary)
    for key, error in summary.failures[:_SHOWN_FAILURES]:
        note(printable(f"{key}: {error}"))
    note(f"{summary.records} records, {len(summary.failures)} failed, in {summary.seconds:.1f} s")
    if summary.failures:
        raise SystemExit(1)
