// The errors of this package, and which answer of the server gives which.

import type { Result, Violation } from "./values.js";
import type * as wire from "./wire.js";

/** The base of every error here. Its message is isolate's own, where there is one. */
export class IsolateError extends Error {
  override name = this.constructor.name;
  /** The HTTP status, if the server refused a request. */
  status: number | undefined;
}

/** The server or the sandbox could not start: no binary, a bad policy, or a host that lacks something. */
export class StartError extends IsolateError {}

/** There is no server at the address, or it went away. A call that was under way may have taken effect. */
export class UnreachableError extends IsolateError {}

/** There is no such file, process or sandbox. */
export class NotFoundError extends IsolateError {}

/** The sandbox was closed, by this client, by another, or because its time was up. */
export class ClosedError extends IsolateError {}

/** The server is at one of its limits, or is stopping. */
export class BusyError extends IsolateError {}

/** A wait for a process or for its output ran out. The process goes on. */
export class WaitTimeoutError extends IsolateError {}

/** The policy forbids a command, a path or a wider policy. */
export class DeniedError extends IsolateError {
  constructor(
    text: string,
    /** What would allow it, if anything would. */
    readonly hint: string,
    readonly violations: readonly Violation[],
    /** The command that was refused, as `Sandbox.allowCommand` takes it. */
    readonly command: string | undefined,
  ) {
    const detail = violations[0]?.detail ?? "";
    super([text, text.includes(detail) ? "" : detail, hint].filter(Boolean).join("\n  "));
  }
}

/** The sandbox is closed, but not all its writes were merged. */
export class ConflictError extends IsolateError {
  constructor(
    text: string,
    /** The id of the delta that keeps the rest, as `isolate delta` takes it. */
    readonly delta: string | null,
    readonly violations: readonly Violation[],
  ) {
    super([text, ...violations.filter((v) => v.kind === "conflict").map((v) => v.detail)].join("\n  "));
  }
}

/** A command that was run with `check` did not exit with 0. */
export class CommandError extends IsolateError {
  constructor(readonly result: Result) {
    const denials = result.violations.map((v) => `${v.detail}: ${v.hint}`);
    const causes = [result.error, result.stderr.slice(-2000).trimEnd(), ...denials];
    super([`exit code ${result.exitCode} (${result.status})`, ...causes].filter(Boolean).join("\n"));
  }
}

const byStatus = new Map<number, typeof IsolateError>([
  [404, NotFoundError],
  [410, ClosedError],
  [422, StartError],
  [429, BusyError],
  [503, BusyError],
]);

/** Returns the error for an answer with a status of 300 or more. */
export function refusal(status: number, problem: wire.Problem): IsolateError {
  const text = problem.error ?? `the server answered with status ${status}`;
  const violations = problem.violations ?? [];
  let error: IsolateError;
  if (status === 403) {
    error = new DeniedError(text, problem.hint ?? "", violations, problem.command);
  } else if (problem.unmerged) {
    error = new ConflictError(text, problem.delta ?? null, violations);
  } else {
    error = new (byStatus.get(status) ?? IsolateError)(text);
  }
  error.status = status;
  return error;
}
