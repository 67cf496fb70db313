"""A `tetrad serve` that cannot outlive the process that started it."""

import collections
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

SERVING = re.compile(r"serving .* at http://127\.0\.0\.1:(\d+) ")
STOP_SECONDS = 20


class StartError(Exception):
    """A replica's server cannot start. The message names the cause and the fix."""


class ServerProcess:
    """Waits until the server listens, or raises its error. `on_death` is told if it later ends unasked."""

    def __init__(self, command: list[str], on_line: Callable[[str], None], on_death: Callable[[int], None]) -> None:
        self._stopping = False
        port: Future[int] = Future()
        # The server is tied to the thread that starts it, so that thread stays for as long as it runs.
        self._keeper = threading.Thread(target=self._keep, args=(command, port, on_line, on_death), daemon=True)
        self._keeper.start()
        self.port = port.result()

    def _keep(
        self, command: list[str], port: Future[int], on_line: Callable[[str], None], on_death: Callable[[int], None]
    ) -> None:
        tether = [sys.executable, "-I", str(Path(__file__).with_name("tether.py")), str(os.getpid())]
        try:
            self._process = subprocess.Popen(
                tether + command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
            )
        except (OSError, ValueError) as error:
            return port.set_exception(StartError(f"cannot start the server: {error}"))
        errors: collections.deque[str] = collections.deque(maxlen=1)
        with self._process:
            for line in self._process.stderr or ():
                on_line(line.rstrip())
                if line.startswith("error: "):
                    errors.append(line.removeprefix("error: ").rstrip())
                elif not port.done() and (serving := SERVING.match(line)):
                    port.set_result(int(serving[1]))
        status = self._process.returncode
        if not port.done():
            silent = f"the server ended with status {status} before it listened; check its flags and the node's memory"
            port.set_exception(StartError(errors[0] if errors else silent))
        elif not self._stopping:
            on_death(status)

    def stop(self) -> None:
        """Gives the server some time to finish writing its prompt cache."""
        self._stopping = True
        self._process.terminate()
        self._keeper.join(STOP_SECONDS)
        self._process.kill()
