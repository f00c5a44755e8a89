"""Run untrusted commands in an isolate sandbox.

    with Sandbox.from_local("./project", policy={"limits": {"timeout": "10m"}}) as sandbox:
        print(sandbox.run("make test").stdout)

Every object here may be used from several threads at once.
"""

from ._errors import (
    BusyError,
    ClosedError,
    CommandError,
    ConflictError,
    DeniedError,
    IsolateError,
    NotFoundError,
    StartError,
    UnreachableError,
    WaitTimeoutError,
)
from ._process import Output, Process
from ._sandbox import Sandbox
from ._server import Server
from ._values import Entry, FileInfo, Health, Listing, Policy, Result, Summary, Violation

__all__ = [
    "BusyError",
    "ClosedError",
    "CommandError",
    "ConflictError",
    "DeniedError",
    "Entry",
    "FileInfo",
    "Health",
    "IsolateError",
    "Listing",
    "NotFoundError",
    "Output",
    "Policy",
    "Process",
    "Result",
    "Sandbox",
    "Server",
    "StartError",
    "Summary",
    "UnreachableError",
    "Violation",
    "WaitTimeoutError",
]
