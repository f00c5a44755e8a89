"""The errors of this package, and which answer of the server gives which."""

from __future__ import annotations

from http import HTTPStatus

from . import _wire
from ._values import Result, Violation, parse_violations


class IsolateError(Exception):
    """The base of every error here. Its text is isolate's own message, where there is one."""

    status: int | None = None
    """The HTTP status, if the server refused a request."""


class StartError(IsolateError):
    """The server or the sandbox could not start: no binary, a bad policy, or a host that lacks something."""


class UnreachableError(IsolateError, ConnectionError):
    """There is no server at the address, or it went away. A call that was under way may have taken effect."""


class DeniedError(IsolateError):
    """The policy forbids a command, a path or a wider policy."""

    hint: str = ""
    """What would allow it, if anything would."""
    violations: tuple[Violation, ...] = ()
    command: str | None = None
    """The command that was refused, as Sandbox.allow_command takes it."""


class NotFoundError(IsolateError, FileNotFoundError):
    """There is no such file, process or sandbox."""


class ClosedError(IsolateError):
    """The sandbox was closed, by this client, by another, or because its time was up."""


class BusyError(IsolateError):
    """The server is at one of its limits, or is stopping."""


class ConflictError(IsolateError):
    """The sandbox is closed, but not all its writes were merged."""

    delta: str | None = None
    """The id of the delta that keeps the rest, as `isolate delta` takes it."""
    violations: tuple[Violation, ...] = ()


class CommandError(IsolateError):
    """A command that was run with check=True did not exit with 0."""

    result: Result


class WaitTimeoutError(IsolateError, TimeoutError):
    """A wait for a process or for its output ran out. The process goes on."""


_BY_STATUS: dict[int, type[IsolateError]] = {
    HTTPStatus.NOT_FOUND: NotFoundError,
    HTTPStatus.GONE: ClosedError,
    HTTPStatus.UNPROCESSABLE_ENTITY: StartError,
    HTTPStatus.TOO_MANY_REQUESTS: BusyError,
    HTTPStatus.SERVICE_UNAVAILABLE: BusyError,
}


def refusal(status: int, problem: _wire.Problem) -> IsolateError:
    """Return the error for an answer with a status of 300 or more."""
    text = problem.get("error", f"the server answered with status {status}")
    error: IsolateError
    if status == HTTPStatus.FORBIDDEN:
        error = _denial(text, problem)
    elif problem.get("unmerged"):
        violations = parse_violations(problem.get("violations", ()))
        error = ConflictError("\n  ".join([text, *(v.detail for v in violations if v.kind == "conflict")]))
        error.delta, error.violations = problem.get("delta"), violations
    else:
        error = _BY_STATUS.get(status, IsolateError)(text)
    error.status = status
    return error


def _denial(text: str, problem: _wire.Problem) -> DeniedError:
    violations, hint = parse_violations(problem.get("violations", ())), problem.get("hint", "")
    details = [v.detail for v in violations[:1] if v.detail not in text]
    error = DeniedError("\n  ".join(filter(None, [text, *details, hint])))
    error.violations, error.command, error.hint = violations, problem.get("command"), hint
    return error


def failure(result: Result) -> CommandError:
    causes = [result.error, result.stderr[-2000:].rstrip(), *(f"{v.detail}: {v.hint}" for v in result.violations)]
    error = CommandError("\n".join(filter(None, [f"exit code {result.exit_code} ({result.status})", *causes])))
    error.result = result
    return error
