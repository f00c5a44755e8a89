import assert from "node:assert/strict";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";

import { ClosedError, CommandError, DeniedError, IsolateError } from "isolate-sandbox";

import { eventually, failure, holdLock, test } from "./fixture.js";

const ignore = (): void => undefined;

test("a result has the output and the exit code", async (place) => {
  const sandbox = await place.sandbox();
  const { stdout, stderr, exitCode, status, ok, violations } = await sandbox.run("echo out; echo err >&2; exit 3");
  assert.deepEqual([stdout, stderr, exitCode, status, ok, violations], ["out\n", "err\n", 3, "exited", false, []]);
  const error = await failure(sandbox.run("echo broken >&2; exit 2", { check: true }), CommandError);
  assert.match(String(error), /^CommandError: exit code 2 .*\nbroken/);
});

test("a command takes arguments, input, variables and a folder", async (place) => {
  const [sandbox, bytes] = [await place.sandbox(), Buffer.from([0, 255, 128, 10])];
  assert.equal((await sandbox.run(["echo", "$HOME", "a  b"])).stdout, "$HOME a  b\n");
  assert.deepEqual((await sandbox.run(["cat"], { stdin: bytes })).stdoutBytes, bytes);
  assert.equal((await sandbox.run("echo $A; pwd", { env: { A: "é" }, workdir: "/tmp" })).stdout, "é\n/tmp\n");
  assert.equal((await failure(sandbox.run("true", { workdir: "/missing" }), IsolateError)).status, 400);
});

test("a timeout ends a command", async (place) => {
  const sandbox = await place.sandbox();
  assert.equal((await sandbox.run("sleep 300", { timeout: 0.05 })).exitCode, 124);
  assert.equal((await sandbox.run("sleep 300", { timeout: 0.05, onStdout: ignore })).status, "timeout");
  assert.equal((await sandbox.run("echo a", { timeout: null })).stdout, "a\n");
  await assert.rejects(sandbox.run("true", { timeout: 0 }), RangeError);
});

test("callbacks get whole characters while the command runs", async (place) => {
  const seen: string[] = [];
  const script = String.raw`printf 'a\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'`;
  const sandbox = await place.sandbox();
  const result = await sandbox.run(script, {
    onStdout(text) {
      seen.push(text);
      writeFileSync(place.file("seen"), "");
    },
  });
  await sandbox.run("echo e >&2", { onStderr: (text) => seen.push(text) });
  assert.deepEqual([seen, result.stdout], [["a", "é", "e\n"], "aé"]);
});

test("a flood reaches the callback and is not kept", async (place) => {
  let size = 0;
  const sandbox = await place.sandbox();
  const result = await sandbox.run("head -c 3000000 /dev/zero; printf end", { onStdout: (s) => (size += s.length) });
  assert.deepEqual([size, result.stdout.length, result.stdout.slice(-3)], [3000003, 1 << 20, "end"]);
  assert.ok(result.truncated);
});

test("an error in a callback ends the command", async (place) => {
  const sandbox = await place.sandbox();
  const onStdout = (): Promise<never> => Promise.reject(new Error(`free: ${String(place.lockIsFree())}`));
  await assert.rejects(sandbox.run(holdLock, { onStdout, timeout: null }), /free: false/);
  await eventually(() => place.lockIsFree());
  assert.ok((await sandbox.run("true")).ok);
});

for (const timeout of [300, null]) {
  test(`an abort or a close ends a command whose timeout is ${String(timeout)}`, async (place) => {
    const [sandbox, controller] = [await place.sandbox(), new AbortController()];
    const aborted = assert.rejects(sandbox.run(holdLock, { timeout, signal: controller.signal }), /enough/);
    await eventually(() => place.has("held"));
    controller.abort(new Error("enough"));
    await aborted;
    await eventually(() => place.lockIsFree());

    rmSync(place.file("held"));
    const closed = assert.rejects(sandbox.run(holdLock, { timeout }), ClosedError);
    await eventually(() => place.has("held"));
    await Promise.all([sandbox.close(), closed]);
    assert.ok(place.lockIsFree());
    await assert.rejects(sandbox.run("true"), ClosedError);
  });
}

test("a blocked command is a typed error until it is allowed", async (place) => {
  const sandbox = await place.sandbox();
  mkdirSync(place.file("build"));
  for (const onStdout of [undefined, ignore]) {
    const error = await failure(sandbox.run("rm -rf build", { onStdout }), DeniedError);
    assert.deepEqual([error.command, error.violations[0]?.category], ["rm -rf build", "filesystem_deletion"]);
    assert.match(error.hint, /--allow-/);
    assert.ok(error.message.includes(error.hint));
  }
  assert.ok(place.has("build"));
  await sandbox.allowCommand("rm -rf build");
  await sandbox.run("rm -rf build", { check: true });
  assert.ok(!place.has("build"));
});

test("calls that overlap get their own answers", async (place) => {
  const sandbox = await place.sandbox();
  const numbers = Array.from({ length: 240 }, (_, n) => String(n));
  const results = await Promise.all(numbers.map((n) => sandbox.run(["printf", n])));
  assert.deepEqual(
    results.map((result) => result.stdout),
    numbers,
  );
});
