/**
 * Run untrusted commands in an isolate sandbox.
 *
 * ```ts
 * await using sandbox = await Sandbox.fromLocal("./project", { policy: { limits: { timeout: "10m" } } });
 * console.log((await sandbox.run("make test")).stdout);
 * ```
 *
 * Calls may overlap, on any object here. All times are in seconds.
 */

export {
  BusyError,
  ClosedError,
  CommandError,
  ConflictError,
  DeniedError,
  IsolateError,
  NotFoundError,
  StartError,
  UnreachableError,
  WaitTimeoutError,
} from "./errors.js";
export type { Content, RangeOptions } from "./files.js";
export type { ServerOptions } from "./private.js";
export { Output, Process } from "./process.js";
export type { StartOptions, WaitOptions } from "./process.js";
export type { RunOptions } from "./run.js";
export { Sandbox } from "./sandbox.js";
export type { ConnectOptions, CreateOptions, LocalOptions } from "./sandbox.js";
export { Server } from "./server.js";
export type {
  Command,
  Connection,
  Entry,
  FileInfo,
  Health,
  Listing,
  Policy,
  Result,
  Summary,
  Violation,
} from "./values.js";
