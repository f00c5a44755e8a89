"""The server's JSON, as far as this package reads it. The server's openapi.json has the rest."""

from __future__ import annotations

from typing import TypedDict


class Violation(TypedDict):
    kind: str
    category: str
    target: str
    detail: str
    hint: str


class Connection(TypedDict):
    host: str
    port: int


class _OptionalReport(TypedDict, total=False):
    error: str
    cancelled: bool


class Report(_OptionalReport):
    status: str
    exit_code: int
    signal: int | None
    duration_ms: float
    cpu_ms: float | None
    peak_memory_bytes: int | None
    connections: list[Connection]
    violations: list[Violation]


class CapturedReport(Report):
    stdout: str
    stderr: str
    truncated: bool


class Event(TypedDict, total=False):
    stdout: str
    stderr: str
    report: Report


class Port(TypedDict):
    host: int
    inside: int


class _OptionalSandbox(TypedDict, total=False):
    notices: list[str]
    metadata: dict[str, str] | None
    expires: str | None
    published: list[Port] | None


class Sandbox(_OptionalSandbox):
    id: str
    root: str
    workdir: str
    created: str


class SandboxList(TypedDict):
    sandboxes: list[Sandbox]


class Closed(TypedDict):
    delta: str | None
    violations: list[Violation]
    connections: list[Connection]


class Problem(TypedDict, total=False):
    error: str
    hint: str
    command: str
    violations: list[Violation]
    unmerged: bool
    delta: str | None


class _OptionalProcess(TypedDict, total=False):
    report: Report | None


class Process(_OptionalProcess):
    id: str
    command: list[str]
    pty: bool
    running: bool


class ProcessList(TypedDict):
    processes: list[Process]


class Chunk(TypedDict):
    data: str
    offset: int
    next: int
    ended: bool


class Entry(TypedDict):
    name: str
    type: str
    size: int
    modified: str


class _OptionalFileInfo(TypedDict, total=False):
    target: str


class FileInfo(Entry, _OptionalFileInfo):
    mode: int


class Listing(TypedDict):
    entries: list[Entry]
    truncated: bool
    violations: list[Violation]


class Change(TypedDict):
    violations: list[Violation]


class Changes(TypedDict):
    changes: list[str]


class Health(TypedDict):
    version: str
    sandboxes: int
