"""Processes that outlast the call that started them."""

from __future__ import annotations

import codecs
import signal as signals
import threading
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from . import _wire
from ._errors import ClosedError, NotFoundError, WaitTimeoutError
from ._http import encode
from ._routes import Routes
from ._values import Result, parse_result, to_bytes

_POLL_SECONDS = 30.0
# A process can write without end, so read_until gives up on its marker after this much.
_MAX_PENDING = 16 << 20


class _Deadline:
    """When a wait ends. A timeout of None is never."""

    def __init__(self, timeout: float | None) -> None:
        self._end = float("inf") if timeout is None else time.monotonic() + timeout

    def next_poll(self) -> float:
        """Return the seconds for which the server should hold the next request."""
        return round(min(max(self._end - time.monotonic(), 0), _POLL_SECONDS), 3)

    def check(self, what: str) -> None:
        if time.monotonic() >= self._end:
            raise WaitTimeoutError(f"timed out waiting for {what}")

    @contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        """Hold a stream's lock, which another reader may keep for longer than this wait lasts."""
        while not lock.acquire(timeout=self.next_poll()):
            self.check("another reader of the stream")
        try:
            yield
        finally:
            lock.release()


class Output:
    """One of a process's streams, read from its start. Iterate over it to get lines.

    A read that times out raises WaitTimeoutError and loses nothing. Readers in several threads
    take turns, and each piece goes to one of them.
    """

    def __init__(self, routes: Routes, route: str, stream: str) -> None:
        self._routes, self._route, self._stream = routes, route + "/output", stream
        self._lock = threading.Lock()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = bytearray()
        self._offset = 0
        self._ended = False
        self.dropped = 0
        """How many bytes left the server's buffer before they were read."""

    def read_bytes(self, timeout: float | None = None) -> bytes:
        """Wait for output, and return what there is. It is empty only at the end of the stream."""
        deadline = _Deadline(timeout)
        with deadline.holding(self._lock):
            while not self._pending and not self._ended:
                self._fetch(deadline)
                if not self._pending and not self._ended:
                    deadline.check("output")
            return self._take(len(self._pending))

    def read(self, timeout: float | None = None) -> str:
        """Like read_bytes, but as text. No character is cut in two."""
        deadline = _Deadline(timeout)
        with deadline.holding(self._lock):
            while True:
                text = self._take_text(len(self._pending))
                if text or self._ended:
                    return text
                self._fetch(deadline)
                if not self._pending and not self._ended:
                    deadline.check("output")

    def read_until(self, marker: str, timeout: float | None = None) -> str:
        """Return the text up to and including marker.

        The marker is missing from it if the stream ends first, or if 16 MiB come without it.
        """
        wanted, deadline, searched, fetched = marker.encode(), _Deadline(timeout), 0, False
        with deadline.holding(self._lock):
            while True:
                found = self._pending.find(wanted, searched)
                if found >= 0:
                    return self._take_text(found + len(wanted))
                if self._ended or len(self._pending) >= _MAX_PENDING:
                    return self._take_text(len(self._pending))
                if fetched:
                    deadline.check(repr(marker))
                searched, fetched = max(len(self._pending) - len(wanted), 0), True
                self._fetch(deadline)

    def readline(self, timeout: float | None = None) -> str:
        """Return the next line with its newline. It is empty only at the end of the stream."""
        return self.read_until("\n", timeout)

    def __iter__(self) -> Iterator[str]:
        return iter(self.readline, "")

    def _chunk(self, offset: int, wait: float) -> _wire.Chunk:
        query = {"stream": self._stream, "offset": str(offset), "wait": str(wait), "encoding": "base64"}
        return self._routes.call(_wire.Chunk, "GET", self._route, query)

    def _fetch(self, deadline: _Deadline) -> None:
        chunk = self._chunk(self._offset, deadline.next_poll())
        self.dropped += chunk["offset"] - self._offset
        self._pending += b64decode(chunk["data"])
        self._offset, self._ended = chunk["next"], chunk["ended"]

    def _take(self, size: int) -> bytes:
        data = bytes(self._pending[:size])
        del self._pending[:size]
        return data

    def _take_text(self, size: int) -> str:
        data = self._take(size)
        return self._decoder.decode(data, final=self._ended and not self._pending)

    def _buffered(self) -> tuple[bytes, bool]:
        """Return all that the server has of an ended stream, and whether that lacks its start."""
        data, offset, ended = bytearray(), 0, False
        while not ended:
            chunk = self._chunk(offset, _POLL_SECONDS)
            data += b64decode(chunk["data"])
            offset, ended = chunk["next"], chunk["ended"]
        return bytes(data), len(data) < offset


class Process:
    """A process in a sandbox. It goes on when its client leaves, and Sandbox.process finds it again.

    Leaving a `with` block closes it.
    """

    def __init__(self, routes: Routes, description: _wire.Process) -> None:
        self._routes, self._route = routes, "/processes/" + quote(description["id"], safe="")
        self.id = description["id"]
        self.command = tuple(description["command"])
        self.pty = description["pty"]
        self.stdout = Output(routes, self._route, "stdout")
        """With a terminal, this has all the output."""
        self.stderr = Output(routes, self._route, "stderr")

    def is_running(self) -> bool:
        """Ask the server whether the process has yet to end."""
        return self._routes.call(_wire.Process, "GET", self._route)["running"]

    def write(self, data: str | bytes) -> None:
        """Write to its stdin. This blocks while the process does not read."""
        self._routes.send("POST", self._route + "/stdin", body=to_bytes(data))

    def close_stdin(self) -> None:
        """End its input."""
        self._routes.send("POST", self._route + "/stdin", {"close": "true"})

    def signal(self, signal: str | int) -> None:
        """Send a signal, given as "TERM" or signal.SIGTERM."""
        name = signal if isinstance(signal, str) else signals.Signals(signal).name
        self._routes.send("POST", self._route + "/signal", body=encode({"signal": name.removeprefix("SIG")}))

    def kill(self) -> None:
        """Send SIGKILL. The result and the output can still be read."""
        self.signal("KILL")

    def cancel(self, grace: float | None = None) -> None:
        """Send SIGTERM to it and its descendants, and SIGKILL after grace seconds. This does not wait.

        The default grace is the policy's limits.kill_after.
        """
        self._routes.send("POST", self._route + "/cancel", body=encode({"grace": grace}))

    def resize(self, rows: int, columns: int) -> None:
        """Change the size of its terminal."""
        self._routes.send("POST", self._route + "/resize", body=encode({"rows": rows, "columns": columns}))

    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the process to end, or raise WaitTimeoutError after timeout seconds.

        The result has all the output that the server still keeps, whether or not it has been read.
        """
        deadline = _Deadline(timeout)
        while True:
            report = self._routes.call(_wire.Process, "GET", self._route, {"wait": deadline.next_poll()}).get("report")
            if report is not None:
                break
            deadline.check("the process to end")
        (stdout, stdout_cut), (stderr, stderr_cut) = self.stdout._buffered(), self.stderr._buffered()
        return parse_result(report, stdout, stderr, stdout_cut or stderr_cut)

    def close(self) -> None:
        """Kill the process and what it has left running, and have the server forget it. It may be gone already."""
        with suppress(NotFoundError, ClosedError):
            self._routes.send("DELETE", self._route)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Process {self.id}>"
