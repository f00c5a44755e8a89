from __future__ import annotations

import signal
from concurrent.futures import ThreadPoolExecutor

from fixture import HOLD_LOCK, PATIENCE, Case
from isolate_sandbox import DeniedError, NotFoundError, Sandbox, WaitTimeoutError


class ProcessTest(Case):
    def test_input_and_output(self) -> None:
        process = self.sandbox().start("cat; echo $A >&2; exit 4", env={"A": "done"})
        process.write("one\ntwo\nthr")
        self.assertEqual(process.stdout.readline(PATIENCE), "one\n")
        self.assertTrue(process.is_running())
        process.write(b"ee")
        process.close_stdin()
        self.assertEqual(list(process.stdout), ["two\n", "three"])
        self.assertEqual((process.stderr.read_bytes(), process.stderr.read()), (b"done\n", ""))
        result = process.wait()
        self.assertEqual((result.exit_code, result.stdout, result.stderr), (4, "one\ntwo\nthree", "done\n"))
        self.assertFalse(process.is_running())

    def test_a_wait_that_runs_out_loses_nothing(self) -> None:
        process = self.sandbox().start(["cat"])
        self.assertRaises(WaitTimeoutError, process.wait, 0.01)
        self.assertRaises(WaitTimeoutError, process.stdout.read_bytes, 0)
        process.write(b"a\xc3")
        self.assertEqual(process.stdout.read(PATIENCE), "a")
        process.write(b"\xa9 EN")
        self.assertRaises(WaitTimeoutError, process.stdout.read_until, "END", 0.05)
        process.write("D rest")
        self.assertEqual(process.stdout.read_until("END", PATIENCE), "é END")

    def test_a_timeout_holds_behind_another_reader(self) -> None:
        process = self.sandbox().start(["cat"])

        def is_behind() -> bool:
            with self.assertRaises(WaitTimeoutError) as caught:
                process.stdout.read(0)
            return "another reader" in str(caught.exception)

        with ThreadPoolExecutor() as pool, process:
            first = pool.submit(process.stdout.readline, PATIENCE)
            self.eventually(is_behind)
            process.write("line\n")
            self.assertEqual(first.result(), "line\n")

    def test_signals_and_timeout(self) -> None:
        sandbox = self.sandbox()
        spellings: list[str | int] = ["TERM", "SIGTERM", signal.SIGTERM]
        for given in spellings:
            process = sandbox.start(["sleep", "300"])
            process.signal(given)
            self.assertEqual(process.wait().signal, signal.SIGTERM)
        process = sandbox.start(["sleep", "300"])
        process.kill()
        self.assertEqual(process.wait().exit_code, 137)
        self.assertEqual(sandbox.start(["sleep", "300"], timeout=0.05).wait().status, "timeout")

    def test_cancel_lets_a_trap_run(self) -> None:
        process = self.sandbox().start("trap 'echo tidied; exit' TERM; echo ready; read line")
        process.stdout.readline(PATIENCE)
        process.cancel(grace=PATIENCE)
        result = process.wait()
        self.assertEqual((result.stdout, result.cancelled), ("ready\ntidied\n", True))

    def test_terminal(self) -> None:
        process = self.sandbox().start("stty size; read line; stty size", pty=True, rows=10, columns=20)
        self.assertEqual(process.stdout.readline(PATIENCE), "10 20\r\n")
        process.resize(30, 40)
        process.write("\n")
        result = process.wait()
        self.assertEqual((result.stdout, result.stderr), ("10 20\r\n\r\n30 40\r\n", ""))

    def test_another_client_finds_it_and_closes_it(self) -> None:
        sandbox = self.sandbox()
        with Sandbox.attach(sandbox.id, sandbox.address) as other:
            process_id = other.start(HOLD_LOCK).id
        self.assertEqual([p.id for p in sandbox.processes()], [process_id])
        with sandbox.process(process_id) as process:
            self.assertEqual((process.stdout.readline(PATIENCE), self.lock_is_free()), ("held\n", False))
        self.eventually(self.lock_is_free)
        self.assertRaises(NotFoundError, sandbox.process, process_id)
        process.close()

    def test_dropped_output_is_counted(self) -> None:
        process = self.sandbox().start("head -c 20000000 /dev/zero; printf end")
        result = process.wait()
        self.assertEqual((result.truncated, result.stdout[-3:]), (True, "end"))
        read = sum(map(len, iter(process.stdout.read_bytes, b"")))
        self.assertEqual((read, read + process.stdout.dropped), (len(result.stdout), 20000003))

    def test_threads_share_out_the_lines(self) -> None:
        process = self.sandbox().start(["seq", "5000"])
        with ThreadPoolExecutor(4) as pool:
            shares = list(pool.map(lambda _: list(process.stdout), range(4)))
        self.assertEqual(sorted(int(line) for share in shares for line in share), list(range(1, 5001)))

    def test_a_blocked_command(self) -> None:
        self.assertRaisesRegex(DeniedError, "--allow-", self.sandbox().start, "rm -rf build")
