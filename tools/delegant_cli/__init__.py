"""The `delegant` command. Each subcommand is the `command` of the module of the same name.

Every subcommand ends with status 0 when all is well, 1 when it ran and found a fault, and 2 when it could
not do its job.
"""

from importlib import import_module

import click

from delegant_cli.console import one_line_errors

# The summaries stand here so that `delegant --help` imports no subcommand.
COMMANDS = {
    "demo": "Run a small model split across the JIT, a delegate and a custom op.",
    "run": "Run a model on arrays, images or sound.",
    "batch": "Run a model over a folder or Parquet files, here or on Ray.",
    "bench": "Measure a model's latency and memory, and profile it.",
    "explain": "Show who runs each node, and why others declined it.",
    "diff": "Find the nodes where a delegate departs from the reference.",
    "plugins": "List the installed delegates and registerers.",
    "new": "Start a package for a delegate or for custom ops.",
    "conform": "Test a plugin against the contract and the reference.",
    "convert": "Convert a Keras model or a SavedModel to .tflite.",
    "quantize": "Quantize a .tflite model.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        with one_line_errors():
            return super().invoke(ctx)


@click.group("delegant", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="delegant")
def main() -> None:
    """Run, inspect and convert .tflite models, and test the plugins that run them."""
