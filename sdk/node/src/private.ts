// A server that belongs to this process.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { Socket } from "node:net";
import { isAbsolute, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

import { StartError } from "./errors.js";
import { toJson } from "./options.js";
import type { Policy } from "./values.js";

/** Is given what isolate says, such as a warning about the policy. */
export type OnNotice = (text: string) => void;

/** How to start a private server. Relative paths in the policy's keys and in flags start at the workspace. */
export interface ServerOptions {
  /** A policy's keys, or a policy file's path. It counts as `--policy` does. */
  policy?: Policy | string;
  /** More flags of `isolate serve`. */
  flags?: readonly string[];
  /** The isolate program. By default it is `$ISOLATE_BIN`, else the one on PATH. */
  binary?: string;
  /** By default, notices go to `console.warn`. */
  onNotice?: OnNotice;
}

export const serverOptions = ["policy", "flags", "binary", "onNotice"] as const;

// A private server has one client, which decides how long its sandboxes last and how many calls it makes.
const defaultFlags = ["--idle-timeout=0", "--max-running=256", "--max-waiting=100000"];
const keptLines = 200;

/**
 * A running `isolate serve --private`. It stops when the pipe to its stdin closes: at `stop`, or
 * when this process ends in any way. It does not keep this process from exiting.
 */
export class PrivateServer {
  socket = "";
  readonly #child: ChildProcessWithoutNullStreams;
  /** Resolves, with the way in which it ended, once the server has gone and its stderr is read. */
  readonly #ended: Promise<string>;
  readonly #lines: string[] = [];
  #onNotice: OnNotice | undefined;

  private constructor(binary: string, args: readonly string[], cwd: string | undefined) {
    // In a session of its own, Ctrl-C reaches this program and leaves the sandbox to it.
    this.#child = spawn(binary, args, { cwd, detached: true });
    this.#child.stdin.on("error", () => undefined); // a server that has failed says why on stderr
    createInterface(this.#child.stderr).on("line", (line) => {
      this.#lines.push(line);
      this.#lines.splice(0, this.#lines.length - keptLines);
      this.#onNotice?.(line);
    });
    this.#ended = new Promise((done) => {
      this.#child.on("error", (error) => {
        done(`cannot run ${binary}: ${error.message}`);
      });
      this.#child.on("close", (code, signal) => {
        done(`the server ended with ${code ?? signal ?? "no status"}`);
      });
    });
  }

  /** Starts a server, or throws a StartError that has its message. */
  static async start(workspace: string | undefined, options: ServerOptions): Promise<PrivateServer> {
    const { policy = {}, flags = [], onNotice = console.warn } = options;
    if (workspace === "") {
      throw new StartError('the workspace is an empty string: give "." for the current folder');
    }
    const folder = workspace === undefined ? undefined : resolve(workspace);
    if (folder !== undefined && !statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
      throw new StartError(`the workspace ${folder} is not a folder`);
    }
    const keys = typeof policy === "string" ? "{}" : toJson(policy);
    const file = typeof policy === "string" ? [`--policy=${resolve(policy)}`] : [];
    const args = ["serve", "--private", `--root=${folder ?? "none"}`, ...defaultFlags, ...file, ...flags];
    const binary = findBinary(options.binary ?? (process.env.ISOLATE_BIN || "isolate"));
    const server = new PrivateServer(binary, args, folder);
    server.#child.stdin.write(keys === "{}" ? "\n" : `${keys}\n`);
    server.socket = await new Promise((done) => {
      createInterface(server.#child.stdout).once("line", done);
      void server.#ended.then(() => {
        done("");
      });
    });
    if (!isAbsolute(server.socket)) {
      await server.stop();
      throw new StartError(server.#lines.join("\n") || (await server.#ended));
    }
    server.#hold("unref");
    server.#onNotice = onNotice;
    for (const line of server.#lines) {
      onNotice(line);
    }
    return server;
  }

  /** Ends the server, and waits until it has closed its sandboxes. */
  async stop(): Promise<void> {
    this.#hold("ref");
    this.#child.stdin.destroy();
    await this.#ended;
  }

  /** Returns what a server that has ended said last, or nothing if it is running. */
  async lastWords(): Promise<string> {
    const waiting = new AbortController();
    const ending = await Promise.race([this.#ended, setTimeout(1000, "", { signal: waiting.signal })]);
    waiting.abort();
    return ending && [ending, ...this.#lines].join("\n");
  }

  /** Sets whether the server keeps this process from exiting. */
  #hold(how: "ref" | "unref"): void {
    this.#child[how]();
    for (const pipe of this.#child.stdio) {
      if (pipe instanceof Socket) {
        pipe[how]();
      }
    }
  }
}

/**
 * Returns the absolute path of a program. The server starts in the workspace, where a relative
 * path or a relative entry of PATH could find a file that a command has left.
 */
function findBinary(name: string): string {
  const folders = name.includes("/") ? [""] : (process.env.PATH ?? "/usr/local/bin:/usr/bin:/bin").split(":");
  const found = folders.map((folder) => resolve(folder, name)).find(isProgram);
  if (found === undefined) {
    throw new StartError(`cannot find the program "${name}"\n  install isolate, or give its path in $ISOLATE_BIN`);
  }
  return found;
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
