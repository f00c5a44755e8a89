// How a private server starts, fails to start, and ends.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";

import { Sandbox, StartError, UnreachableError } from "isolate-sandbox";

import { eventually, failure, firstLine, holdLock, isolate, test } from "./fixture.js";

const installed = require.resolve("isolate-sandbox");

/** Returns Node's arguments for a module that has a sandbox. */
function client(source: string): string[] {
  const start = `import { Sandbox } from ${JSON.stringify(installed)}; const sandbox = await Sandbox.fromLocal(".");`;
  return ["--input-type=module", "--eval", `${start} ${source}`];
}

test("the policy can be keys or a file, beside flags and secrets", async (place) => {
  const keys = await place.sandbox({ policy: { extends: "read-only", env: { set: { A: "keys" } } } });
  assert.equal((await keys.run("touch new || echo $A")).stdout, "keys\n");

  writeFileSync(join(place.home, "policy.toml"), 'env.set.A = "file"');
  const policy = relative(".", join(place.home, "policy.toml"));
  const file = await place.sandbox({ policy, flags: ["--env", "B=flag"], secrets: { KEY: "made-up-secret" } });
  assert.equal((await file.run("echo $A $B ${#KEY}; pwd")).stdout, `file flag 14\n${place.workspace}\n`);
  assert.doesNotMatch((await file.run("echo $KEY")).stdout, /made-up-secret/);
});

test("without a workspace a sandbox has an empty folder", async () => {
  await using sandbox = await Sandbox.fromLocal();
  assert.equal((await sandbox.run("touch made; ls -A")).stdout, "made\n");
  assert.ok(!existsSync("made"));
});

test("a socket's path may be longer than an address", async (place) => {
  process.env.XDG_STATE_HOME = join(place.home, "long".repeat(30));
  assert.ok((await (await place.sandbox()).run("true")).ok);
  await assert.rejects(Sandbox.connect(join(place.home, "gone".repeat(30), "socket")), UnreachableError);
});

test("warnings are passed on", async (place) => {
  writeFileSync(place.file("Secret.txt"), "");
  await (await place.sandbox({ flags: ["--hide", "secret.txt"] })).close();
  assert.match(place.notices.join("\n"), /Secret\.txt/);
});

test("failures carry isolate's message", async (place) => {
  for (const [options, message] of [
    [{ binary: "/missing/isolate" }, /cannot find the program "\/missing\/isolate"/],
    [{ binary: "false" }, /ended with 1/],
    [{ policy: { limits: { memroy: "1g" } } }, /unknown key "limits.memroy" \(did you mean/],
    [{ policy: { label: "x".repeat(3 << 20) } }, /1 MiB/],
    [{ policy: { sandbox: { read_only: ["/missing/data"] } } }, /\/missing\/data/],
  ] as const) {
    assert.match((await failure(place.sandbox(options), StartError)).message, message);
  }
  await assert.rejects(Sandbox.fromLocal(place.file("missing")), /missing is not a folder/);
  await assert.rejects(Sandbox.fromLocal(""), /empty string/);
});

test("a host without namespaces is named", async (place) => {
  // A sandbox grants no namespaces.
  const shown = [isolate, dirname(dirname(installed)), dirname(dirname(process.execPath))].map((p) => `--ro=${p}`);
  const flags = ["--dangerous=off", "--env=ISOLATE_BIN", ...shown];
  const child = place.spawn(isolate, "run", ...flags, "--", process.execPath, ...client(""));
  assert.match((await child.stderr.toArray()).join(""), /StartError: .*namespace/s);
});

test("close ends the server, and may be repeated", async (place) => {
  const sandbox = await place.sandbox();
  assert.ok(existsSync(sandbox.address));
  const [first, second] = await Promise.all([sandbox.close(), sandbox.close()]);
  assert.ok(first !== null && first === second && !existsSync(sandbox.address));
});

test("a sandbox that is not closed neither holds up its program nor outlasts it", async (place) => {
  const child = place.spawn(process.execPath, ...client('await sandbox.run("true"); console.log(sandbox.address);'));
  const [address, ending] = await Promise.all([firstLine(child.stdout), once(child, "exit")]);
  assert.deepEqual(ending, [0, null]);
  await eventually(() => !existsSync(address));
});

test("a killed client leaves nothing", async (place) => {
  const source = `console.log(sandbox.address); await sandbox.run(${JSON.stringify(holdLock)}, { timeout: 300 });`;
  const child = place.spawn(process.execPath, ...client(source));
  const address = await firstLine(child.stdout);
  await eventually(() => place.has("held"));
  assert.ok(existsSync(address) && !place.lockIsFree());
  child.kill("SIGKILL");
  await eventually(() => !existsSync(address) && place.lockIsFree());
});

test("a killed server is reported", async (place) => {
  const binary = join(place.home, "wrapper");
  writeFileSync(binary, `#!/bin/sh\necho $$ >"$HOME/pid"\nexec "${isolate}" "$@"\n`, { mode: 0o755 });
  const sandbox = await Sandbox.fromLocal(place.workspace, { binary });
  const pid = Number(readFileSync(join(place.home, "pid"), "utf8"));
  await assert.rejects(sandbox.run(holdLock, { onStdout: () => process.kill(pid, "SIGKILL") }), UnreachableError);
  await assert.rejects(sandbox.close(), UnreachableError);
  await eventually(() => place.lockIsFree());
});
