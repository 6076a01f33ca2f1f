"""Inputs for commands that run a model without caring for its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from delegant import Interpreter
from delegant_cli.data.inputs import InputReader, Scaling, scaling_options
from delegant_cli.loading import stacked
from delegant_conformance.values import random_inputs

sample_options = stacked(
    click.argument("inputs", nargs=-1, metavar="[INPUT]...", type=click.Path(exists=True, dir_okay=False)),
    click.option(
        "--seed", type=click.IntRange(0), default=0, help="Seeds the inputs, if no files are given."
    ),
    scaling_options,
)


def sample_inputs(
    interpreter: Interpreter, given: Sequence[Any], seed: int, scaling: Scaling | None
) -> list[np.ndarray]:
    """The given arrays and files as `run` would read them (a recording's first window), or random values."""
    if not given:
        return random_inputs(interpreter.graph(), np.random.default_rng(seed))
    reader = InputReader(interpreter.model, interpreter.graph(), scaling)
    return reader.read([Path(value) if isinstance(value, str) else value for value in given]).runs[0]
