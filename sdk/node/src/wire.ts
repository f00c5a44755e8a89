// The server's JSON, as far as this package reads it. The server's openapi.json has the rest.

import type { Connection, FileType, Violation } from "./values.js";

export interface Report {
  status: string;
  exit_code: number;
  signal: number | null;
  cancelled?: boolean;
  error?: string;
  duration_ms: number;
  cpu_ms: number | null;
  peak_memory_bytes: number | null;
  connections: Connection[];
  violations: Violation[];
}

export interface CapturedReport extends Report {
  stdout: string;
  stderr: string;
  truncated: boolean;
}

export interface Event {
  stdout?: string;
  stderr?: string;
  report?: Report;
}

export interface Sandbox {
  id: string;
  root: string;
  workdir: string;
  created: string;
  notices?: string[];
  metadata?: Record<string, string> | null;
  expires?: string | null;
  published?: { host: number; inside: number }[] | null;
}

export interface Closed {
  delta: string | null;
  violations: Violation[];
  connections: Connection[];
}

export interface Problem {
  error?: string;
  hint?: string;
  command?: string;
  violations?: Violation[];
  unmerged?: boolean;
  delta?: string | null;
}

export interface Process {
  id: string;
  command: string[];
  pty: boolean;
  running: boolean;
  report?: Report | null;
}

export interface Chunk {
  data: string;
  offset: number;
  next: number;
  ended: boolean;
}

export interface Entry {
  name: string;
  type: FileType;
  size: number;
  modified: string;
}

export interface FileInfo extends Entry {
  mode: number;
  target?: string;
}

export interface Listing {
  entries: Entry[];
  truncated: boolean;
  violations: Violation[];
}
