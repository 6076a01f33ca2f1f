"""Keeps a second thread out of a busy interpreter."""

import os


class Gate:
    """Entering deletes `is_free`. That tests and clears in one step, at a fifth of a lock's cost."""

    __slots__ = ("is_closed", "is_free", "process")

    def __init__(self) -> None:
        self.is_free = True
        self.is_closed = False
        self.process = os.getpid()

    def __enter__(self) -> None:
        try:
            del self.is_free
        except AttributeError:
            raise self.refusal() from None

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self.is_closed:
            self.is_free = True

    def refusal(self) -> RuntimeError:
        if self.is_closed:
            return RuntimeError("The interpreter is closed. Make a new one.")
        if self.process != os.getpid():
            return RuntimeError(
                "The interpreter is busy in another thread, or was when this process was forked. "
                "Make a new one after the fork, for each thread."
            )
        return RuntimeError(
            "The interpreter is busy with another call. Give each thread an interpreter of its own."
        )
