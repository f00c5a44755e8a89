"""A server that belongs to this process."""

from __future__ import annotations

import collections
import logging
import os
import shutil
import subprocess
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Union

from ._errors import StartError

StrPath = Union[str, "os.PathLike[str]"]

log = logging.getLogger("isolate_sandbox")

# A private server has one client, which decides how long its sandboxes last and how many calls it makes.
_DEFAULT_FLAGS = ("--idle-timeout=0", "--max-running=256", "--max-waiting=100000")


def _find_binary(binary: StrPath | None) -> str:
    name = os.fspath(binary or os.environ.get("ISOLATE_BIN") or "isolate")
    found = shutil.which(name)
    if found is None:
        raise StartError(f"cannot find the program {name!r}\n  install isolate, or give its path in $ISOLATE_BIN")
    return os.path.abspath(found)


class _Messages:
    """Reads the server's stderr. It keeps the last lines, and logs them once the server has started."""

    def __init__(self, stderr: IO[bytes]) -> None:
        self._lock = threading.Lock()
        self._lines: collections.deque[str] = collections.deque(maxlen=200)
        self._logging = False
        self._reader = threading.Thread(target=self._read, args=(stderr,), name="isolate stderr", daemon=True)
        self._reader.start()

    def _read(self, stderr: IO[bytes]) -> None:
        with stderr:
            for raw in stderr:
                line = raw.decode(errors="replace").rstrip()
                with self._lock:
                    self._lines.append(line)
                    if self._logging:
                        log.warning("%s", line)

    def start_logging(self) -> None:
        with self._lock:
            self._logging = True
            for line in self._lines:
                log.warning("%s", line)

    def wait_for_end(self) -> None:
        """Wait until the last line of a server that has ended is read."""
        # The garbage collector can stop a server from any thread, the reader's too.
        if threading.current_thread() is not self._reader:
            self._reader.join(5)

    def final_text(self) -> str:
        """Return the last lines of a server that has ended."""
        self.wait_for_end()
        with self._lock:
            return "\n".join(self._lines)


class PrivateServer:
    """A running `isolate serve --private`.

    It stops when the pipe to its stdin closes: at stop, when this object is collected, or when
    this process ends in any way. Only the process that started it holds that pipe.
    """

    def __init__(self, workspace: StrPath | None, policy: bytes, flags: Sequence[str], binary: StrPath | None) -> None:
        if workspace == "":
            raise StartError('the workspace is an empty string: give "." for the current folder')
        folder = None if workspace is None else os.path.abspath(workspace)
        if folder is not None and not os.path.isdir(folder):
            raise StartError(f"the workspace {folder} is not a folder")
        argv = [_find_binary(binary), "serve", "--private", f"--root={folder or 'none'}", *_DEFAULT_FLAGS, *flags]
        try:
            # In a session of its own, Ctrl-C interrupts this program's call and leaves the sandbox.
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                argv, bufsize=0, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as cause:
            raise StartError(f"cannot run {argv[0]}: {cause}") from cause
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin is not None and stdout is not None and stderr is not None
        self._stdin = stdin
        self._messages = _Messages(stderr)
        self._finalizer = weakref.finalize(self, _stop, self._process, stdin, self._messages)
        _servers.add(self)
        try:
            # A server that has already failed says why on stderr.
            with suppress(BrokenPipeError):
                rest = memoryview(policy + b"\n")
                while rest:
                    rest = rest[stdin.write(rest):]
            with stdout:
                self.socket = os.fsdecode(stdout.readline().removesuffix(b"\n"))
            if not os.path.isabs(self.socket):
                self.stop()
                raise StartError(self._messages.final_text() or f"{argv[0]} ended with {self._process.returncode}")
        except BaseException:
            self.stop()
            raise
        self._messages.start_logging()

    def stop(self) -> None:
        """End the server, and wait until it has closed its sandboxes."""
        self._finalizer()

    def last_words(self) -> str:
        """Return what a server that has ended said last, or nothing if it is running."""
        try:
            code = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return ""
        return f"the server ended with {code}\n{self._messages.final_text()}"

    def after_fork(self) -> None:
        """Let go of the server in a forked child, which would otherwise keep it alive or wait for it."""
        self._finalizer.detach()
        self._stdin.close()


def _stop(process: subprocess.Popen[bytes], stdin: IO[bytes], messages: _Messages) -> None:
    stdin.close()
    # A child that was forked by C code may hold the pipe too.
    process.terminate()
    process.wait()
    messages.wait_for_end()


def _after_fork() -> None:
    for server in _servers:
        server.after_fork()


_servers: weakref.WeakSet[PrivateServer] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
