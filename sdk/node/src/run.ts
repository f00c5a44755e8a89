// One command, from its request to its result.

import { StringDecoder } from "node:string_decoder";

import { CommandError } from "./errors.js";
import { checkOptions } from "./options.js";
import type { Routes } from "./routes.js";
import { type Command, commandFields, type CommandOptions, type Fields, parseResult, type Result } from "./values.js";
import type * as wire from "./wire.js";

/** Is given text as it arrives. If it returns a promise, more text waits for that. If it throws, the command ends. */
export type OnOutput = (text: string) => unknown;

/**
 * How to run a command. With a callback or with no timeout, the result keeps the last MiB of each
 * stream. Otherwise it keeps the head and the tail, as the policy's `limits.capture` says.
 */
export interface RunOptions extends CommandOptions {
  stdin?: string | Uint8Array;
  /** In seconds: 60 by default, and null for no limit. The policy's own limit holds in any case. */
  timeout?: number | null;
  onStdout?: OnOutput;
  onStderr?: OnOutput;
  /** Throw a CommandError unless the exit code is 0. */
  check?: boolean;
  /** Ends the command, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

// A command can write without end, so a result keeps only this much of each stream.
const keptBytes = 1 << 20;

export async function run(routes: Routes, command: Command, options: RunOptions): Promise<Result> {
  checkOptions(options, ["stdin", "env", "workdir", "timeout", "onStdout", "onStderr", "check", "signal"]);
  const { stdin = "", timeout = 60, onStdout, onStderr, signal } = options;
  if (timeout !== null && !(timeout > 0 && Number.isFinite(timeout))) {
    throw new RangeError("timeout must be a number of seconds above 0, or null for no limit");
  }
  const input = Buffer.from(stdin).toString("base64");
  const json = { ...commandFields(command, options), timeout, encoding: "base64", stdin: input };
  let result: Result;
  if (onStdout === undefined && onStderr === undefined && timeout !== null) {
    const report = await routes.call<wire.CapturedReport>("POST", "/exec", { json, signal });
    const [stdout, stderr] = [Buffer.from(report.stdout, "base64"), Buffer.from(report.stderr, "base64")];
    result = parseResult(report, stdout, stderr, report.truncated);
  } else {
    result = await runStreamed(routes, json, options);
  }
  if (options.check && !result.ok) {
    throw new CommandError(result);
  }
  return result;
}

async function runStreamed(routes: Routes, json: Fields, options: RunOptions): Promise<Result> {
  const [stdout, stderr] = [new Stream(options.onStdout), new Stream(options.onStderr)];
  let report: wire.Report | undefined;
  const answer = routes.open("POST", "/exec", { json: { ...json, stream: true }, signal: options.signal });
  for await (const event of events(answer)) {
    report = event.report;
    await stdout.add(event.stdout, report !== undefined);
    await stderr.add(event.stderr, report !== undefined);
  }
  if (report === undefined) {
    throw await routes.client.lost("the answer has no report");
  }
  // A stream that has begun can no longer say with its status that the sandbox was closed.
  if (report.status === "error" || report.cancelled) {
    await routes.checkOpen();
  }
  return parseResult(report, stdout.kept(), stderr.kept(), stdout.truncated() || stderr.truncated());
}

async function* events(pieces: AsyncIterable<Buffer>): AsyncGenerator<wire.Event, void, undefined> {
  const decoder = new StringDecoder();
  let partial = "";
  for await (const piece of pieces) {
    const lines = (partial + decoder.write(piece)).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) {
      yield JSON.parse(line) as wire.Event;
    }
  }
}

/** Hands one of a command's streams to a callback as text, and keeps its end. */
class Stream {
  readonly #decoder = new StringDecoder();
  #pieces: Buffer[] = [];
  #held = 0;
  #total = 0;

  constructor(private readonly callback: OnOutput | undefined) {}

  async add(base64: string | undefined, last: boolean): Promise<void> {
    const data = Buffer.from(base64 ?? "", "base64");
    if (data.length > 0) {
      this.#pieces.push(data);
      this.#held += data.length;
      this.#total += data.length;
    }
    if (this.#held > 2 * keptBytes) {
      [this.#pieces, this.#held] = [[this.kept()], keptBytes];
    }
    const text = this.callback && (last ? this.#decoder.end(data) : this.#decoder.write(data));
    if (text) {
      await this.callback(text);
    }
  }

  kept(): Buffer {
    return Buffer.concat(this.#pieces).subarray(-keptBytes);
  }

  truncated(): boolean {
    return this.#total > keptBytes;
  }
}
