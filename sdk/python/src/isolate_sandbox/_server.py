"""A server, for programs that hold several sandboxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from . import _wire
from ._http import Client
from ._private import StrPath
from ._sandbox import Sandbox, create, find, start_private
from ._values import Health, Json, Policy


class Server:
    """An `isolate serve`. Its policy is a ceiling, which each sandbox can only narrow.

    Get one from start or connect. Leaving a `with` block closes it.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.address = client.address
        """The socket's path, or the URL."""

    @classmethod
    def start(
        cls,
        workspace: StrPath | None = None,
        *,
        policy: Policy | StrPath | None = None,
        flags: Sequence[str] = (),
        binary: StrPath | None = None,
    ) -> Server:
        """Start a private server, or raise StartError. It ends with this process, even if that is killed.

        policy is a policy's keys or a policy file's path, and counts as --policy does. flags are
        more flags of `isolate serve`. Relative paths among those keys and flags start at the
        workspace. binary is the isolate program: by default $ISOLATE_BIN, else the one on PATH.

        What the server says goes to the logger "isolate_sandbox", as warnings.
        """
        return cls(start_private(workspace, policy, flags, binary))

    @classmethod
    def connect(cls, address: StrPath | None = None, *, token: str | None = None) -> Server:
        """Return a server that is running. Nothing is sent until the first call.

        address is a socket's path, or a loopback URL such as "http://127.0.0.1:7077". The defaults
        are those of the command line: $ISOLATE_SOCKET, else the default socket, and $ISOLATE_TOKEN.
        """
        return cls(Client(address, token))

    def create(
        self,
        *,
        policy: Policy | None = None,
        private_workspace: bool = False,
        secrets: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        lifetime: float | None = None,
    ) -> Sandbox:
        """Start a sandbox. A policy that is wider than the server's raises DeniedError.

        private_workspace gives it an empty folder in the place of the server's workspace. secrets
        are variables whose values are masked in all output. metadata is yours, to find it by.
        After lifetime seconds the server closes it.
        """
        folder = "private" if private_workspace else None
        request: dict[str, Json] = {"workspace": folder, "secrets": secrets, "metadata": metadata, "lifetime": lifetime}
        description = create(self._client, {**request, "policy": policy})
        return Sandbox(self._client, description, created=True, owns_client=False)

    def attach(self, sandbox_id: str) -> Sandbox:
        """Return a sandbox that exists, or raise NotFoundError."""
        return Sandbox(self._client, find(self._client, sandbox_id), created=False, owns_client=False)

    def sandboxes(self, metadata: Mapping[str, str] | None = None) -> list[Sandbox]:
        """Return the sandboxes that have all of this metadata, as attach would."""
        wanted = dict(metadata or {}).items()
        query = {"metadata": next((f"{key}={value}" for key, value in wanted), None)}
        listed = self._client.call(_wire.SandboxList, "GET", "/api/sandboxes", query)["sandboxes"]
        found = [Sandbox(self._client, description, created=False, owns_client=False) for description in listed]
        return [sandbox for sandbox in found if wanted <= sandbox.metadata.items()]

    def health(self) -> Health:
        """Return the server's state. It raises BusyError if the server is stopping."""
        health = self._client.call(_wire.Health, "GET", "/api/health")
        return Health(health["version"], health["sandboxes"])

    def close(self) -> None:
        """End a private server and its sandboxes. Any other server keeps its sandboxes."""
        self._client.close()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server {self.address}>"
