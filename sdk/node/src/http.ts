// Requests to a server, over connections that are kept for the next call.

import { closeSync, openSync } from "node:fs";
import { Agent, type ClientRequest, type IncomingMessage, request as httpRequest } from "node:http";
import { connect, type Socket } from "node:net";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";

import { ClosedError, refusal, UnreachableError } from "./errors.js";
import { toJson } from "./options.js";
import type { OnNotice, PrivateServer } from "./private.js";
import type { Fields } from "./values.js";
import type * as wire from "./wire.js";

/** Pieces of a body, which are sent as they come. */
export type Pieces = AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;

/** What a request has beside its method and path. */
export interface Request {
  query?: Readonly<Record<string, string | number | boolean | undefined>>;
  json?: Fields;
  body?: string | Uint8Array | Pieces;
  headers?: Readonly<Record<string, string>>;
  signal?: AbortSignal;
  /** Is given the headers of a successful answer. */
  onHeaders?: (headers: IncomingMessage["headers"]) => void;
}

// The server closes a connection after two idle minutes, and must not do so as a request sets out.
const maxIdleMilliseconds = 60_000;
const maxIdleConnections = 16;
const maxSocketPath = 107;

/** Sends requests to one server. Each call has a connection to itself for as long as it lasts. */
export class Client {
  readonly address: string;
  readonly #agent = new Agent({ keepAlive: true, maxFreeSockets: maxIdleConnections, timeout: maxIdleMilliseconds });
  readonly #headers: Readonly<Record<string, string>>;
  readonly #own: PrivateServer | undefined;
  #closed = false;

  /** The client of a private server owns it, and ends it when it is closed. */
  constructor(
    server: string | PrivateServer = defaultSocket(),
    token: string = process.env.ISOLATE_TOKEN ?? "",
    readonly onNotice: OnNotice = console.warn,
  ) {
    this.#own = typeof server === "string" ? undefined : server;
    const address = typeof server === "string" ? server : server.socket;
    const tcp = loopback(address);
    this.address = tcp === undefined ? resolve(address) : address;
    this.#headers = token.trim() === "" ? {} : { Authorization: `Bearer ${token.trim()}` };
    const createConnection = (_: unknown, fail: (error: unknown) => void): Socket | undefined => {
      try {
        return tcp === undefined ? connectUnix(this.address) : connect(tcp);
      } catch (error) {
        fail(error);
        return undefined;
      }
    };
    Object.assign(this.#agent, { createConnection });
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#agent.destroy();
    await this.#own?.stop();
  }

  /** Sends a request, and returns the JSON of its answer. */
  async call<T>(method: string, path: string, request: Request = {}): Promise<T> {
    return JSON.parse((await collect(this.open(method, path, request))).toString()) as T;
  }

  /** Sends a request, and yields its answer piece by piece. To leave early hangs up, which ends the call. */
  async *open(method: string, path: string, request: Request): AsyncGenerator<Buffer, void, undefined> {
    if (this.#closed) {
      throw new ClosedError("the client is closed");
    }
    request.signal?.throwIfAborted();
    const body = request.json === undefined ? request.body : toJson(request.json);
    const headers = { ...this.#headers, ...request.headers };
    const outgoing = httpRequest({ agent: this.#agent, method, path: path + queryOf(request), headers });
    const abort = (): void => {
      outgoing.destroy();
    };
    request.signal?.addEventListener("abort", abort);
    try {
      const response = await this.#send(outgoing, { ...request, body });
      const status = response.statusCode ?? 0;
      if (status >= 300) {
        throw refusal(status, parseProblem((await collect(this.#read(response, request))).toString()));
      }
      request.onHeaders?.(response.headers);
      yield* this.#read(response, request);
    } finally {
      request.signal?.removeEventListener("abort", abort);
      if (!outgoing.writableFinished) {
        abort(); // the server has answered an upload without taking all of it
      }
    }
  }

  /** Returns the error for a connection that failed. */
  async lost(cause: unknown): Promise<Error> {
    if (this.#closed) {
      return new ClosedError("the client was closed during the call");
    }
    const reason = cause instanceof Error ? cause.message : String(cause);
    const lastWords = (await this.#own?.lastWords()) ?? "";
    const message = `cannot reach the server at ${this.address}: ${reason}\n${lastWords}`;
    return new UnreachableError(message.trimEnd(), { cause });
  }

  /** Returns the start of the answer. An error in making the body is the caller's, and passes unchanged. */
  async #send(outgoing: ClientRequest, request: Request): Promise<IncomingMessage> {
    const answered = new Promise<IncomingMessage>((done, fail) => {
      outgoing.on("response", done).on("error", fail);
    }).catch(async (cause: unknown) => {
      request.signal?.throwIfAborted();
      throw await this.lost(cause);
    });
    const { body } = request;
    if (body === undefined || typeof body === "string" || body instanceof Uint8Array) {
      outgoing.end(body);
      return answered;
    }
    return Promise.race([answered, upload(outgoing, body).then(() => answered)]);
  }

  async *#read(response: IncomingMessage, request: Request): AsyncGenerator<Buffer, void, undefined> {
    try {
      yield* response as AsyncIterable<Buffer>;
    } catch (cause) {
      request.signal?.throwIfAborted();
      throw await this.lost(cause);
    }
  }
}

/** Returns all the pieces as one. */
export async function collect(pieces: AsyncIterable<Buffer>): Promise<Buffer> {
  const all: Buffer[] = [];
  for await (const piece of pieces) {
    all.push(piece);
  }
  return Buffer.concat(all);
}

/** Sends pieces no faster than the server takes them, and stops if the request is destroyed. */
async function upload(outgoing: ClientRequest, pieces: Pieces): Promise<void> {
  let resume = (): void => undefined;
  for (const event of ["drain", "close"]) {
    outgoing.on(event, () => {
      resume();
    });
  }
  for await (const piece of pieces) {
    if (outgoing.destroyed) {
      return;
    }
    if (!outgoing.write(piece)) {
      await new Promise<void>((done) => (resume = done));
    }
  }
  outgoing.end();
}

function queryOf({ query = {} }: Request): string {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) {
      given.set(name, String(value));
    }
  }
  const text = given.toString();
  return text && `?${text}`;
}

function parseProblem(text: string): wire.Problem {
  try {
    return { ...(JSON.parse(text) as wire.Problem) };
  } catch {
    return text === "" ? {} : { error: text.slice(0, 500).trim() };
  }
}

function defaultSocket(): string {
  const state = process.env.XDG_STATE_HOME ?? "";
  const base = isAbsolute(state) ? state : join(homedir(), ".local/state");
  return process.env.ISOLATE_SOCKET || join(base, "isolate/server.sock");
}

/** Returns the host and port that address names, or undefined if it is a socket's path. */
function loopback(address: string): { host: string; port: number; noDelay: true } | undefined {
  if (!address.includes("://") && !/^[^/]+:\d+$/.test(address)) {
    return undefined;
  }
  const url = new URL(address.includes("://") ? address : `http://${address}`);
  if (url.protocol !== "http:" || !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
    throw new TypeError(`"${address}" is not a loopback address such as http://127.0.0.1:7077, and the API has no TLS`);
  }
  // To the server too, localhost is 127.0.0.1.
  const host = url.hostname.replace("localhost", "127.0.0.1").replace("[::1]", "::1");
  return { host, port: Number(url.port || 80), noDelay: true };
}

/** Names a socket through its open folder if its path is longer than an address can be. */
function connectUnix(path: string): Socket {
  if (Buffer.byteLength(path) <= maxSocketPath) {
    return connect(path);
  }
  const folder = openSync(dirname(path), "r");
  return connect(`/proc/self/fd/${folder}/${basename(path)}`).once("close", () => {
    closeSync(folder);
  });
}
