"""The files of a sandbox."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Protocol, Union, runtime_checkable

from . import _wire
from ._errors import IsolateError, NotFoundError
from ._http import CHUNK, Query, encode
from ._private import StrPath, log
from ._routes import Routes
from ._values import Entry, FileInfo, Listing, Violation, parse_time, parse_violations


@runtime_checkable
class Readable(Protocol):
    """A file that is open for reading bytes."""

    def read(self, size: int, /) -> bytes:
        """Return at most size bytes, and none at the end."""


Content = Union[str, bytes, bytearray, memoryview, Readable, Iterable[bytes]]
"""Text, bytes, a binary file, or pieces of bytes. The last two are streamed."""


def _body(content: Content) -> bytes | Iterable[bytes]:
    if isinstance(content, io.TextIOBase):
        raise TypeError('the file is open for text: open it with "rb"')
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, (bytes, bytearray, memoryview)):
        return bytes(content)
    if isinstance(content, Readable):
        return _pieces(content)
    try:
        return iter(content)
    except TypeError:
        # None, above all, would be sent as no bytes and empty the file.
        raise TypeError(f"give text, bytes, an open file or pieces of bytes, not {type(content).__name__}") from None


def _pieces(file: Readable) -> Iterator[bytes]:
    while piece := file.read(CHUNK):
        yield piece


def _at(path: StrPath) -> dict[str, str]:
    return {"path": os.fspath(path)}


class Files:
    """The file calls of a Sandbox.

    Paths are the sandbox's, and relative ones start at its workdir. The rules for its commands
    apply, and a refusal raises DeniedError. What is read has the policy's secrets masked.
    A call that changes files returns what the checks after a command would find, such as a planted git hook.
    """

    _routes: Routes

    def read_file(self, path: StrPath, encoding: str = "utf-8") -> str:
        """Return a file as text. It raises UnicodeDecodeError for one that is not."""
        return self.read_bytes(path).decode(encoding)

    def read_bytes(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """Return a file, or at most length bytes from offset on."""
        return b"".join(self.read_chunks(path, offset=offset, length=length))

    def read_chunks(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        """Like read_bytes, but piece by piece, for a file that should not be held in memory."""
        if offset < 0 or length is not None and length < 0:
            raise ValueError("offset and length cannot be negative")
        if length == 0:
            return
        last = "" if length is None else offset + length - 1
        headers = {"Range": f"bytes={offset}-{last}"} if offset or length else {}
        try:
            with self._routes.open("GET", "/content", _at(path), headers=headers) as answer:
                yield from answer.chunks()
        except IsolateError as error:
            if error.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the offset is past the end
                raise

    def write_file(self, path: StrPath, content: Content) -> tuple[Violation, ...]:
        """Replace a file's content, or create it and the folders on the way."""
        return self._change("PUT", "/file", _at(path), _body(content))

    def read_tar(self, path: StrPath = ".") -> Iterator[bytes]:
        """Return a folder as a tar archive, piece by piece. Unpack it as you would a stranger's."""
        with self._routes.open("GET", "/tar", _at(path)) as answer:
            if omitted := int(answer.header("Isolate-Omitted") or 0):
                log.warning("the archive of %r leaves out %d entries that cannot be read", os.fspath(path), omitted)
            yield from answer.chunks()

    def write_tar(self, path: StrPath, archive: Content) -> tuple[Violation, ...]:
        """Unpack a tar archive into a folder."""
        return self._change("PUT", "/tar", _at(path), _body(archive))

    def list_dir(self, path: StrPath = ".") -> Listing:
        """Return the entries of a folder."""
        listing = self._routes.call(_wire.Listing, "GET", "/dir", _at(path))
        entries = tuple(Entry(e["name"], e["type"], e["size"], parse_time(e["modified"])) for e in listing["entries"])
        return Listing(entries, listing["truncated"], parse_violations(listing["violations"]))

    def stat(self, path: StrPath) -> FileInfo:
        """Describe a path. A symlink at its end is described, and not followed."""
        info = self._routes.call(_wire.FileInfo, "GET", "/stat", _at(path))
        modified = parse_time(info["modified"])
        return FileInfo(info["name"], info["type"], info["size"], modified, info["mode"], info.get("target") or None)

    def exists(self, path: StrPath) -> bool:
        """Report whether something is at path. A path that a rule hides raises DeniedError."""
        try:
            self.stat(path)
        except NotFoundError:
            return False
        return True

    def make_dir(self, path: StrPath) -> tuple[Violation, ...]:
        """Make a folder and its parents. It may exist already."""
        return self._change("POST", "/dir", _at(path))

    def rename(self, source: StrPath, target: StrPath) -> tuple[Violation, ...]:
        """Move a file or a folder."""
        return self._change("POST", "/rename", {}, encode({"from": os.fspath(source), "to": os.fspath(target)}))

    def remove(self, path: StrPath, *, recursive: bool = False) -> tuple[Violation, ...]:
        """Remove a file or an empty folder, or with recursive a folder and all that is in it."""
        return self._change("DELETE", "/file", {**_at(path), "recursive": "true" if recursive else None})

    def _change(
        self, method: str, route: str, query: Query, body: bytes | Iterable[bytes] | None = None
    ) -> tuple[Violation, ...]:
        return parse_violations(self._routes.call(_wire.Change, method, route, query, body)["violations"])
