"""Requests to a server, over connections that are kept for the next call."""

from __future__ import annotations

import http.client
import ipaddress
import json
import os
import re
import select
import socket
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, cast
from urllib.parse import urlencode, urlsplit

from . import _wire
from ._errors import ClosedError, IsolateError, UnreachableError, refusal
from ._private import PrivateServer, StrPath
from ._values import Json

T = TypeVar("T")
Query = Mapping[str, "str | int | float | None"]

CHUNK = 256 << 10
# The server closes a connection after two idle minutes, and must not do so as a request sets out.
_MAX_IDLE_SECONDS = 60
_MAX_IDLE_CONNECTIONS = 16
_MAX_SOCKET_PATH = 107


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(None)  # whatever socket.setdefaulttimeout says
        if len(os.fsencode(self._path)) <= _MAX_SOCKET_PATH:
            self.sock.connect(self._path)
            return
        folder = os.open(os.path.dirname(self._path), os.O_PATH)
        try:
            self.sock.connect(f"/proc/self/fd/{folder}/{os.path.basename(self._path)}")
        finally:
            os.close(folder)


def _loopback(address: str) -> tuple[str, int] | None:
    """Return the host and port that address names, or None if it is a socket's path."""
    if "://" not in address and not re.fullmatch(r"[^/]+:\d+", address):
        return None
    url = urlsplit(address if "://" in address else "http://" + address)
    host = url.hostname or ""
    try:
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if url.scheme != "http" or not local or url.port is None:
        raise ValueError(f"{address!r} is not a loopback address such as http://127.0.0.1:7077, and the API has no TLS")
    return host, url.port


def _default_socket() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    return os.environ.get("ISOLATE_SOCKET") or os.path.join(state, "isolate", "server.sock")


def _plain(value: object) -> object:
    """Give the JSON encoder a path or a mapping in a form that it knows."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def encode(fields: Mapping[str, Json]) -> bytes:
    """Return one line of JSON, without the fields that are None.

    Text with a surrogate escape raises UnicodeEncodeError, since the server would put another character there.
    """
    present = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(present, default=_plain, allow_nan=False, ensure_ascii=False).encode()


class Answer:
    """The body of a successful answer. One that breaks off raises UnreachableError."""

    def __init__(self, response: http.client.HTTPResponse, client: Client) -> None:
        self._response, self._client = response, client

    def header(self, name: str) -> str | None:
        return self._response.getheader(name)

    def read(self) -> bytes:
        with self._client.reaching():
            return self._response.read()

    def chunks(self) -> Iterator[bytes]:
        while not self._response.isclosed():
            with self._client.reaching():
                chunk = self._response.read(CHUNK)
                if not chunk and self._response.length:
                    raise http.client.IncompleteRead(b"", self._response.length)
            if chunk:
                yield chunk

    def events(self) -> Iterator[_wire.Event]:
        """Yield each line as it arrives, up to and including the one with the report."""
        event: _wire.Event = {}
        while "report" not in event:
            with self._client.reaching():
                line = self._response.readline()
                if not line.endswith(b"\n"):
                    raise http.client.IncompleteRead(line)
            event = json.loads(line)
            yield event
        self.read()


class Client:
    """Sends requests to one server. Each call has a connection to itself for as long as it lasts."""

    def __init__(self, address: StrPath | None, token: str | None, private: PrivateServer | None = None) -> None:
        self.address = _default_socket() if address is None else os.fspath(address)
        self._tcp = None if isinstance(address, os.PathLike) else _loopback(self.address)
        if self._tcp is None:
            self.address = os.path.abspath(self.address)
        token = (os.environ.get("ISOLATE_TOKEN", "") if token is None else token).strip()
        self._headers = {"Authorization": "Bearer " + token} if token else {}
        self._private = private
        self._closed = False
        self._lock = threading.Lock()
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        weakref.finalize(self, _close_all, self._idle)
        _clients.add(self)

    @classmethod
    def of(cls, private: PrivateServer) -> Client:
        """Return the client that owns a private server, and ends it when it is closed."""
        return cls(private.socket, "", private)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _close_all(self._idle)
        if self._private is not None:
            self._private.stop()

    def call(
        self,
        answer: type[T],
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | Iterable[bytes] | None = None,
    ) -> T:
        """Send a request, and return the JSON of its answer, which has the type given."""
        with self.open(method, path, query, body) as opened:
            return cast(T, json.loads(opened.read()))

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Answer]:
        """Send a request, and give its answer to read. To leave early hangs up, which ends the call."""
        if query:
            given = {name: value for name, value in query.items() if value is not None}
            path += "?" + urlencode(given, errors="surrogateescape")
        connection, reusable = self._take(), False
        try:
            sent_whole = self._send(connection, method, path, body, {**self._headers, **(headers or {})})
            with self.reaching():
                response = connection.getresponse()
            with response:
                answer = Answer(response, self)
                if response.status >= 300:
                    problem = _problem(answer.read())
                    reusable = sent_whole and not response.will_close
                    raise refusal(response.status, problem)
                yield answer
                reusable = sent_whole and response.isclosed() and not response.will_close
        finally:
            self._give_back(connection, reusable)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn a failure of the connection into an error of this package."""
        try:
            yield
        except (OSError, http.client.HTTPException) as cause:
            # An error without a number, such as a TimeoutError from a signal handler, is the caller's own.
            if isinstance(cause, OSError) and not isinstance(cause, ConnectionError) and cause.errno is None:
                raise
            raise self._lost(cause) from cause

    def _lost(self, cause: Exception) -> IsolateError:
        if self._closed:
            return ClosedError("the client was closed during the call")
        last_words = "" if self._private is None else self._private.last_words()
        return UnreachableError(f"cannot reach the server at {self.address}: {cause}\n{last_words}".rstrip())

    def _send(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None,
        headers: dict[str, str],
    ) -> bool:
        """Send a request, and report whether the server took all of it.

        An error in making the body is the caller's, and passes unchanged.
        """
        if body is None or isinstance(body, bytes):
            headers["Content-Length"] = str(len(body or b""))
            pieces: Iterable[bytes] = [body] if body else []
        else:
            headers["Transfer-Encoding"] = "chunked"
            pieces = _chunked(body)
        with self.reaching():
            connection.putrequest(method, path, skip_accept_encoding=True)
            for name, value in headers.items():
                connection.putheader(name, value)
            connection.endheaders()
        for piece in pieces:
            with self.reaching():
                try:
                    connection.send(piece)
                except ConnectionError:
                    return False  # a server that refuses an upload answers and hangs up
        return True

    def _take(self) -> http.client.HTTPConnection:
        with self._lock:
            if self._closed:
                raise ClosedError("the client is closed")
            while self._idle:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _MAX_IDLE_SECONDS and not _hung_up(connection):
                    return connection
                connection.close()
        if self._tcp is None:
            return _UnixConnection(self.address)
        return http.client.HTTPConnection(*self._tcp, timeout=None)

    def _give_back(self, connection: http.client.HTTPConnection, reusable: bool) -> None:
        with self._lock:
            if reusable and not self._closed and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append((connection, time.monotonic()))
                return
        connection.close()

    def after_fork(self) -> None:
        """Leave the parent its connections, on which two processes would read each other's answers."""
        self._lock = threading.Lock()
        _close_all(self._idle)


def _chunked(body: Iterable[bytes]) -> Iterator[bytes]:
    for piece in filter(None, body):
        yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def _problem(body: bytes) -> _wire.Problem:
    try:
        parsed = json.loads(body)
    except ValueError:
        parsed = None
    if isinstance(parsed, dict):
        return cast(_wire.Problem, parsed)
    return {"error": body[:500].decode(errors="replace").strip()} if body else {}


def _hung_up(connection: http.client.HTTPConnection) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


def _close_all(idle: list[tuple[http.client.HTTPConnection, float]]) -> None:
    while idle:
        idle.pop()[0].close()


def _after_fork() -> None:
    for client in _clients:
        client.after_fork()


_clients: weakref.WeakSet[Client] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
