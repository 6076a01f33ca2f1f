"""The runner's hold on one worker."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from delegant_conformance.messages import Answer, Phase, Request
from delegant_conformance.settings import Settings

_LOG_LINES = 10


class Worker:
    """Starts its process on demand, and anew after a failure that may have left damage behind."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: Request) -> Answer:
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the process.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "delegant_conformance.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                process_group=0 if os.name == "posix" else None,
            )
            loaded = self._exchange(sys.path, self._settings, Request("load"))
            if loaded.problem or loaded.misuse:
                self.stop()
                return loaded
        return self._exchange(request)

    def _exchange(self, *messages: object) -> Answer:
        process, phase = self._process, "start"
        assert process and process.stdin and process.stdout
        start = os.fstat(self._log.fileno()).st_size
        try:
            process.stdin.write(b"".join(map(pickle.dumps, messages)))
            process.stdin.flush()
            while isinstance(message := pickle.load(process.stdout), Phase):
                phase = message.name
            answer: Answer = message
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = self._post_mortem(process.wait(), start)
        if answer.ending or answer.misuse or answer.check in ("inputs", "bounds"):
            self.stop()
        return answer._replace(phase=phase)

    def _post_mortem(self, status: int, log_start: int) -> Answer:
        self._log.seek(log_start)
        output = self._log.read().decode(errors="replace")
        # The last of what the plugin printed, and the top of the stack that faulthandler added.
        printed, *dump = re.split(r"(?=Timeout \(|Fatal Python error)", output, maxsplit=1)
        log = "\n".join([*printed.splitlines()[-_LOG_LINES:], *"".join(dump).splitlines()[:_LOG_LINES]])
        if dump and dump[0].startswith("Timeout"):
            return self._hang(log)
        how = f"was killed: {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}"
        return Answer(problem=f"It crashed. The process {how}.", log=log, ending="crash")

    def _hang(self, log: str) -> Answer:
        return Answer(problem=f"It hung for {self._settings.timeout:g} s.", log=log, ending="hang")

    def finish(self) -> Answer:
        """Lets the process end as a program does, through the plugin's exit handlers and destructors."""
        if (process := self._process) is None:
            return Answer()
        start = os.fstat(self._log.fileno()).st_size
        assert process.stdin
        process.stdin.close()
        try:
            status = process.wait(self._settings.timeout)
        except subprocess.TimeoutExpired:
            return self._hang("")._replace(phase="exit")
        return self._post_mortem(status, start)._replace(phase="exit") if status else Answer()

    def interrupt(self) -> None:
        """Ends the process under another thread that is waiting for it."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # Whatever processes the plugin has started.
            with suppress(BrokenPipeError), process, self._log:
                pass
