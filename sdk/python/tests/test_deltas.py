from __future__ import annotations

import os

from fixture import Case
from isolate_sandbox import ConflictError, IsolateError, Sandbox


class DeltaTest(Case):
    def changed(self) -> Sandbox:
        """Return a sandbox that has changed "file" from old to new."""
        self.file = self.workspace / "file"
        self.file.write_text("old\n")
        sandbox = self.sandbox({"sandbox": {"writes": "keep"}})
        sandbox.write_file("file", "new\n")
        self.assertEqual(self.file.read_text(), "old\n")
        return sandbox

    def test_review_and_commit(self) -> None:
        sandbox = self.changed()
        self.assertRegex("\n".join(sandbox.changes()), "^M +file$")
        self.assertIn("-old\n+new\n", sandbox.diff())
        self.assertIsNone(sandbox.commit().delta)
        self.assertEqual(self.file.read_text(), "new\n")
        self.assertFalse(os.path.exists(sandbox.address))

    def test_discard(self) -> None:
        self.assertIsNone(self.changed().discard().delta)
        self.assertEqual(self.file.read_text(), "old\n")

    def test_close_keeps_the_delta(self) -> None:
        with self.assertLogs("isolate_sandbox"):
            summary = self.changed().close()
        self.assertTrue(summary and summary.delta)

    def test_conflict(self) -> None:
        sandbox = self.changed()
        self.file.write_text("the host's\n")
        with self.assertRaisesRegex(ConflictError, "file") as caught:
            sandbox.commit()
        self.assertTrue(caught.exception.delta)
        self.assertEqual(self.file.read_text(), "the host's\n")
        self.assertFalse(os.path.exists(sandbox.address))

    def test_force(self) -> None:
        sandbox = self.changed()
        self.file.write_text("the host's\n")
        sandbox.commit(force=True)
        self.assertEqual(self.file.read_text(), "new\n")

    def test_without_a_delta_the_sandbox_stays_open(self) -> None:
        sandbox = self.sandbox()
        self.assertRaisesRegex(IsolateError, "to review writes", sandbox.commit)
        self.assertTrue(sandbox.run("true").ok)
