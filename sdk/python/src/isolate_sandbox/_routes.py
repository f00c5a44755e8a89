"""Requests to the routes of one sandbox."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, cast
from urllib.parse import quote

from ._errors import ClosedError, NotFoundError
from ._http import Answer, Client, Query

T = TypeVar("T")


class Routes:
    """Sends requests beneath /api/sandboxes/{id}, and raises ClosedError once that sandbox has gone."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self.client = client
        self.sandbox_id = sandbox_id
        self.path = "/api/sandboxes/" + quote(sandbox_id, safe="")

    def call(
        self,
        answer: type[T],
        method: str,
        route: str,
        query: Query | None = None,
        body: bytes | Iterable[bytes] | None = None,
    ) -> T:
        """Send a request, and return the JSON of its answer, which has the type given."""
        with self.open(method, route, query, body) as opened:
            return cast(T, json.loads(opened.read()))

    def send(
        self, method: str, route: str, query: Query | None = None, body: bytes | Iterable[bytes] | None = None
    ) -> bytes:
        """Send a request, and return its answer as it is."""
        with self.open(method, route, query, body) as opened:
            return opened.read()

    @contextmanager
    def open(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Answer]:
        """Send a request, and give its answer to read."""
        try:
            with self.client.open(method, self.path + route, query, body, headers) as opened:
                yield opened
        except NotFoundError:
            # A missing file and a missing sandbox have the same status.
            self.check_open()
            raise

    def check_open(self) -> None:
        """Raise ClosedError if the sandbox has gone."""
        try:
            self.client.call(object, "GET", self.path)
        except NotFoundError:
            raise ClosedError(f"the sandbox {self.sandbox_id} is closed") from None
