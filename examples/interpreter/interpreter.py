"""A Python interpreter for an agent: it runs in a sandbox, and keeps its variables from cell to cell."""

import json
import secrets

from isolate_sandbox import Sandbox, WaitTimeoutError

# This runs inside. It reads a cell from each line, and prints the cell's marker when it is done.
KERNEL = """
import ast, json, os, sys, traceback, types
main = sys.modules["__main__"] = types.ModuleType("__main__")  # where pickle looks for a cell's classes
cells, names = os.fdopen(os.dup(0)), vars(main)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # input() must not take the next cell
os.dup2(1, 2)
for code, marker in map(json.loads, cells):
    try:
        body = ast.parse(code).body
        shown = [body.pop()] if body and isinstance(body[-1], ast.Expr) else []
        exec(compile(ast.Module(body, []), "<cell>", "exec"), names)
        exec(compile(ast.Interactive(shown), "<cell>", "single"), names)
    except BaseException as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    os.write(1, marker.encode())
"""


class Interpreter:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.restart()

    def restart(self) -> None:
        self.kernel = self.sandbox.start(["python3", "-u", "-c", KERNEL])

    def run(self, code: str, timeout: float = 30) -> str:
        """Return what a cell prints. One that takes too long is interrupted, and the variables stay."""
        marker, output = secrets.token_hex(), ""
        if self.kernel.is_running():
            self.kernel.write(json.dumps([code, marker]) + "\n")
        for wait, signal in (timeout, "INT"), (5, "KILL"):
            try:
                output = self.kernel.stdout.read_until(marker, wait)
                break
            except WaitTimeoutError:
                self.kernel.signal(signal)
        if output.endswith(marker):
            return output.removesuffix(marker)
        self.kernel.close()
        self.restart()
        return output + "\nThe interpreter was restarted, and has lost its variables.\n"


if __name__ == "__main__":
    with Sandbox.from_local() as sandbox:
        python = Interpreter(sandbox)
        for cell in "import math; r = 2", "math.pi * r ** 2", "open('/etc/shadow')":
            print(">>>", cell, "\n" + python.run(cell), end="")
