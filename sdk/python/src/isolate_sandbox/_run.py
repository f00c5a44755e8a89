"""One command, from its request to its result."""

from __future__ import annotations

import codecs
from base64 import b64decode
from collections.abc import Callable, Mapping

from . import _wire
from ._http import encode
from ._routes import Routes
from ._values import Json, Result, parse_result

OnOutput = Callable[[str], object]

# A command can write without end, so a result keeps only this much of each stream.
_KEPT_BYTES = 1 << 20


def run_captured(routes: Routes, request: Mapping[str, Json]) -> Result:
    report = routes.call(_wire.CapturedReport, "POST", "/exec", body=encode(request))
    return parse_result(report, b64decode(report["stdout"]), b64decode(report["stderr"]), report["truncated"])


class _Stream:
    """Hands one of a command's streams to a callback as text, and keeps its end."""

    def __init__(self, callback: OnOutput | None) -> None:
        self._callback = callback
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.kept = bytearray()
        self.truncated = False

    def add(self, data: bytes, final: bool) -> None:
        self.kept += data
        if len(self.kept) > _KEPT_BYTES:
            del self.kept[:-_KEPT_BYTES]
            self.truncated = True
        if self._callback is not None:
            text = self._decoder.decode(data, final)
            if text:
                self._callback(text)


def run_streamed(
    routes: Routes, request: Mapping[str, Json], on_stdout: OnOutput | None, on_stderr: OnOutput | None
) -> Result:
    stdout, stderr = _Stream(on_stdout), _Stream(on_stderr)
    with routes.open("POST", "/exec", body=encode({**request, "stream": True})) as answer:
        for event in answer.events():
            stdout.add(b64decode(event.get("stdout", "")), final="report" in event)
            stderr.add(b64decode(event.get("stderr", "")), final="report" in event)
    report = event["report"]
    # A stream that has begun can no longer say with its status that the sandbox was closed.
    if report["status"] == "error" or report.get("cancelled"):
        routes.check_open()
    return parse_result(report, bytes(stdout.kept), bytes(stderr.kept), stdout.truncated or stderr.truncated)
