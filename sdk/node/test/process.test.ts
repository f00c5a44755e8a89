import assert from "node:assert/strict";

import { DeniedError, NotFoundError, Sandbox, WaitTimeoutError } from "isolate-sandbox";

import { eventually, holdLock, patience, test } from "./fixture.js";

test("a process takes input and gives output", async (place) => {
  const child = await (await place.sandbox()).start("cat; echo $A >&2; exit 4", { env: { A: "done" } });
  await child.write("one\ntwo\nthr");
  assert.deepEqual([await child.stdout.readLine(patience), await child.isRunning()], ["one\n", true]);
  await Promise.all([child.write(Buffer.from("ee")), child.closeStdin()]);
  const lines: string[] = [];
  for await (const line of child.stdout) {
    lines.push(line);
  }
  assert.deepEqual(lines, ["two\n", "three"]);
  assert.deepEqual([String(await child.stderr.readBytes()), await child.stderr.read()], ["done\n", ""]);
  const { exitCode, stdout, stderr } = await child.wait();
  assert.deepEqual([exitCode, stdout, stderr, await child.isRunning()], [4, "one\ntwo\nthree", "done\n", false]);
});

test("writes and reads that overlap keep their order", async (place) => {
  const child = await (await place.sandbox()).start(["cat"]);
  const lines = Array.from({ length: 50 }, (_, n) => `${n}\n`);
  const reads = Promise.all(lines.map(() => child.stdout.readLine(patience)));
  await Promise.all(lines.map((line) => child.write(line)));
  assert.deepEqual(await reads, lines);
});

test("a wait that runs out or is aborted loses nothing", async (place) => {
  const child = await (await place.sandbox()).start(["cat"]);
  await assert.rejects(child.wait({ timeout: 0.01 }), WaitTimeoutError);
  await assert.rejects(child.stdout.read({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  await child.write(Buffer.from([0x61, 0xc3]));
  assert.equal(await child.stdout.read(patience), "a");
  await child.write(Buffer.from("\xa9 EN", "latin1"));
  await assert.rejects(child.stdout.readUntil("END", { timeout: 0.05 }), WaitTimeoutError);
  await child.write("D rest");
  assert.equal(await child.stdout.readUntil("END", patience), "é END");
});

test("a timeout and an abort hold behind another reader", async (place) => {
  const child = await (await place.sandbox()).start(["cat"]);
  const first = child.stdout.readLine(patience);
  await assert.rejects(child.stdout.readLine({ timeout: 0.01 }), /timed out waiting for another reader/);
  await assert.rejects(child.stdout.readLine({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  const second = child.stdout.readLine(patience);
  await child.write("one\ntwo\n");
  assert.deepEqual(await Promise.all([first, second]), ["one\n", "two\n"]);
});

test("signals and a timeout end a process", async (place) => {
  const sandbox = await place.sandbox();
  const [first, second] = [await sandbox.start(["sleep", "300"]), await sandbox.start(["sleep", "300"])];
  await Promise.all([first.signal("SIGTERM"), second.kill()]);
  assert.deepEqual([(await first.wait()).signal, (await second.wait()).exitCode], [15, 137]);
  const third = await sandbox.start(["sleep", "300"]);
  await third.signal(1);
  assert.equal((await third.wait()).signal, 1);
  assert.equal((await (await sandbox.start(["sleep", "300"], { timeout: 0.05 })).wait()).status, "timeout");
  await assert.rejects(sandbox.start("rm -rf build"), DeniedError);
});

test("cancel lets a trap run", async (place) => {
  const child = await (await place.sandbox()).start("trap 'echo tidied; exit' TERM; echo ready; read line");
  await child.stdout.readLine(patience);
  await child.cancel({ grace: patience.timeout });
  const { stdout, cancelled } = await child.wait();
  assert.deepEqual([stdout, cancelled], ["ready\ntidied\n", true]);
});

test("a terminal is resized", async (place) => {
  const sandbox = await place.sandbox();
  const child = await sandbox.start("stty size; read line; stty size", { pty: true, rows: 10, columns: 20 });
  assert.equal(await child.stdout.readLine(patience), "10 20\r\n");
  await child.resize(30, 40);
  await child.write("\n");
  assert.equal((await child.wait()).stdout, "10 20\r\n\r\n30 40\r\n");
});

test("another client finds a process and closes it", async (place) => {
  const sandbox = await place.sandbox();
  {
    await using other = await Sandbox.attach(sandbox.id, sandbox.address);
    await other.start(holdLock);
  }
  const id = (await sandbox.processes())[0]?.id ?? assert.fail();
  {
    await using child = await sandbox.process(id);
    assert.deepEqual([await child.stdout.readLine(patience), place.lockIsFree()], ["held\n", false]);
  }
  await eventually(() => place.lockIsFree());
  await assert.rejects(sandbox.process(id), NotFoundError);
});

test("dropped output is counted", async (place) => {
  const child = await (await place.sandbox()).start("head -c 20000000 /dev/zero; printf end");
  const { truncated, stdout } = await child.wait();
  const read = await child.stdout.readUntil("end");
  assert.deepEqual([truncated, read.length, read.length + child.stdout.dropped], [true, stdout.length, 20000003]);
});
