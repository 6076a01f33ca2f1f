"""Runs a model over many records: in this process, in a pool of them, or on Ray."""

from delegant_cli.batch.job import Summary, command, run_batch
from delegant_cli.batch.runner import BatchRunner

__all__ = ["BatchRunner", "Summary", "command", "run_batch"]
