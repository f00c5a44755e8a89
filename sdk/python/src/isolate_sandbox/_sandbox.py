"""One sandbox: its commands, its processes, its writes and its end."""

from __future__ import annotations

import os
import threading
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from urllib.parse import quote

from . import _wire
from ._errors import ClosedError, ConflictError, IsolateError, failure
from ._files import Files
from ._http import Client, encode
from ._private import PrivateServer, StrPath, log
from ._process import Process
from ._routes import Routes
from ._run import OnOutput, run_captured, run_streamed
from ._values import (
    Command,
    Json,
    Policy,
    Result,
    Summary,
    command_fields,
    parse_connections,
    parse_time,
    parse_violations,
    to_bytes,
)


def start_private(
    workspace: StrPath | None, policy: Policy | StrPath | None, flags: Sequence[str], binary: StrPath | None
) -> Client:
    """Start a server that belongs to this process, and return its client."""
    if isinstance(flags, str):
        raise TypeError("flags must be a list of strings")
    if isinstance(policy, (str, os.PathLike)):
        return Client.of(PrivateServer(workspace, b"", [f"--policy={os.path.abspath(policy)}", *flags], binary))
    if policy is not None and not isinstance(policy, Mapping):
        raise TypeError("policy must be a dictionary of a policy's keys, or a policy file's path")
    return Client.of(PrivateServer(workspace, encode(policy) if policy else b"", flags, binary))


def create(client: Client, request: Mapping[str, Json]) -> _wire.Sandbox:
    description = client.call(_wire.Sandbox, "POST", "/api/sandboxes", body=encode(request))
    for notice in description.get("notices", ()):
        log.warning("%s", notice)
    return description


def find(client: Client, sandbox_id: str) -> _wire.Sandbox:
    if not sandbox_id:
        raise ValueError("the sandbox's id is empty")
    return client.call(_wire.Sandbox, "GET", Routes(client, sandbox_id).path)


class Sandbox(Files):
    """A running sandbox. Its files and background processes last from one call to the next.

    Get one from from_local, connect or attach, or from a Server. Leaving a `with` block closes a
    sandbox that this object created, and leaves one running that it only attached to.
    """

    def __init__(self, client: Client, description: _wire.Sandbox, *, created: bool, owns_client: bool) -> None:
        self._routes = Routes(client, description["id"])
        self._created, self._owns_client = created, owns_client
        self._ending = threading.Lock()
        self._summary: Summary | None = None
        expires = description.get("expires")
        self.id = description["id"]
        self.address = client.address
        """Where its server listens, as attach and `isolate run --socket` take it."""
        self.root = description["root"] or None
        """The workspace, if it has one."""
        self.workdir = description["workdir"]
        self.metadata: Mapping[str, str] = description.get("metadata") or {}
        self.created = parse_time(description["created"])
        self.expires = parse_time(expires) if expires else None
        """When its lifetime ends, if it has one."""
        self.ports: Mapping[int, int] = {p["inside"]: p["host"] for p in description.get("published") or ()}
        """For each published port inside, the port on the host's loopback that leads to it."""
        self.notices = tuple(description.get("notices", ()))
        """What isolate had to say as the sandbox started. It is logged too."""

    @classmethod
    def from_local(
        cls,
        workspace: StrPath | None = None,
        *,
        policy: Policy | StrPath | None = None,
        secrets: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        lifetime: float | None = None,
        flags: Sequence[str] = (),
        binary: StrPath | None = None,
    ) -> Sandbox:
        """Start a sandbox on a private server, which ends with it, or with this process.

        Without a workspace it gets an empty folder in memory, which is gone when it closes. Server.start
        describes policy, flags and binary, and Server.create the rest.
        """
        with ExitStack() as undo:
            client = start_private(workspace, policy, flags, binary)
            undo.callback(client.close)
            folder = "private" if workspace is None else None
            request = {"workspace": folder, "secrets": secrets, "metadata": metadata, "lifetime": lifetime}
            sandbox = cls(client, create(client, request), created=True, owns_client=True)
            undo.pop_all()
        return sandbox

    @classmethod
    def connect(
        cls,
        address: StrPath | None = None,
        *,
        token: str | None = None,
        policy: Policy | None = None,
        private_workspace: bool = False,
        secrets: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        lifetime: float | None = None,
    ) -> Sandbox:
        """Create a sandbox on a server that is running. See Server.connect and Server.create."""
        client = Client(address, token)
        folder = "private" if private_workspace else None
        request: dict[str, Json] = {"workspace": folder, "secrets": secrets, "metadata": metadata, "lifetime": lifetime}
        return cls(client, create(client, {**request, "policy": policy}), created=True, owns_client=True)

    @classmethod
    def attach(cls, sandbox_id: str, address: StrPath | None = None, *, token: str | None = None) -> Sandbox:
        """Return a sandbox that exists, or raise NotFoundError. See Server.connect."""
        client = Client(address, token)
        return cls(client, find(client, sandbox_id), created=False, owns_client=True)

    def run(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: float | None = 60,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
        check: bool = False,
    ) -> Result:
        """Run a shell script, or a list of a program and its arguments, and wait for its end.

        A command that fails or passes a limit gives a Result, or with check raises CommandError.
        One that the policy keeps from starting raises DeniedError.

        timeout is in seconds, None is no limit, and the policy's own limit holds in any case.

        The callbacks get text as it arrives, in this thread. An exception in one, like Ctrl-C,
        ends the command. With a callback or with no timeout, the result keeps the last MiB of
        each stream. Otherwise it keeps the head and the tail, as the policy's limits.capture says.
        """
        if timeout is not None and timeout <= 0:
            raise ValueError("timeout must be more than 0, or None for no limit")
        request = command_fields(command, env, workdir)
        request.update(timeout=timeout, encoding="base64", stdin=b64encode(to_bytes(stdin)).decode() if stdin else None)
        if on_stdout is None and on_stderr is None and timeout is not None:
            result = run_captured(self._routes, request)
        else:
            result = run_streamed(self._routes, request, on_stdout, on_stderr)
        if check and not result.ok:
            raise failure(result)
        return result

    def start(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: float | None = None,
        pty: bool = False,
        rows: int | None = None,
        columns: int | None = None,
    ) -> Process:
        """Start a command as run does, and return at once. With pty it gets a terminal of that size."""
        request = command_fields(command, env, workdir)
        request.update(timeout=timeout, pty=pty, rows=rows, columns=columns)
        return Process(self._routes, self._routes.call(_wire.Process, "POST", "/processes", body=encode(request)))

    def processes(self) -> list[Process]:
        """Return the processes that any client has started here, running or ended."""
        found = self._routes.call(_wire.ProcessList, "GET", "/processes")["processes"]
        return [Process(self._routes, description) for description in found]

    def process(self, process_id: str) -> Process:
        """Return a process by its id, or raise NotFoundError."""
        route = "/processes/" + quote(process_id, safe="")
        return Process(self._routes, self._routes.call(_wire.Process, "GET", route))

    def allow_command(self, command: str) -> None:
        """Let exactly this command past the scanner in this sandbox, once a person has approved it."""
        body = encode({"command": command, "sandbox_id": self.id})
        self._routes.client.call(object, "POST", "/api/shell/allowlist", body=body)

    def changes(self) -> list[str]:
        """Return a line for each changed path. The policy's sandbox.writes must be "keep" or "apply"."""
        return self._routes.call(_wire.Changes, "GET", "/changes")["changes"]

    def diff(self) -> str:
        """Return the changes as a patch for `git apply`. Bytes that are not UTF-8 are surrogate escapes."""
        return self._routes.send("GET", "/diff").decode(errors="surrogateescape")

    def commit(self, *, force: bool = False) -> Summary:
        """Close the sandbox, and merge its changes into the workspace.

        If the host has changed the same files, this raises ConflictError, unless force is set.
        """
        return self._end("POST", "/commit", encode({"force": force}))

    def discard(self) -> Summary:
        """Close the sandbox, and drop its changes."""
        return self._end("POST", "/discard", None)

    def close(self) -> Summary | None:
        """Close the sandbox, which kills its processes. Its writes go as sandbox.writes says.

        It may be called again. It returns None if the sandbox was closed in some other way.
        """
        try:
            return self._end("DELETE", "", None)
        except ClosedError:
            return self._summary
        finally:
            self._release()

    def _end(self, method: str, route: str, body: bytes | None) -> Summary:
        with self._ending:
            try:
                closed = self._routes.call(_wire.Closed, method, route, body=body)
            except ConflictError:
                self._release()
                raise
            violations, connections = parse_violations(closed["violations"]), parse_connections(closed["connections"])
            self._summary = Summary(closed["delta"], violations, connections)
            self._release()
            return self._summary

    def _release(self) -> None:
        if self._owns_client:
            self._routes.client.close()

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        if not self._created:
            self._release()
            return
        try:
            self.close()
        except IsolateError as error:
            if error_type is None:
                raise
            log.warning("closing the sandbox %s: %s", self.id, error)  # the block's own error says more

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"
