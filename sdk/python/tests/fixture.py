"""What the tests share. They run against the installed package, and the binary in $ISOLATE_BIN."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar
from unittest import mock

from isolate_sandbox import Policy, Sandbox

T = TypeVar("T")

ISOLATE = os.environ["ISOLATE_BIN"]
# Long enough for any loaded machine. Only a test that fails waits for it.
PATIENCE = 120


class Case(unittest.TestCase):
    """Gives each test a home and a workspace of its own."""

    def setUp(self) -> None:
        self.home = Path(self.enter(tempfile.TemporaryDirectory())).resolve()
        self.workspace = Path(self.enter(tempfile.TemporaryDirectory())).resolve()
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "ISOLATE_BIN": ISOLATE}
        self.enter(mock.patch.dict(os.environ, environment, clear=True))

    def enter(self, manager: AbstractContextManager[T]) -> T:
        """Enter a `with` block that lasts for the test."""
        value = manager.__enter__()
        self.addCleanup(manager.__exit__, None, None, None)
        return value

    def sandbox(self, policy: Policy | None = None) -> Sandbox:
        return self.enter(Sandbox.from_local(self.workspace, policy=policy))

    def program(self, source: str) -> subprocess.Popen[str]:
        """Start a Python program in the workspace, with pipes to its stdin and stdout."""
        pipe = subprocess.PIPE
        argv = [sys.executable, "-u", "-c", "from isolate_sandbox import *\n" + source]
        return self.enter(subprocess.Popen(argv, cwd=self.workspace, stdin=pipe, stdout=pipe, text=True))

    def eventually(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, "the condition never held")
            time.sleep(0.01)

    def lock_is_free(self) -> bool:
        """Report whether no process holds the workspace's file "lock"."""
        return subprocess.run(["flock", "-n", self.workspace / "lock", "true"]).returncode == 0


# Holds the file "lock" until it is killed, or 300 s pass.
HOLD_LOCK = "flock lock sh -c 'echo held; touch held; sleep 300'"
