// The examples of the manual and the README, which must be in the folder $MANUAL.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { test } from "./fixture.js";

const manual = process.env.MANUAL ?? assert.fail("set MANUAL");

for (const [page, wanted] of [
  ["clients.md", "tested\n0 []\n"],
  ["node.md", "hello world\n 0 []\na line\n\n"],
] as const) {
  test(`the example in ${page} runs`, async (place) => {
    mkdirSync(place.file("project"));
    writeFileSync(place.file("project/Makefile"), "test:\n\t@echo tested\n");
    const example = /^```ts\n(.*?)^```/ms.exec(readFileSync(join(manual, page), "utf8"))?.[1] ?? assert.fail();
    const source = example.replace('"isolate-sandbox"', JSON.stringify(require.resolve("isolate-sandbox")));
    const child = place.spawn(process.execPath, "--input-type=module", "--eval", source);
    assert.deepEqual(await Promise.all([text(child.stdout), text(child.stderr)]), [wanted, ""]);
  });
}
