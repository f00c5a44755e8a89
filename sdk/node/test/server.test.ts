// Several sandboxes on one server, and servers that others started.

import assert from "node:assert/strict";

import { BusyError, ClosedError, DeniedError, NotFoundError, Sandbox, Server, UnreachableError } from "isolate-sandbox";

import { firstLine, isolate, patience, type Place, test } from "./fixture.js";

const token = "made-up-token-0123456789";

/** Starts an ordinary server, and returns its address. */
async function serve(place: Place, ...flags: string[]): Promise<string> {
  return (await firstLine(place.spawn(isolate, "serve", ...flags).stderr)).replace(/.* /, "");
}

test("the default socket is found", async (place) => {
  await assert.rejects(Sandbox.connect(), UnreachableError);
  await serve(place);
  {
    await using sandbox = await Sandbox.connect();
    assert.equal((await sandbox.run("echo a")).stdout, "a\n");
  }
  assert.deepEqual(await place.keep(Server.connect()).sandboxes(), []);
});

test("a token is sent over TCP, on loopback only", async (place) => {
  process.env.ISOLATE_TOKEN = token;
  const address = await serve(place, "--listen=127.0.0.1:0");
  assert.ok((await place.keep(await Sandbox.connect(address)).run("true")).ok);
  delete process.env.ISOLATE_TOKEN;
  const short = address.replace("http://127.0.0.1", "localhost");
  assert.ok((await place.keep(await Sandbox.connect(short, { token })).run("true")).ok);
  await assert.rejects(Sandbox.connect(address, { token: token.slice(1) }), /token is missing or wrong/);
  assert.throws(() => Server.connect("http://example.test:80", { token }), /not a loopback/);
});

test("attaching shares a sandbox, and leaves it running", async (place) => {
  const first = await place.sandbox();
  await first.writeFile("/tmp/note", "shared");
  {
    await using second = await Sandbox.attach(first.id, first.address);
    assert.equal((await second.run("cat /tmp/note")).stdout, "shared");
  }
  assert.ok((await first.run("true")).ok);
  await assert.rejects(Sandbox.attach("missing", first.address), NotFoundError);
  await (await Sandbox.attach(first.id, first.address)).close();
  await assert.rejects(first.exists("file"), ClosedError);
  assert.equal(await first.close(), null);
});

test("a sandbox can only narrow the policy", async (place) => {
  await using server = await Server.start(place.workspace, { flags: ["--max-sandboxes=1"] });
  await assert.rejects(server.create({ policy: { network: { allow: ["example.com"] } } }), DeniedError);
  const sandbox = await server.create({ policy: { sandbox: { writes: "discard" } } });
  await sandbox.run("touch made", { check: true });
  assert.ok(!place.has("made"));
  await assert.rejects(server.create(), BusyError);
});

test("sandboxes have workspaces, metadata and lifetimes of their own", async () => {
  await using server = await Server.start();
  const ann = await server.create({ privateWorkspace: true, metadata: { team: "a=b", user: "ann" }, lifetime: 3600 });
  const bob = await server.create({ privateWorkspace: true, metadata: { team: "a=b", user: "bob" } });
  await ann.writeFile("mine", "");
  assert.deepEqual([await ann.exists("mine"), await bob.exists("mine")], [true, false]);
  const found = await server.sandboxes({ team: "a=b", user: "bob" });
  assert.deepEqual([found.length, found[0]?.id, found[0]?.expires], [1, bob.id, null]);
  const { created, expires } = await server.attach(ann.id);
  assert.ok(Math.abs(Number(expires) - Number(created) - 3600_000) < patience.timeout * 1000);
  await ann.close();
  assert.equal((await server.health()).sandboxes, 1);
});

test("each sandbox has a port of its own", async () => {
  await using server = await Server.start(undefined, { policy: { network: { publish: [18432] } } });
  for (const name of ["first", "second"]) {
    const sandbox = await server.create({ privateWorkspace: true });
    await sandbox.writeFile("name", name);
    await (await sandbox.start("python3 -u -m http.server -b 127.0.0.1 18432")).stdout.readLine(patience);
    const response = await fetch(`http://127.0.0.1:${sandbox.ports.get(18432) ?? assert.fail()}/name`);
    assert.equal(await response.text(), name);
  }
});
