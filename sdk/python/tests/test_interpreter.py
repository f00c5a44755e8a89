"""The example in examples/interpreter, which must be on the module path."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from unittest import mock

import interpreter
from fixture import Case


class InterpreterTest(Case):
    def setUp(self) -> None:
        super().setUp()
        self.python = interpreter.Interpreter(self.sandbox())
        self.assertEqual(self.python.run("x = 6"), "")

    def test_it_keeps_its_variables_through_errors(self) -> None:
        self.assertEqual(self.python.run("import os\nos.system('echo child >&2')\nx * 7"), "child\n42\n")
        for cell, error in ("1 / 0", "ZeroDivisionError"), ("(", "SyntaxError"), ("input()", "EOFError"):
            self.assertIn(error, self.python.run(cell))
        self.assertEqual(self.python.run("print(x, end='')"), "6")

    def test_a_cell_imports_from_the_workspace_and_pickles_its_classes(self) -> None:
        (self.workspace / "prices.py").write_text("tea = 3")
        self.assertEqual(self.python.run("import prices; prices.tea"), "3\n")
        cell = "import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A"
        self.assertEqual(self.python.run(cell), "True\n")

    def test_a_slow_cell_is_interrupted(self) -> None:
        send = self.python.kernel.signal

        def send_once_begun(name: str) -> None:
            self.eventually((self.workspace / "begun").exists)
            send(name)

        self.enter(mock.patch.object(self.python.kernel, "signal", send_once_begun))
        cell = "import time; open('begun', 'w')\nfor _ in range(30000): time.sleep(0.01)"
        self.assertIn("KeyboardInterrupt", self.python.run(cell, timeout=0.01))
        self.assertEqual(self.python.run("x"), "6\n")

    def test_it_restarts_after_a_crash(self) -> None:
        self.assertIn("restarted", self.python.run("import os; os._exit(1)"))
        self.assertIn("NameError", self.python.run("x"))
        self.python.kernel.kill()
        self.python.kernel.wait()
        self.assertIn("restarted", self.python.run("1"))

    def test_it_is_short_and_runs_as_a_program(self) -> None:
        self.assertLess(len(Path(interpreter.__file__).read_text().splitlines()), 60)
        self.assertIn("12.566", subprocess.check_output([sys.executable, interpreter.__file__], text=True))
