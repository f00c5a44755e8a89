"""How a private server starts, fails to start, and ends."""

from __future__ import annotations

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

from fixture import HOLD_LOCK, ISOLATE, Case
from isolate_sandbox import DeniedError, IsolateError, Sandbox, StartError, UnreachableError


class StartTest(Case):
    def test_the_policy_can_grant_and_restrict(self) -> None:
        data = self.home / "data"
        data.mkdir()
        (data / "file").write_text("granted")
        self.assertRaisesRegex(DeniedError, "outside the sandbox", self.sandbox().run, ["cat", f"{data}/file"])
        sandbox = self.sandbox({"extends": "read-only", "sandbox": {"read_only": [str(data)]}})
        self.assertEqual(sandbox.run(["cat", f"{data}/file"]).stdout, "granted")
        self.assertRegex(sandbox.run("touch new").stderr, "Read-only|Permission denied")

    def test_policy_file_flags_and_relative_paths(self) -> None:
        (self.home / "policy.toml").write_text('env.set.A = "file"')
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.home)
        workspace = os.path.relpath(self.workspace)
        sandbox = self.enter(Sandbox.from_local(workspace, policy="policy.toml", flags=["--env", "B=flag"]))
        self.assertEqual(sandbox.run("echo $A $B; pwd").stdout, f"file flag\n{self.workspace}\n")

    def test_secrets_are_passed_and_masked(self) -> None:
        sandbox = self.enter(Sandbox.from_local(self.workspace, secrets={"KEY": "made-up-secret"}))
        self.assertEqual(sandbox.run('printf %s "$KEY" | wc -c').stdout, "14\n")
        self.assertNotIn("made-up-secret", sandbox.run("echo $KEY").stdout)

    def test_without_a_workspace_it_has_an_empty_folder(self) -> None:
        with Sandbox.from_local() as sandbox:
            self.assertEqual(sandbox.run("touch made; ls -A").stdout, "made\n")
            self.assertRaisesRegex(IsolateError, "no workspace on the host", sandbox.changes)
        self.assertFalse(os.path.exists("made"))
        self.assertEqual(list(self.home.rglob("made")), [])

    def test_a_socket_path_may_be_longer_than_an_address(self) -> None:
        os.environ["XDG_STATE_HOME"] = str(self.home / ("long" * 30))
        self.assertTrue(self.sandbox().run("true").ok)

    def test_warnings_are_logged(self) -> None:
        (self.workspace / "Secret.txt").touch()
        with self.assertLogs("isolate_sandbox") as logs:
            Sandbox.from_local(self.workspace, flags=["--hide", "secret.txt"]).close()
        self.assertIn("Secret.txt", "\n".join(logs.output))

    def test_failures_carry_isolates_message(self) -> None:
        with self.assertRaisesRegex(StartError, "cannot find the program '/missing/isolate'"):
            Sandbox.from_local(self.workspace, binary="/missing/isolate")
        with self.assertRaisesRegex(StartError, "ended with 1"):
            Sandbox.from_local(self.workspace, binary="false")
        with self.assertRaisesRegex(StartError, "missing is not a folder"):
            Sandbox.from_local(self.workspace / "missing")
        self.assertRaisesRegex(StartError, "empty string", Sandbox.from_local, "")
        with self.assertRaisesRegex(StartError, r'unknown key "limits.memroy" \(did you mean'):
            self.sandbox({"limits": {"memroy": "1g"}})
        with self.assertRaisesRegex(StartError, "1 MiB"):
            self.sandbox({"label": "x" * (3 << 20)})
        with self.assertRaisesRegex(StartError, "/missing/data"):
            self.sandbox({"sandbox": {"read_only": ["/missing/data"]}})
        self.assertEqual(list(self.home.rglob("*.sock")), [])

    def test_a_host_without_namespaces_is_named(self) -> None:
        source = """
import sys
from isolate_sandbox import *
try:
    Sandbox.from_local(".", binary=sys.argv[1])
except StartError as error:
    print(error)
"""
        # A sandbox grants no namespaces.
        shown = [f"--ro={path}" for path in (ISOLATE, sys.prefix, sys.base_prefix)]
        argv = [ISOLATE, "run", "--dangerous=off", *shown, "--", sys.executable, "-c", source, ISOLATE]
        printed = subprocess.run(argv, cwd=self.workspace, stdout=subprocess.PIPE, text=True, check=True).stdout
        self.assertIn("namespace", printed)


class EndTest(Case):
    def test_close_ends_the_server_and_may_be_repeated(self) -> None:
        sandbox = self.sandbox()
        self.assertTrue(os.path.exists(sandbox.address))
        summary = sandbox.close()
        self.assertFalse(os.path.exists(sandbox.address))
        self.assertIs(sandbox.close(), summary)

    def test_a_forgotten_sandbox_ends_its_server(self) -> None:
        address = Sandbox.from_local(self.workspace).address
        gc.collect()
        self.assertFalse(os.path.exists(address))

    def test_a_killed_client_leaves_nothing_though_its_children_live(self) -> None:
        # The children end when the test closes their stdin.
        client = self.program(f"""
import os, subprocess, sys
sandbox = Sandbox.from_local(".")
subprocess.Popen(["cat"], close_fds=False)
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(sandbox.address)
sandbox.run({HOLD_LOCK!r}, timeout=300)
""")
        assert client.stdout is not None
        address = Path(client.stdout.readline().strip())
        self.eventually((self.workspace / "held").exists)
        self.assertEqual((address.exists(), self.lock_is_free()), (True, False))
        client.kill()
        self.eventually(lambda: not address.exists() and self.lock_is_free())

    def test_a_killed_server_is_reported(self) -> None:
        wrapper = self.home / "wrapper"
        wrapper.write_text(f'#!/bin/sh\necho $$ >"$HOME/pid"\nexec "{ISOLATE}" "$@"\n')
        wrapper.chmod(0o755)
        sandbox = Sandbox.from_local(self.workspace, binary=wrapper)
        pid = int((self.home / "pid").read_text())
        with self.assertRaisesRegex(UnreachableError, "cannot reach the server"):
            sandbox.run(HOLD_LOCK, on_stdout=lambda text: os.kill(pid, signal.SIGKILL))
        self.assertRaises(UnreachableError, sandbox.close)
        self.eventually(self.lock_is_free)
