// What the tests share. They run against the installed package, and the binary in $ISOLATE_BIN.

import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { test as nodeTest } from "node:test";
import { setTimeout } from "node:timers/promises";

import { type LocalOptions, Sandbox } from "isolate-sandbox";

export const isolate = process.env.ISOLATE_BIN ?? assert.fail("set ISOLATE_BIN");
/** Long enough for any loaded machine. Only a test that fails waits for it. */
export const patience = { timeout: 120 };
/** Holds the file "lock" until it is killed, or 300 s pass. */
export const holdLock = "flock lock sh -c 'echo held; touch held; sleep 300'";

const temporary = realpathSync(tmpdir());

/** A test's own home and workspace, and what it has to close. */
export class Place {
  readonly home = mkdtempSync(join(temporary, "home-"));
  readonly workspace = mkdtempSync(join(temporary, "workspace-"));
  readonly notices: string[] = [];
  readonly #cleanups: (() => unknown)[] = [];

  constructor() {
    for (const name of Object.keys(process.env)) {
      Reflect.deleteProperty(process.env, name);
    }
    Object.assign(process.env, { PATH: "/usr/bin:/bin", HOME: this.home, ISOLATE_BIN: isolate });
  }

  readonly onNotice = (text: string): void => {
    this.notices.push(text);
  };

  file(name: string): string {
    return join(this.workspace, name);
  }

  has(name: string): boolean {
    return existsSync(this.file(name));
  }

  lockIsFree(): boolean {
    return spawnSync("flock", ["-n", this.file("lock"), "true"]).status === 0;
  }

  /** Has something disposed of after the test. */
  keep<T extends AsyncDisposable>(thing: T): T {
    this.#cleanups.unshift(() => thing[Symbol.asyncDispose]());
    return thing;
  }

  async sandbox(options: LocalOptions = {}): Promise<Sandbox> {
    return this.keep(await Sandbox.fromLocal(this.workspace, { onNotice: this.onNotice, ...options }));
  }

  /** Starts a program in the workspace, and ends it after the test. */
  spawn(program: string, ...args: string[]): ChildProcessWithoutNullStreams {
    const child = spawn(program, args, { cwd: this.workspace });
    const ended = once(child, "exit");
    this.#cleanups.unshift(() => child.kill() && ended);
    return child;
  }

  async cleanUp(): Promise<void> {
    for (const cleanup of this.#cleanups) {
      await cleanup();
    }
    for (const folder of [this.home, this.workspace]) {
      spawnSync("chmod", ["-R", "u+rwX", folder]); // a delta has a folder without permissions
      rmSync(folder, { recursive: true });
    }
  }
}

/** Declares a test. The tests of one file run one after another, since they share the environment. */
export function test(name: string, body: (place: Place) => Promise<void>): void {
  nodeTest(name, async () => {
    const place = new Place();
    try {
      await body(place);
    } finally {
      await place.cleanUp();
    }
  });
}

export async function eventually(condition: () => boolean): Promise<void> {
  const deadline = Date.now() + patience.timeout * 1000;
  while (!condition()) {
    assert.ok(Date.now() < deadline, "the condition never held");
    await setTimeout(10);
  }
}

export async function firstLine(stream: Readable): Promise<string> {
  for await (const line of createInterface(stream)) {
    return line;
  }
  return assert.fail("the stream ended without a line");
}

/** Returns the error that a call must fail with. */
export async function failure<T>(call: Promise<unknown>, type: abstract new (...args: never[]) => T): Promise<T> {
  const error: unknown = await call.then(
    () => assert.fail("the call succeeded"),
    (reason: unknown) => reason,
  );
  assert.ok(error instanceof type, `the error is ${String(error)}`);
  return error;
}
