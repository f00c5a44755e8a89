"""The values that calls take and return."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Union

from . import _wire

Json = Union[None, bool, int, float, str, Sequence["Json"], Mapping[str, "Json"]]

Policy = Mapping[str, Json]
"""The keys of a policy file, such as {"limits": {"memory": "512m"}}."""

Command = Union[str, Sequence[str]]
"""A shell script, or a program and its arguments."""


@dataclass(frozen=True)
class Violation:
    """Something that a command was denied, or did and should not have.

    Its text may come from the command, so escape it before it reaches a terminal.
    """

    kind: str
    """Such as "dangerous_command", "path", "network" or "prompt_injection"."""
    category: str
    target: str
    """The command, path or host concerned."""
    detail: str
    hint: str
    """What would allow it."""


@dataclass(frozen=True)
class Result:
    """How a command ended, and what it wrote."""

    status: str
    """Such as "exited", "signaled", "timeout" or "oom"."""
    exit_code: int
    """The command's own, or as `isolate run` gives it: 124 for a limit, 128 plus a signal's number."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool
    """Whether a part of the output is left out."""
    violations: tuple[Violation, ...]
    connections: tuple[tuple[str, int], ...]
    """The hosts and ports that it reached."""
    signal: int | None
    cancelled: bool
    """Whether a client cancelled it."""
    error: str
    """The cause, if the command could not be started or supervised."""
    duration: float
    """Wall time in seconds."""
    cpu_time: float | None
    """In seconds, or None where it was not measured."""
    peak_memory: int | None
    """In bytes, or None where it was not measured."""

    @cached_property
    def stdout(self) -> str:
        """The standard output as text. Bytes that are not UTF-8 are replaced."""
        return self.stdout_bytes.decode(errors="replace")

    @cached_property
    def stderr(self) -> str:
        """The standard error as text. Bytes that are not UTF-8 are replaced."""
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        """Whether the exit code is 0."""
        return self.exit_code == 0


@dataclass(frozen=True)
class Entry:
    """A name in a folder."""

    name: str
    type: str
    """One of "file", "dir", "symlink" and "other"."""
    size: int
    modified: datetime


@dataclass(frozen=True)
class FileInfo(Entry):
    """What is known of one path."""

    mode: int
    """The permission bits, such as 0o644."""
    target: str | None
    """Where a symlink points."""


@dataclass(frozen=True)
class Listing:
    """The entries of a folder, in order of name. Iterate over it to get them."""

    entries: tuple[Entry, ...]
    truncated: bool
    """Whether the folder has more entries than the server lists."""
    violations: tuple[Violation, ...]
    """Names that look like prompt injection."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


@dataclass(frozen=True)
class Summary:
    """What happened between a sandbox's commands, and as it closed."""

    delta: str | None
    """The id of the writes that were kept for review, as `isolate delta` takes it."""
    violations: tuple[Violation, ...]
    connections: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Health:
    """The state of a server that answers."""

    version: str
    sandboxes: int


def to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def command_fields(command: Command, env: Mapping[str, str] | None, workdir: str | None) -> dict[str, Json]:
    """Return the fields that a call and a process share."""
    what: dict[str, Json] = {"command": command} if isinstance(command, str) else {"argv": list(command)}
    return {**what, "env": env, "workdir": workdir}


def parse_time(text: str) -> datetime:
    # Before Python 3.11, fromisoformat takes neither "Z" nor any fraction but of three or six digits.
    padded = re.sub(r"\.\d+", lambda fraction: fraction[0][:7].ljust(7, "0"), text)
    return datetime.fromisoformat(padded.replace("Z", "+00:00"))


def parse_violations(found: Iterable[_wire.Violation]) -> tuple[Violation, ...]:
    return tuple(Violation(v["kind"], v["category"], v["target"], v["detail"], v["hint"]) for v in found)


def parse_connections(found: Iterable[_wire.Connection]) -> tuple[tuple[str, int], ...]:
    return tuple((c["host"], c["port"]) for c in found)


def parse_result(report: _wire.Report, stdout: bytes, stderr: bytes, truncated: bool) -> Result:
    cpu_ms = report["cpu_ms"]
    return Result(
        status=report["status"],
        exit_code=report["exit_code"],
        stdout_bytes=stdout,
        stderr_bytes=stderr,
        truncated=truncated,
        violations=parse_violations(report["violations"]),
        connections=parse_connections(report["connections"]),
        signal=report["signal"],
        cancelled=report.get("cancelled", False),
        error=report.get("error", ""),
        duration=report["duration_ms"] / 1000,
        cpu_time=None if cpu_ms is None else cpu_ms / 1000,
        peak_memory=report["peak_memory_bytes"],
    )
