from __future__ import annotations

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

from fixture import HOLD_LOCK, Case
from isolate_sandbox import ClosedError, CommandError, DeniedError, IsolateError


class RunTest(Case):
    def test_result(self) -> None:
        result = self.sandbox().run("echo out; echo err >&2; exit 3")
        self.assertEqual((result.stdout, result.stderr, result.exit_code), ("out\n", "err\n", 3))
        self.assertEqual((result.status, result.ok, result.truncated, result.violations), ("exited", False, False, ()))

    def test_arguments_input_variables_and_folder(self) -> None:
        sandbox = self.sandbox()
        self.assertEqual(sandbox.run(["echo", "$HOME", "a  b"]).stdout, "$HOME a  b\n")
        self.assertEqual(sandbox.run(["cat"], stdin=bytes(range(256))).stdout_bytes, bytes(range(256)))
        self.assertEqual(sandbox.run("echo $A; pwd", env={"A": "é"}, workdir="/tmp").stdout, "é\n/tmp\n")
        self.assertRaises(UnicodeEncodeError, sandbox.run, ["touch", os.fsdecode(b"\xff")])

    def test_timeout(self) -> None:
        sandbox = self.sandbox()
        result = sandbox.run("sleep 300", timeout=0.05)
        self.assertEqual((result.status, result.exit_code), ("timeout", 124))
        self.assertEqual(sandbox.run("sleep 300", timeout=0.05, on_stdout=print).status, "timeout")
        self.assertEqual(sandbox.run("echo a", timeout=None).stdout, "a\n")
        self.assertRaises(ValueError, sandbox.run, "true", timeout=0)

    def test_check(self) -> None:
        with self.assertRaisesRegex(CommandError, "exit code 2 .*\nbroken") as caught:
            self.sandbox().run("echo broken >&2; exit 2", check=True)
        self.assertEqual(caught.exception.result.exit_code, 2)

    def test_bad_request_has_the_servers_message(self) -> None:
        with self.assertRaisesRegex(IsolateError, "is no folder in the sandbox") as caught:
            self.sandbox().run("true", workdir="/missing")
        self.assertEqual(caught.exception.status, 400)

    def test_callbacks_get_whole_characters_while_the_command_runs(self) -> None:
        out: list[str] = []
        err: list[str] = []

        def on_stdout(text: str) -> None:
            out.append(text)
            (self.workspace / "seen").touch()

        script = r"printf 'a\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'; echo e >&2"
        result = self.sandbox().run(script, on_stdout=on_stdout, on_stderr=err.append)
        self.assertEqual((out, err, result.stdout), (["a", "é"], ["e\n"], "aé"))

    def test_a_flood_reaches_the_callback_and_is_not_kept(self) -> None:
        sizes: list[int] = []
        result = self.sandbox().run("head -c 3000000 /dev/zero; printf end", on_stdout=lambda s: sizes.append(len(s)))
        self.assertEqual((sum(sizes), len(result.stdout), result.stdout[-3:]), (3000003, 1 << 20, "end"))
        self.assertTrue(result.truncated)

    def test_an_error_in_a_callback_ends_the_command(self) -> None:
        def fail(text: str) -> None:
            self.assertFalse(self.lock_is_free())
            raise BrokenPipeError("the caller's own")

        sandbox = self.sandbox()
        self.assertRaises(BrokenPipeError, sandbox.run, HOLD_LOCK, on_stdout=fail, timeout=None)
        self.eventually(self.lock_is_free)
        self.assertTrue(sandbox.run("true").ok)

    def test_a_blocked_command_is_a_typed_error_until_it_is_allowed(self) -> None:
        sandbox = self.sandbox()
        (self.workspace / "build").mkdir()
        for on_stdout in None, print:
            with self.assertRaises(DeniedError) as caught:
                sandbox.run("rm -rf build", on_stdout=on_stdout)
            error = pickle.loads(pickle.dumps(caught.exception))  # as a process pool passes it
            self.assertEqual((error.command, error.violations[0].category), ("rm -rf build", "filesystem_deletion"))
            self.assertIn("--allow-", error.hint)
            self.assertIn(error.hint, str(error))
        self.assertTrue((self.workspace / "build").exists())
        sandbox.allow_command("rm -rf build")
        sandbox.run("rm -rf build", check=True)
        self.assertFalse((self.workspace / "build").exists())

    def test_what_a_command_was_denied_is_in_its_result(self) -> None:
        sandbox = self.sandbox({"network": {"allow": ["allowed.test"]}})
        violation = sandbox.run(["curl", "-s", "http://other.test/"]).violations[0]
        self.assertEqual(violation.kind, "network")
        self.assertIn("--allow-host other.test", violation.hint)

    def test_threads_get_their_own_answers(self) -> None:
        sandbox = self.sandbox()
        with ThreadPoolExecutor(120) as pool:
            outputs = list(pool.map(lambda n: sandbox.run(["echo", str(n)]).stdout, range(240)))
        self.assertEqual(outputs, [f"{n}\n" for n in range(240)])

    def test_a_forked_child_has_connections_of_its_own(self) -> None:
        source = """
import os
sandbox = Sandbox.from_local(".")
sandbox.run("true")
child = os.fork()
name = "parent" if child else "child"
assert all(sandbox.run(["echo", name]).stdout == name + "\\n" for _ in range(20))
if child:
    print(os.waitpid(child, 0)[1], sandbox.run("echo still here").stdout, end="")
"""
        self.assertEqual(self.program(source).communicate()[0], "0 still here\n")

    def test_closing_ends_the_calls_of_other_threads(self) -> None:
        for timeout in 300, None:
            sandbox = self.sandbox()
            with ThreadPoolExecutor() as pool:
                call = pool.submit(sandbox.run, HOLD_LOCK, timeout=timeout)
                self.eventually((self.workspace / "held").exists)
                sandbox.close()
                self.assertIsInstance(call.exception(), ClosedError)
            os.remove(self.workspace / "held")
            self.assertTrue(self.lock_is_free())
            self.assertRaises(ClosedError, sandbox.run, "true")
