"""The examples of the manual and the README, which must be in the folder $MANUAL."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fixture import Case

MANUAL = Path(os.environ["MANUAL"])


class ManualTest(Case):
    def printed_by(self, page: str) -> str:
        """Run a page's examples as one program, and return what it prints."""
        (self.workspace / "project").mkdir()
        (self.workspace / "project/Makefile").write_text("test:\n\t@echo tested\nformat:\n\t@echo tidy >formatted\n")
        source = "".join(re.findall(r"^```python\n(.*?)^```", (MANUAL / page).read_text(), re.S | re.M))
        program = self.program(source)
        printed = program.communicate()[0]
        self.assertEqual(program.returncode, 0)
        return printed

    def test_manual(self) -> None:
        self.assertRegex(self.printed_by("clients.md"), r"(?s)^tested\n0 \(\)\n.*--allow-.*\n2\n.*signaled\n.*\+tidy")
        self.assertEqual((self.workspace / "project/formatted").read_text(), "tidy\n")

    def test_readme(self) -> None:
        self.assertEqual(self.printed_by("python.md"), "hello world\n 0 ()\na line\n\n")
