import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

import { DeniedError, NotFoundError } from "isolate-sandbox";

import { failure, test } from "./fixture.js";

test("text and bytes pass unchanged", async (place) => {
  const [sandbox, name] = [await place.sandbox(), "a folder/é?&=#%+.txt"];
  await sandbox.writeFile(name, "\ufeffé\r\n");
  assert.equal(readFileSync(place.file(name), "utf8"), "\ufeffé\r\n");
  assert.equal(await sandbox.readFile(name), "\ufeffé\r\n");
  for (const content of [Buffer.alloc(0), Buffer.from([0, 255, 128])]) {
    await sandbox.writeFile("/tmp/bytes", content);
    assert.deepEqual(await sandbox.readBytes("/tmp/bytes"), content);
  }
  await assert.rejects(sandbox.readFile("/tmp/bytes"), TypeError);
  await assert.rejects(sandbox.readFile("missing"), NotFoundError);
});

test("a range of a file is read", async (place) => {
  const sandbox = await place.sandbox();
  await sandbox.writeFile("digits", "0123456789");
  const ranges = [{ offset: 2, length: 3 }, { offset: 7 }, { offset: 8, length: 5 }, { length: 0 }, { offset: 10 }];
  const parts = await Promise.all(ranges.map((range) => sandbox.readBytes("digits", range)));
  assert.deepEqual(parts.map(String), ["234", "789", "89", "", ""]);
});

test("a large file is streamed both ways", async (place) => {
  const [sandbox, content] = [await place.sandbox(), randomBytes(12 << 20)];
  const [source, copy] = [join(place.home, "source"), join(place.home, "copy")];
  writeFileSync(source, content);
  await sandbox.writeFile("large", createReadStream(source));
  await pipeline(sandbox.readChunks("large"), createWriteStream(copy));
  assert.ok(readFileSync(copy).equals(content));
  // A download that is left halfway must not be taken for the next call's answer.
  for await (const chunk of sandbox.readChunks("large")) {
    assert.ok(chunk.length < 1 << 20);
    break;
  }
  assert.equal((await sandbox.stat("large")).size, content.length);
});

test("a source that fails leaves the file as it was", async (place) => {
  function* pieces(): Generator<string> {
    yield "half".repeat(100_000);
    throw new Error("the source's own");
  }
  const sandbox = await place.sandbox();
  await sandbox.writeFile("file", "whole");
  await assert.rejects(sandbox.writeFile("file", pieces()), /the source's own/);
  await assert.rejects(sandbox.writeFile("file", createReadStream(place.file("missing"))), /ENOENT/);
  await sandbox.close();
  assert.equal(readFileSync(place.file("file"), "utf8"), "whole");
});

test("names are made, listed, described, moved and removed", async (place) => {
  const sandbox = await place.sandbox();
  await sandbox.makeDir("a/b");
  await sandbox.run("printf 123 >a/f; chmod 640 a/f; touch -d @86400 a/f; ln -s f a/link", { check: true });
  const kinds = (await sandbox.listDir("a")).entries.map((entry) => `${entry.name} ${entry.type}`);
  assert.deepEqual(kinds, ["b dir", "f file", "link symlink"]);
  const wanted = { name: "f", type: "file", size: 3, modified: new Date(86400_000), mode: 0o640, target: null };
  assert.deepEqual([await sandbox.stat("a/f"), (await sandbox.stat("a/link")).target], [wanted, "f"]);
  await sandbox.rename("a/f", "moved");
  assert.deepEqual([await sandbox.exists("a/f"), await sandbox.exists("moved")], [false, true]);
  await sandbox.remove("moved");
  await sandbox.remove("a", { recursive: true });
  assert.deepEqual(readdirSync(place.workspace), []);
});

test("a folder is copied as a tar archive", async (place) => {
  const sandbox = await place.sandbox();
  await sandbox.writeFile("from/sub/file", "content");
  await sandbox.writeTar("to", sandbox.readTar("from"));
  assert.equal(readFileSync(place.file("to/sub/file"), "utf8"), "content");
});

test("what a tar leaves out is told", async (place) => {
  writeFileSync(place.file("unreadable"), "not for commands");
  const sandbox = await place.sandbox({ policy: { files: [{ pattern: "unreadable", permission: "view" }] } });
  assert.doesNotMatch(await text(Readable.from(sandbox.readTar())), /not for commands/);
  assert.match(place.notices.join("\n"), /leaves out 1 /);
});

test("denials are typed, even for a large upload", async (place) => {
  writeFileSync(place.file("locked"), "kept");
  const sandbox = await place.sandbox({ policy: { files: [{ pattern: "locked", permission: "read" }] } });
  await sandbox.writeFile("open", "");
  for (const content of ["small", Buffer.alloc(20 << 20), Array<Buffer>(20).fill(Buffer.alloc(1 << 20))]) {
    const error = await failure(sandbox.writeFile("locked", content), DeniedError);
    assert.deepEqual([error.hint !== "", error.violations[0]?.kind], [true, "path"]);
  }
  await assert.rejects(sandbox.remove("locked"), DeniedError);
  assert.equal(await sandbox.readFile("locked"), "kept");
});
