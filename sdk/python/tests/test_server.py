"""Several sandboxes on one server, and servers that others started."""

from __future__ import annotations

import os
import subprocess
from http.client import HTTPConnection
from typing import cast

from fixture import ISOLATE, PATIENCE, Case
from isolate_sandbox import (
    BusyError,
    ClosedError,
    DeniedError,
    IsolateError,
    NotFoundError,
    Policy,
    Sandbox,
    Server,
    UnreachableError,
)

TOKEN = "made-up-token-0123456789"


class ServerTest(Case):
    def serve(self, *flags: str) -> str:
        """Start an ordinary server, and return its address."""
        server = self.enter(subprocess.Popen([ISOLATE, "serve", *flags], cwd=self.workspace, stderr=subprocess.PIPE))
        self.addCleanup(server.terminate)
        assert server.stderr is not None
        return server.stderr.readline().decode().split()[-1]

    def test_the_default_socket(self) -> None:
        self.assertRaisesRegex(UnreachableError, "server.sock", Sandbox.connect)
        self.serve()
        with Sandbox.connect() as sandbox:
            self.assertEqual(sandbox.run("echo a").stdout, "a\n")
        self.assertEqual(self.enter(Server.connect()).sandboxes(), [])

    def test_a_restriction_that_json_cannot_carry_is_refused(self) -> None:
        server = self.enter(Server.start(self.workspace))
        for value in float("nan"), float("inf"), {1}, lambda: 1:
            policy = cast(Policy, {"limits": {"cpus": value}})
            self.assertRaisesRegex((TypeError, ValueError), "JSON", Server.start, self.workspace, policy=policy)
            self.assertRaisesRegex((TypeError, ValueError), "JSON", server.create, policy=policy)
        self.assertRaisesRegex(ValueError, "JSON", server.create, lifetime=float("nan"))
        self.assertEqual(server.sandboxes(), [])

    def test_a_token_over_tcp(self) -> None:
        os.environ["ISOLATE_TOKEN"] = TOKEN
        address = self.serve("--listen=127.0.0.1:0")
        self.assertTrue(self.enter(Sandbox.connect(address)).run("true").ok)
        del os.environ["ISOLATE_TOKEN"]
        self.assertTrue(self.enter(Sandbox.connect(address.removeprefix("http://"), token=TOKEN)).run("true").ok)
        self.assertRaisesRegex(IsolateError, "token is missing or wrong", Sandbox.connect, address, token=TOKEN[1:])
        self.assertRaisesRegex(ValueError, "not a loopback", Server.connect, "http://example.test:80", token=TOKEN)

    def test_a_server_that_was_restarted_is_reached_again(self) -> None:
        server = self.enter(Server.connect(self.home / "socket"))
        for _ in range(2):
            argv = [ISOLATE, "serve", "--socket", server.address]
            with subprocess.Popen(argv, cwd=self.workspace, stderr=subprocess.PIPE) as process:
                self.addCleanup(process.kill)
                assert process.stderr is not None
                process.stderr.readline()
                try:
                    self.assertEqual(server.sandboxes(), [])
                finally:
                    process.terminate()

    def test_attaching_shares_the_sandbox_and_leaves_it_running(self) -> None:
        first = self.sandbox()
        first.write_file("/tmp/note", "shared")
        with Sandbox.attach(first.id, first.address) as second:
            self.assertEqual(second.run("cat /tmp/note").stdout, "shared")
        self.assertTrue(first.run("true").ok)
        self.assertRaises(NotFoundError, Sandbox.attach, "missing", first.address)
        Sandbox.attach(first.id, first.address).close()
        self.assertRaises(ClosedError, first.run, "true")
        self.assertRaises(ClosedError, first.exists, "file")
        self.assertIsNone(first.close())

    def test_a_sandbox_can_only_narrow_the_policy(self) -> None:
        server = self.enter(Server.start(self.workspace, flags=["--max-sandboxes=1"]))
        with self.assertRaisesRegex(DeniedError, "example.com"):
            server.create(policy={"network": {"allow": ["example.com"]}})
        server.create(policy={"sandbox": {"writes": "discard"}}).run("touch made", check=True)
        self.assertFalse((self.workspace / "made").exists())
        self.assertRaises(BusyError, server.create)

    def test_metadata_workspaces_and_health(self) -> None:
        server = self.enter(Server.start())
        ann = server.create(private_workspace=True, metadata={"team": "a=b", "user": "ann"})
        bob = server.create(private_workspace=True, metadata={"team": "a=b", "user": "bob"})
        ann.write_file("mine", "")
        self.assertEqual((ann.exists("mine"), bob.exists("mine")), (True, False))
        self.assertEqual([s.id for s in server.sandboxes({"team": "a=b", "user": "bob"})], [bob.id])
        self.assertEqual(server.attach(ann.id).metadata["user"], "ann")
        ann.close()
        self.assertEqual(server.health().sandboxes, 1)

    def test_lifetime(self) -> None:
        server = self.enter(Server.start(self.workspace))
        lasting = server.create(lifetime=3600)
        assert lasting.expires is not None
        self.assertAlmostEqual((lasting.expires - lasting.created).total_seconds(), 3600, delta=PATIENCE)
        with self.assertLogs("isolate_sandbox") as logs:
            self.assertRaises(ClosedError, server.create(lifetime=0.1).run, "sleep 300", timeout=300)
            self.eventually(lambda: logs.output)

    def test_each_sandbox_has_a_port_of_its_own(self) -> None:
        server = self.enter(Server.start(policy={"network": {"publish": [18431]}}))
        for name in "first", "second":
            sandbox = server.create(private_workspace=True)
            sandbox.write_file("name", name)
            sandbox.start("python3 -u -m http.server -b 127.0.0.1 18431").stdout.readline(PATIENCE)
            connection = HTTPConnection("127.0.0.1", sandbox.ports[18431])
            self.addCleanup(connection.close)
            connection.request("GET", "/name")
            self.assertEqual(connection.getresponse().read().decode(), name)
