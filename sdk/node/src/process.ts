// Processes that outlast the call that started them.

import { once } from "node:events";
import { StringDecoder } from "node:string_decoder";
import { setTimeout } from "node:timers/promises";

import { ClosedError, NotFoundError, WaitTimeoutError } from "./errors.js";
import { checkOptions } from "./options.js";
import type { Routes } from "./routes.js";
import { Turns } from "./turns.js";
import { type CommandOptions, parseResult, type Result } from "./values.js";
import type * as wire from "./wire.js";

/** How to start a process. */
export interface StartOptions extends CommandOptions {
  /** In seconds. There is none by default, but the policy's own limit holds. */
  timeout?: number;
  /** Give it a terminal. */
  pty?: boolean;
  rows?: number;
  columns?: number;
}

/** How long to wait. The process goes on either way, and no output is lost. */
export interface WaitOptions {
  /** In seconds, after which the wait throws a WaitTimeoutError. There is none by default. */
  timeout?: number;
  /** Ends the wait, which rejects with the signal's reason. */
  signal?: AbortSignal;
}

const pollSeconds = 30;
// A process can write without end, so readUntil gives up on its marker after this much.
const maxPending = 16 << 20;

/** When a wait ends. */
class Deadline {
  readonly #end: number;
  readonly signal: AbortSignal | undefined;

  constructor(options: WaitOptions) {
    checkOptions(options, ["timeout", "signal"]);
    this.#end = performance.now() + (options.timeout ?? Infinity) * 1000;
    this.signal = options.signal;
  }

  /** Returns the seconds for which the server should hold the next request. */
  nextPoll(): number {
    return Math.min(Math.max(Math.ceil(this.#end - performance.now()), 0) / 1000, pollSeconds);
  }

  check(what: string): void {
    if (performance.now() >= this.#end) {
      throw new WaitTimeoutError(`timed out waiting for ${what}`);
    }
  }

  /** Waits for a stream's earlier readers, which may take longer than this wait lasts. */
  async waitFor(readers: Promise<unknown>): Promise<void> {
    const finished = new AbortController();
    const done = readers.then(() => true);
    const aborted = this.signal ? [once(this.signal, "abort", { signal: finished.signal }).then(() => false)] : [];
    const poll = (): Promise<boolean> => setTimeout(this.nextPoll() * 1000, false, { signal: finished.signal });
    try {
      while (!(await Promise.race([done, poll(), ...aborted]))) {
        this.signal?.throwIfAborted();
        this.check("another reader of the stream");
      }
    } finally {
      finished.abort();
    }
  }
}

/**
 * One of a process's streams, read from its start. Iterate over it with `for await` to get lines.
 * Reads that overlap take turns, and each piece goes to one of them.
 */
export class Output {
  /** How many bytes left the server's buffer before they were read. */
  dropped = 0;
  readonly #routes: Routes;
  readonly #route: string;
  readonly #stream: string;
  readonly #turns = new Turns();
  readonly #decoder = new StringDecoder();
  #pending = Buffer.alloc(0);
  #offset = 0;
  #ended = false;

  /** @internal */
  constructor(routes: Routes, route: string, stream: "stdout" | "stderr") {
    this.#routes = routes;
    this.#route = `${route}/output`;
    this.#stream = stream;
  }

  /** Waits for output, and returns what there is. It is empty only at the end of the stream. */
  readBytes(options: WaitOptions = {}): Promise<Buffer> {
    return this.#until("output", options, () => (this.#pending.length > 0 || this.#ended ? this.#take() : undefined));
  }

  /** Like readBytes, but as text. No character is cut in two. */
  read(options: WaitOptions = {}): Promise<string> {
    return this.#until("output", options, () => {
      const text = this.#takeText();
      return text !== "" || this.#ended ? text : undefined;
    });
  }

  /** Returns the text up to and including marker, or without it if the stream ends or 16 MiB come first. */
  readUntil(marker: string, options: WaitOptions = {}): Promise<string> {
    return this.#until(JSON.stringify(marker), options, () => {
      const found = this.#pending.indexOf(marker);
      if (found >= 0) {
        return this.#takeText(found + Buffer.byteLength(marker));
      }
      return this.#ended || this.#pending.length >= maxPending ? this.#takeText() : undefined;
    });
  }

  /** Returns the next line with its newline. It is empty only at the end of the stream. */
  readLine(options: WaitOptions = {}): Promise<string> {
    return this.readUntil("\n", options);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<string, void, undefined> {
    for (let line = await this.readLine(); line !== ""; line = await this.readLine()) {
      yield line;
    }
  }

  /** @internal Returns all that the server has of an ended stream, and whether that lacks its start. */
  async buffered(): Promise<{ data: Buffer; cut: boolean }> {
    const pieces: Buffer[] = [];
    let chunk = { data: "", next: 0, ended: false };
    while (!chunk.ended) {
      chunk = await this.#chunk(chunk.next, new Deadline({}));
      pieces.push(Buffer.from(chunk.data, "base64"));
    }
    const data = Buffer.concat(pieces);
    return { data, cut: data.length < chunk.next };
  }

  /** Fetches output until attempt returns something. */
  async #until<T>(what: string, options: WaitOptions, attempt: () => T | undefined): Promise<T> {
    const deadline = new Deadline(options);
    options.signal?.throwIfAborted();
    const read = async (): Promise<T> => {
      for (let fetched = false; ; fetched = true) {
        const value = attempt();
        if (value !== undefined) {
          return value;
        }
        if (fetched) {
          deadline.check(what);
        }
        const chunk = await this.#chunk(this.#offset, deadline);
        this.dropped += chunk.offset - this.#offset;
        this.#pending = Buffer.concat([this.#pending, Buffer.from(chunk.data, "base64")]);
        [this.#offset, this.#ended] = [chunk.next, chunk.ended];
      }
    };
    return this.#turns.take(read, (readers) => deadline.waitFor(readers));
  }

  #chunk(offset: number, deadline: Deadline): Promise<wire.Chunk> {
    const query = { stream: this.#stream, offset, wait: deadline.nextPoll(), encoding: "base64" };
    return this.#routes.call("GET", this.#route, { query, signal: deadline.signal });
  }

  #take(size: number = this.#pending.length): Buffer {
    const data = this.#pending.subarray(0, size);
    this.#pending = this.#pending.subarray(size);
    return data;
  }

  #takeText(size?: number): string {
    const data = this.#take(size);
    return this.#ended && this.#pending.length === 0 ? this.#decoder.end(data) : this.#decoder.write(data);
  }
}

/** A process in a sandbox. It goes on when its client leaves, and `Sandbox.process` finds it again. */
export class Process {
  readonly id: string;
  readonly command: readonly string[];
  readonly pty: boolean;
  /** With a terminal, this has all the output. */
  readonly stdout: Output;
  readonly stderr: Output;
  readonly #routes: Routes;
  readonly #route: string;
  readonly #writes = new Turns();

  /** @internal */
  constructor(routes: Routes, description: wire.Process) {
    this.#routes = routes;
    this.#route = `/processes/${encodeURIComponent(description.id)}`;
    this.id = description.id;
    this.command = description.command;
    this.pty = description.pty;
    this.stdout = new Output(routes, this.#route, "stdout");
    this.stderr = new Output(routes, this.#route, "stderr");
  }

  /** Asks the server whether the process has yet to end. */
  async isRunning(): Promise<boolean> {
    return (await this.#routes.call<wire.Process>("GET", this.#route)).running;
  }

  /** Writes to its stdin, after all earlier writes. This waits while the process does not read. */
  async write(data: string | Uint8Array): Promise<void> {
    await this.#writes.take(() => this.#routes.send("POST", `${this.#route}/stdin`, { body: data }));
  }

  /** Ends its input, after all earlier writes. */
  async closeStdin(): Promise<void> {
    await this.#writes.take(() => this.#routes.send("POST", `${this.#route}/stdin`, { query: { close: true } }));
  }

  /** Sends a signal, given as "TERM", "SIGTERM" or 15. */
  async signal(signal: string | number): Promise<void> {
    await this.#routes.send("POST", `${this.#route}/signal`, { json: { signal: String(signal).replace(/^SIG/, "") } });
  }

  /** Sends SIGKILL. The result and the output can still be read. */
  kill(): Promise<void> {
    return this.signal("KILL");
  }

  /**
   * Sends SIGTERM to it and its descendants, and SIGKILL after grace seconds. This does not wait.
   * The default grace is the policy's `limits.kill_after`.
   */
  async cancel(options: { grace?: number } = {}): Promise<void> {
    checkOptions(options, ["grace"]);
    await this.#routes.send("POST", `${this.#route}/cancel`, { json: options });
  }

  /** Changes the size of its terminal. */
  async resize(rows: number, columns: number): Promise<void> {
    await this.#routes.send("POST", `${this.#route}/resize`, { json: { rows, columns } });
  }

  /** Waits for its end. The result has all the output that the server still keeps, whether or not it has been read. */
  async wait(options: WaitOptions = {}): Promise<Result> {
    const deadline = new Deadline(options);
    for (;;) {
      const request = { query: { wait: deadline.nextPoll() }, signal: options.signal };
      const { report } = await this.#routes.call<wire.Process>("GET", this.#route, request);
      if (report) {
        const [stdout, stderr] = await Promise.all([this.stdout.buffered(), this.stderr.buffered()]);
        return parseResult(report, stdout.data, stderr.data, stdout.cut || stderr.cut);
      }
      deadline.check("the process to end");
    }
  }

  /** Kills the process and what it has left running, and has the server forget it. It may be gone already. */
  async close(): Promise<void> {
    try {
      await this.#routes.send("DELETE", this.#route);
    } catch (error) {
      if (!(error instanceof NotFoundError || error instanceof ClosedError)) {
        throw error;
      }
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
