// Mistakes that the compiler would catch, made as a JavaScript program can make them.

import assert from "node:assert/strict";

import { Sandbox, Server } from "isolate-sandbox";

import { test } from "./fixture.js";

test("every call refuses an option that it does not know", async (place) => {
  const sandbox = await place.sandbox();
  const [server, child] = [place.keep(Server.connect(sandbox.address)), await sandbox.start(["cat"])];
  const misspelt = { polcy: { extends: "read-only" } } as never;
  for (const call of [
    () => Sandbox.fromLocal(place.workspace, misspelt),
    () => Sandbox.connect(sandbox.address, misspelt),
    () => Sandbox.attach(sandbox.id, sandbox.address, misspelt),
    () => Server.start(place.workspace, misspelt),
    () => server.create(misspelt),
    () => sandbox.run("true", misspelt),
    () => sandbox.start("true", misspelt),
    () => sandbox.readBytes("file", misspelt),
    () => sandbox.remove("file", misspelt),
    () => sandbox.commit(misspelt),
    () => child.stdout.readLine(misspelt),
    () => child.wait(misspelt),
    () => child.cancel(misspelt),
  ]) {
    await assert.rejects(call, { name: "TypeError", message: /^unknown option "polcy"/ });
  }
  assert.throws(() => Server.connect(sandbox.address, { policy: {} } as never), /unknown option "policy"/);
  await assert.rejects(sandbox.run("echo", ["argument"] as never), /must be an object/);
  await assert.rejects(child.wait(10 as never), /must be an object, with any of: timeout/);
});

test("content of the wrong type leaves the file as it was", async (place) => {
  const sandbox = await place.sandbox();
  await sandbox.writeFile("file", "whole");
  for (const content of [undefined, null, 1, { key: "value" }]) {
    await assert.rejects(sandbox.writeFile("file", content as never), /the content must be/);
  }
  assert.equal(await sandbox.readFile("file"), "whole");
});

test("a restriction that JSON cannot carry is refused, and not left out", async (place) => {
  const sandbox = await place.sandbox();
  const keys = { sandbox: { writes: "discard" } };
  for (const options of [
    { policy: Promise.resolve(keys) },
    { policy: new Map(Object.entries(keys)) },
    { policy: { sandbox: () => keys.sandbox } },
    { secrets: new Map([["KEY", "made-up-value"]]) },
    { lifetime: NaN },
  ]) {
    const refusal = { name: "TypeError", message: /cannot be sent as JSON/ };
    await assert.rejects(Sandbox.fromLocal(place.workspace, options as never), refusal);
    await assert.rejects(Sandbox.connect(sandbox.address, options as never), refusal);
  }
  await assert.rejects(sandbox.start("true", { timeout: NaN }), /NaN cannot be sent as JSON, and "timeout" is one/);
});
