"""Runs chunks in a child process, so that a record which crashes it costs that record alone."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

from delegant_cli.batch.results import Done, Task
from delegant_cli.batch.sources import Chunk, Listed, Record

Result = TypeVar("Result")

_SPAWN = multiprocessing.get_context("spawn")
_MOST_CRASHES_IN_A_ROW = 8  # Beyond this the fault is the model's or a plugin's, and not the records'.


class _Died(RuntimeError):
    pass


class Worker:
    """The process starts with the first chunk, and again after each death."""

    def __init__(self, task: Task) -> None:
        self._task, self._crashes, self._is_closed = task, 0, False
        self._process: BaseProcess | None = None
        self._lock = threading.Lock()  # `close` comes from another thread.

    def __call__(self, chunk: Chunk) -> list[Done]:
        with suppress(_Died):
            done, self._crashes = self._run(chunk), 0
            return [done]
        return [self._run_alone(record) for record in chunk.split()]

    def _run_alone(self, record: Chunk) -> Done:
        for _ in range(2):  # One death may be no fault of the record's.
            try:
                done, self._crashes = self._run(record), 0
                return done
            except _Died as death:
                problem = str(death)
        self._crashes += 1
        if self._crashes >= _MOST_CRASHES_IN_A_ROW:
            raise RuntimeError(f"{problem} So it did on {self._crashes} records in a row.")
        return self._run(Listed([Record(key, problem=problem) for key in record.record_keys()]))

    def _run(self, chunk: Chunk) -> Done:
        is_new, process = self._process is None, self._process or self._start()
        try:
            if is_new:  # As an argument, a large model would hang `start` if the child died early.
                self._connection.send(self._task)
            self._connection.send(chunk)
            result: Done | str = self._connection.recv()
        except (EOFError, OSError):
            self._connection.close()
            wait([process.sentinel], 1)  # Its pipe closes before it ends, and a kill would hide the cause.
            self._stop()
            raise _Died(f"The worker process died: {_cause(process.exitcode or 0)}.") from None
        return raise_refusal(result)

    def _start(self) -> BaseProcess:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The job was stopped.")
            self._connection, theirs = multiprocessing.Pipe()
            with theirs:
                process = _SPAWN.Process(target=_serve, args=[theirs], name="delegant worker", daemon=True)
                process.start()
            self._process = process
            return process

    def _stop(self) -> None:
        with self._lock:
            if process := self._process:
                process.kill()
                process.join()
            self._process = None

    def close(self) -> None:
        self._is_closed = True
        self._stop()


def _cause(exit_code: int) -> str:
    return str(signal.strsignal(-exit_code)) if exit_code < 0 else f"exit status {exit_code}"


def result_or_refusal(run: Callable[[Chunk], Result], chunk: Chunk) -> Result | str:
    """What would fail every record, such as an unknown op, travels as text, so that its message survives."""
    try:
        return run(chunk)
    except (ValueError, RuntimeError) as error:
        return str(error)


def raise_refusal(result: Result | str) -> Result:
    if isinstance(result, str):
        raise RuntimeError(result)
    return result


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops this process.
    os.dup2(2, 1)  # What a plugin prints must not land among the results.
    with suppress(EOFError, ConnectionError):  # The parent is gone.
        task = connection.recv()
        while True:
            connection.send(result_or_refusal(task, connection.recv()))
