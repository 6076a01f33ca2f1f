"""Opens an interpreter with the plugins that a caller or a command line names."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import click

from delegant import (
    Delegate,
    Interpreter,
    InterpreterWithCustomOps,
    Limits,
    Model,
    OpResolverType,
    Registerer,
    load_delegate,
)

Location = str | os.PathLike[str]
ModelSource = Location | bytes
DelegateChoice = Location | tuple[Location, Mapping[str, Any]] | Delegate
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Plugins(TypedDict, total=False):
    """The keyword arguments that every function behind a command takes."""

    delegates: Sequence[DelegateChoice]  # Names or libraries, alone or as (name, options), in order.
    registerers: Sequence[Registerer]
    use_jit: bool
    threads: int
    limits: Limits  # What to keep off the named delegates, or off the JIT if none is named.


def open_interpreter(
    model: ModelSource | Model, *, preserve: bool = False, strict: bool = False, **plugins: Unpack[Plugins]
) -> Interpreter:
    """An interpreter whose tensors are not yet allocated."""
    if unknown := plugins.keys() - Plugins.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    delegates = [load_choice(choice) for choice in plugins.get("delegates", ())]
    limited = [delegate.name for delegate in delegates] or ["jit"]
    source: dict[str, Any] = {"model_content" if isinstance(model, bytes | Model) else "model_path": model}
    return InterpreterWithCustomOps(
        plugins.get("registerers"),
        experimental_delegates=delegates,
        num_threads=plugins.get("threads"),
        experimental_op_resolver_type=OpResolverType[
            "AUTO" if plugins.get("use_jit", True) else "BUILTIN_REF"
        ],
        experimental_preserve_all_tensors=preserve,
        strict_delegates=strict,
        delegate_limits=dict.fromkeys(limited, plugins["limits"]) if "limits" in plugins else None,
        **source,
    )


def load_choice(choice: DelegateChoice) -> Delegate:
    if isinstance(choice, Delegate):
        return choice
    return load_delegate(*choice) if isinstance(choice, tuple) else load_delegate(choice)


def parse_delegates(names: Sequence[str], options: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Pairs each delegate with those of `options`, written [DELEGATE:]KEY=VALUE, that are meant for it."""
    chosen: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in names]
    for option in options:
        left, equals, value = option.partition("=")
        owner, _, key = left.rpartition(":")
        meant = [pair for pair in chosen if owner in ("", pair[0], Path(pair[0]).stem)]
        if not (key and equals):
            raise click.UsageError(f"--option takes KEY=VALUE, not {option!r}.")
        if not meant:
            raise click.UsageError(f"--option {option!r} needs its delegate to be named with --delegate.")
        if len(meant) > 1:
            raise click.UsageError(f"Say which delegate --option {option!r} is for: DELEGATE:KEY=VALUE.")
        name, values = meant[0]
        values[key] = value
        if not Path(name).suffix:  # A library takes its options as text, exactly as typed.
            with contextlib.suppress(ValueError):
                values[key] = json.loads(value)
    return chosen


def stacked(*decorators: Decorator) -> Decorator:
    """One decorator that adds these click options, in this order."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


model_argument = click.argument("model", type=click.Path(exists=True, dir_okay=False), is_eager=True)


def output_option(*names: str, help: str) -> Decorator:
    """An option that names a file to write, which must not be the model."""

    def check(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
        if path and path.exists() and path.samefile(context.params["model"]):
            raise click.BadParameter("it would overwrite the model")
        return path

    return click.option(*names, type=click.Path(dir_okay=False, path_type=Path), callback=check, help=help)


_PLUGIN_OPTIONS = stacked(
    click.option(
        "-d", "--delegate", multiple=True, metavar="NAME|LIBRARY",
        help="A delegate to ask before the JIT. Repeat it for several, in order.",
    ),
    click.option(
        "-O", "--option", multiple=True, metavar="[DELEGATE:]KEY=VALUE",
        help="An option for a delegate. A Python delegate gets VALUE as JSON if it is valid JSON.",
    ),
    click.option("--registerer", multiple=True, metavar="NAME", help="A registerer of custom ops to apply."),
    click.option("--no-jit", is_flag=True, help="Leave undelegated nodes to the reference kernels."),
    click.option("--threads", type=click.IntRange(1), default=1, help="Threads for one interpreter."),
    click.option("--skip-op", multiple=True, metavar="OP", help="Keep this op off the delegates."),
    click.option("--skip-node", multiple=True, type=int, metavar="N", help="Keep this node off them."),
    click.option("--max-partitions", type=click.IntRange(0), help="Let each keep only its largest."),
)  # fmt: skip


def plugin_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that choose plugins, and passes them to `command` as `plugins`."""

    @functools.wraps(command)
    def gather(**given: Any) -> Any:
        plugins = Plugins(
            delegates=parse_delegates(given.pop("delegate"), given.pop("option")),
            registerers=given.pop("registerer"),
            use_jit=not given.pop("no_jit"),
            threads=given.pop("threads"),
        )
        limits = Limits(given.pop("skip_op"), given.pop("skip_node"), given.pop("max_partitions"))
        if limits != Limits():
            plugins["limits"] = limits
        return command(plugins=plugins, **given)

    return _PLUGIN_OPTIONS(gather)
