import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { ConflictError, type Sandbox } from "isolate-sandbox";

import { failure, type Place, test } from "./fixture.js";

const onHost = (place: Place): string => readFileSync(place.file("file"), "utf8");

/** Returns a sandbox that has changed "file" from old to new. */
async function changed(place: Place): Promise<Sandbox> {
  writeFileSync(place.file("file"), "old\n");
  const sandbox = await place.sandbox({ policy: { sandbox: { writes: "keep" } } });
  await sandbox.writeFile("file", "new\n");
  assert.equal(onHost(place), "old\n");
  return sandbox;
}

test("changes are reviewed and committed", async (place) => {
  const sandbox = await changed(place);
  assert.match((await sandbox.changes()).join("\n"), /^M +file$/);
  assert.match(await sandbox.diff(), /-old\n\+new\n/);
  assert.equal((await sandbox.commit()).delta, null);
  assert.deepEqual([onHost(place), existsSync(sandbox.address)], ["new\n", false]);
});

test("discard drops changes, and close keeps them", async (place) => {
  assert.equal((await (await changed(place)).discard()).delta, null);
  assert.ok((await (await changed(place)).close())?.delta);
  assert.equal(onHost(place), "old\n");
});

test("a conflict is a typed error, unless the commit is forced", async (place) => {
  let sandbox = await changed(place);
  writeFileSync(place.file("file"), "the host's\n");
  assert.ok((await failure(sandbox.commit(), ConflictError)).delta);
  assert.deepEqual([onHost(place), existsSync(sandbox.address)], ["the host's\n", false]);

  sandbox = await changed(place);
  writeFileSync(place.file("file"), "the host's\n");
  await sandbox.commit({ force: true });
  assert.equal(onHost(place), "new\n");
});

test("without a delta, a commit leaves the sandbox open", async (place) => {
  const sandbox = await place.sandbox();
  await assert.rejects(sandbox.commit(), /to review writes/);
  assert.ok((await sandbox.run("true")).ok);
});
