// The files of a sandbox.

import type { IncomingHttpHeaders } from "node:http";

import { IsolateError, NotFoundError } from "./errors.js";
import { collect, type Pieces, type Request } from "./http.js";
import { checkOptions } from "./options.js";
import type { Routes } from "./routes.js";
import type { Entry, FileInfo, Listing, Violation } from "./values.js";
import type * as wire from "./wire.js";

/** Text, bytes, or pieces of them, as a readable stream gives. Pieces are streamed. */
export type Content = string | Uint8Array | Pieces;

/** Which bytes of a file to read: at most length, from offset on. */
export interface RangeOptions {
  offset?: number;
  length?: number;
}

const pastTheEnd = 416;

/**
 * The file calls of a Sandbox. Paths are the sandbox's, and relative ones start at its workdir. The
 * rules for its commands apply, and a refusal is a DeniedError. What is read has the policy's secrets masked.
 * A call that changes files returns what the checks after a command would find, such as a planted git hook.
 */
export class Files {
  readonly #routes: Routes;

  /** @internal */
  constructor(routes: Routes) {
    this.#routes = routes;
  }

  /** Returns a file as text. It throws a TypeError for one that is not UTF-8. */
  async readFile(path: string): Promise<string> {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await this.readBytes(path));
  }

  /** Returns a file, or a part of it. */
  readBytes(path: string, range: RangeOptions = {}): Promise<Buffer> {
    return collect(this.readChunks(path, range));
  }

  /** Like readBytes, but piece by piece, for a file that should not be held in memory. */
  async *readChunks(path: string, options: RangeOptions = {}): AsyncGenerator<Buffer, void, undefined> {
    checkOptions(options, ["offset", "length"]);
    const { offset = 0, length } = options;
    if (![offset, length ?? 0].every((n) => Number.isSafeInteger(n) && n >= 0)) {
      throw new RangeError("offset and length must be whole numbers from 0");
    }
    if (length === 0) {
      return;
    }
    const range = `bytes=${offset}-${length === undefined ? "" : offset + length - 1}`;
    try {
      yield* this.#routes.open("GET", "/content", { query: { path }, headers: offset || length ? { range } : {} });
    } catch (error) {
      if (!(error instanceof IsolateError && error.status === pastTheEnd)) {
        throw error;
      }
    }
  }

  /** Replaces a file's content, or creates it and the folders on the way. */
  async writeFile(path: string, content: Content): Promise<Violation[]> {
    return this.#change("PUT", "/file", { query: { path }, body: checkContent(content) });
  }

  /** Returns a folder as a tar archive, piece by piece. Unpack it as you would a stranger's. */
  readTar(path = "."): AsyncGenerator<Buffer, void, undefined> {
    const onHeaders = (headers: IncomingHttpHeaders): void => {
      const omitted = Number(headers["isolate-omitted"]);
      if (omitted > 0) {
        this.#routes.client.onNotice(`the archive of "${path}" leaves out ${omitted} entries that cannot be read`);
      }
    };
    return this.#routes.open("GET", "/tar", { query: { path }, onHeaders });
  }

  /** Unpacks a tar archive into a folder. */
  async writeTar(path: string, archive: Content): Promise<Violation[]> {
    return this.#change("PUT", "/tar", { query: { path }, body: checkContent(archive) });
  }

  /** Returns the entries of a folder. */
  async listDir(path = "."): Promise<Listing> {
    const listing = await this.#routes.call<wire.Listing>("GET", "/dir", { query: { path } });
    return { entries: listing.entries.map(parseEntry), truncated: listing.truncated, violations: listing.violations };
  }

  /** Describes a path. A symlink at its end is described, and not followed. */
  async stat(path: string): Promise<FileInfo> {
    const info = await this.#routes.call<wire.FileInfo>("GET", "/stat", { query: { path } });
    return { ...parseEntry(info), mode: info.mode, target: info.target || null };
  }

  /** Reports whether something is at path. A path that a rule hides throws a DeniedError. */
  async exists(path: string): Promise<boolean> {
    try {
      await this.stat(path);
      return true;
    } catch (error) {
      if (error instanceof NotFoundError) {
        return false;
      }
      throw error;
    }
  }

  /** Makes a folder and its parents. It may exist already. */
  makeDir(path: string): Promise<Violation[]> {
    return this.#change("POST", "/dir", { query: { path } });
  }

  /** Moves a file or a folder. */
  rename(from: string, to: string): Promise<Violation[]> {
    return this.#change("POST", "/rename", { json: { from, to } });
  }

  /** Removes a file or an empty folder, or with recursive a folder and all that is in it. */
  async remove(path: string, options: { recursive?: boolean } = {}): Promise<Violation[]> {
    checkOptions(options, ["recursive"]);
    return this.#change("DELETE", "/file", { query: { path, recursive: options.recursive } });
  }

  async #change(method: string, route: string, request: Request): Promise<Violation[]> {
    return (await this.#routes.call<{ violations: Violation[] }>(method, route, request)).violations;
  }
}

/** Refuses what is no content. Undefined, above all, would be sent as no bytes and empty the file. */
function checkContent(content: Content): Content {
  // Text and bytes can be iterated too.
  const boxed = Object(content) as object;
  if (!(Symbol.iterator in boxed || Symbol.asyncIterator in boxed)) {
    throw new TypeError("the content must be a string, a Uint8Array, or a stream or other iterable of them");
  }
  return content;
}

function parseEntry({ name, type, size, modified }: wire.Entry): Entry {
  return { name, type, size, modified: new Date(modified) };
}
