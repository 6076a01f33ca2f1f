"""`delegant conform`: the conformance kit's command line. The function behind it is `conform`."""

import textwrap
from pathlib import Path
from typing import Any

import click

from delegant_cli.console import json_option, print_json, print_table, progress, say, write_file
from delegant_cli.loading import parse_delegates
from delegant_conformance import CHECKS, Report, Settings, conform
from delegant_conformance.runner import DEFAULT_MAX_FAILURES
from delegant_conformance.settings import KINDS

__all__ = ["command", "conform"]


def _symbols(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as OP=SYMBOL")
    return {op: symbol for op, _, symbol in (pair.rpartition("=") for pair in pairs)}


@click.command("conform", context_settings={"show_default": True})
@click.argument("plugin")
@click.option(
    "-O", "--option", "options", multiple=True, metavar="KEY=VALUE", help="An option for the delegate."
)
@click.option(
    "--model",
    "models",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Also try this model, on the inputs in the .npz file beside it or on random ones.",
)
@click.option("--examples", metavar="FILE|MODULE", help="Where EXAMPLES, a list of custom ops' examples, is.")
@click.option("--only", multiple=True, metavar="CASES", help="Such as CONV_2D, '*/int8' or ADD/float32/2.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    type=click.Choice(list(CHECKS)),
    metavar="NAME",
    help="After comparing results, run only this check.",
)
@click.option("--cases", type=click.IntRange(1), default=Settings.cases, help="Cases for each op and type.")
@click.option("--seed", type=click.IntRange(0), default=Settings.seed, help="Another seed gives other cases.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=Settings.tolerance,
    help="The error allowed in floats, as a share of an output's largest value.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=Settings.timeout,
    help="Seconds after which one phase counts as hung.",
)
@click.option("--jobs", type=click.IntRange(1), help="Worker processes.  [default: one a core, up to 4]")
@click.option(
    "--max-failures", type=click.IntRange(1), default=DEFAULT_MAX_FAILURES, help="Stop at this many."
)
@click.option(
    "--kind", type=click.Choice(KINDS), help="Which is meant, if both kinds of plugin have the name."
)
@click.option("--registerer", "registerers", multiple=True, metavar="NAME", help="One that your models need.")
@click.option(
    "--op",
    "ops",
    multiple=True,
    metavar="OP=SYMBOL",
    callback=_symbols,
    help="A library's custom op, and the function that returns its TfLiteRegistration.",
)
@click.option("--create-symbol", metavar="NAME", help="The library's function that creates the delegate.")
@click.option("--destroy-symbol", metavar="NAME", help="The library's function that destroys it.")
@click.option(
    "--save-to",
    type=click.Path(file_okay=False),
    default="conformance-failures",
    help="Where each failure's model and inputs go.",
)
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write JUnit XML here.")
@json_option
def command(
    plugin: str, options: tuple[str, ...], junit: Path | None, as_json: bool, **settings: Any
) -> None:
    """Test a plugin against the contract and the reference kernels.

    PLUGIN is an installed plugin's name, a shared library's path, MODULE:NAME or FILE.py:NAME. A delegate is
    offered generated cases of every builtin op and type. Custom ops are tried on their author's examples.
    The plugin runs in worker processes, so a crash or a hang is just a failed check.

    The exit status is 0 for a pass, 1 for a failed check and 2 for misuse.

    \b
    delegant conform jit --only CONV_2D
    delegant conform ./libmine.so -O threads=2 --model net.tflite --junit report.xml
    delegant conform my_ops.py:register --examples my_examples.py
    """
    is_python = ":" in plugin and not Path(plugin).exists()
    ((_, values),) = parse_delegates(["python" if is_python else plugin], options)
    with progress("Loading") as advance:
        shown = 0

        def show(stage: str, done: int, total: int) -> None:
            nonlocal shown
            advance(done - shown, stage, total)
            shown = done

        report = conform(plugin, options=values, progress=show, **settings)
    (print_json if as_json else _print)(report)
    if junit:
        write_file(junit, report.junit())
    if not report.passed:
        raise SystemExit(1)


def _print(report: Report) -> None:
    by_forms: dict[str, list[str]] = {}
    for op, forms in report.ops.items():
        by_forms.setdefault(", ".join(forms), []).append(op)
    say(f"{report.plugin} takes {report.claimed} of {report.offered} cases.")
    for label, ops in by_forms.items():
        for line in textwrap.wrap(
            f"{label}: {' '.join(ops)}", 100, initial_indent="  ", subsequent_indent="      "
        ):
            say(line)
    say()
    rows = ((check.name, check.status, check.cases, check.meaning) for check in report.checks)
    print_table(("check", "result", "cases", "meaning"), rows, right=["cases"])
    for failure in report.failures:
        for line in ("", *str(failure).split("\n")):
            say(line)
    failed = [check.name for check in report.checks if check.failures]
    say()
    say(f"{'Failed: ' + ', '.join(failed) if failed else 'Passed'} ({report.seconds:.1f} s).")
    if not report.complete:
        say("The run stopped early, at its limit of failures.")
