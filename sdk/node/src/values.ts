// The values that calls take and return.

import type * as wire from "./wire.js";

export type Json = null | boolean | number | string | readonly Json[] | Fields;

/** A JSON object. A field that is undefined is left out. */
export interface Fields {
  readonly [name: string]: Json | undefined;
}

/** The keys of a policy file, spelt as they are there, such as `{ limits: { cpu_time: 10 } }`. */
export type Policy = Fields;

/** A shell script, or a program and its arguments. */
export type Command = string | readonly string[];

/** Where and with what a command runs. */
export interface CommandOptions {
  /** Variables to add. */
  env?: Readonly<Record<string, string>>;
  /** A folder in the sandbox to start in. */
  workdir?: string;
}

/**
 * Something that a command was denied, or did and should not have.
 * Its text may come from the command, so escape it before it reaches a terminal.
 */
export interface Violation {
  /** Such as "dangerous_command", "path", "network" or "prompt_injection". */
  readonly kind: string;
  readonly category: string;
  /** The command, path or host concerned. */
  readonly target: string;
  readonly detail: string;
  /** What would allow it. */
  readonly hint: string;
}

/** A host that a command reached. */
export interface Connection {
  readonly host: string;
  readonly port: number;
}

/** How a command ended, and what it wrote. */
export interface Result {
  /** Such as "exited", "signaled", "timeout" or "oom". */
  readonly status: string;
  /** The command's own, or as `isolate run` gives it: 124 for a limit, 128 plus a signal's number. */
  readonly exitCode: number;
  /** Whether the exit code is 0. */
  readonly ok: boolean;
  /** The output as text. Bytes that are not UTF-8 are replaced. */
  readonly stdout: string;
  readonly stderr: string;
  readonly stdoutBytes: Buffer;
  readonly stderrBytes: Buffer;
  /** Whether a part of the output is left out. */
  readonly truncated: boolean;
  readonly violations: readonly Violation[];
  readonly connections: readonly Connection[];
  readonly signal: number | null;
  /** Whether a client cancelled it. */
  readonly cancelled: boolean;
  /** The cause, if the command could not be started or supervised. */
  readonly error: string;
  /** Wall time in seconds. */
  readonly duration: number;
  /** In seconds, or null where it was not measured. */
  readonly cpuTime: number | null;
  /** In bytes, or null where it was not measured. */
  readonly peakMemory: number | null;
}

export type FileType = "file" | "dir" | "symlink" | "other";

/** A name in a folder. */
export interface Entry {
  readonly name: string;
  readonly type: FileType;
  readonly size: number;
  readonly modified: Date;
}

/** What is known of one path. */
export interface FileInfo extends Entry {
  /** The permission bits, such as 0o644. */
  readonly mode: number;
  /** Where a symlink points. */
  readonly target: string | null;
}

/** The entries of a folder, in order of name. */
export interface Listing {
  readonly entries: readonly Entry[];
  /** Whether the folder has more entries than the server lists. */
  readonly truncated: boolean;
  /** Names that look like prompt injection. */
  readonly violations: readonly Violation[];
}

/** What happened between a sandbox's commands, and as it closed. */
export interface Summary {
  /** The id of the writes that were kept for review, as `isolate delta` takes it. */
  readonly delta: string | null;
  readonly violations: readonly Violation[];
  readonly connections: readonly Connection[];
}

/** The state of a server that answers. */
export interface Health {
  readonly version: string;
  readonly sandboxes: number;
}

/** Returns the fields that a call and a process share. */
export function commandFields(command: Command, { env, workdir }: CommandOptions): Fields {
  return typeof command === "string" ? { command, env, workdir } : { argv: command, env, workdir };
}

export function parseResult(report: wire.Report, stdout: Buffer, stderr: Buffer, truncated: boolean): Result {
  return {
    status: report.status,
    exitCode: report.exit_code,
    ok: report.exit_code === 0,
    stdout: stdout.toString(),
    stderr: stderr.toString(),
    stdoutBytes: stdout,
    stderrBytes: stderr,
    truncated,
    violations: report.violations,
    connections: report.connections,
    signal: report.signal,
    cancelled: report.cancelled ?? false,
    error: report.error ?? "",
    duration: report.duration_ms / 1000,
    cpuTime: report.cpu_ms === null ? null : report.cpu_ms / 1000,
    peakMemory: report.peak_memory_bytes,
  };
}
