// One sandbox: its commands, its processes, its writes and its end.

import { ClosedError, ConflictError } from "./errors.js";
import { Files } from "./files.js";
import { Client } from "./http.js";
import { checkOptions } from "./options.js";
import { type OnNotice, PrivateServer, type ServerOptions, serverOptions } from "./private.js";
import { Process, type StartOptions } from "./process.js";
import { Routes } from "./routes.js";
import { run, type RunOptions } from "./run.js";
import { Turns } from "./turns.js";
import { type Command, commandFields, type Fields, type Policy, type Result, type Summary } from "./values.js";
import type * as wire from "./wire.js";

/** How to reach a server that is running. */
export interface ConnectOptions {
  /** By default it is `$ISOLATE_TOKEN`. */
  token?: string;
  /** By default, what isolate says as a sandbox starts goes to `console.warn`. */
  onNotice?: OnNotice;
}

/** How to create a sandbox on a server. */
export interface CreateOptions {
  /** It can only narrow the server's. A wider one is a DeniedError. */
  policy?: Policy;
  /** Give it an empty folder in the place of the server's workspace. */
  privateWorkspace?: boolean;
  /** Variables whose values are masked in all output. */
  secrets?: Readonly<Record<string, string>>;
  /** Yours, to find it by. */
  metadata?: Readonly<Record<string, string>>;
  /** The seconds after which the server closes it. */
  lifetime?: number;
}

/** How to start a sandbox on a private server. */
export type LocalOptions = ServerOptions & Pick<CreateOptions, "secrets" | "metadata" | "lifetime">;

export const connectOptions = ["token", "onNotice"] as const;
export const createOptions = ["policy", "privateWorkspace", "secrets", "metadata", "lifetime"] as const;

/** Starts a server that belongs to this process, and returns its client. */
export async function startPrivate(workspace: string | undefined, options: ServerOptions): Promise<Client> {
  return new Client(await PrivateServer.start(workspace, options), "", options.onNotice);
}

export async function create(client: Client, options: CreateOptions): Promise<wire.Sandbox> {
  const { policy, secrets, metadata, lifetime } = options;
  const json = { policy, secrets, metadata, lifetime, workspace: options.privateWorkspace ? "private" : undefined };
  const description = await client.call<wire.Sandbox>("POST", "/api/sandboxes", { json });
  for (const notice of description.notices ?? []) {
    client.onNotice(notice);
  }
  return description;
}

export async function find(client: Client, id: string): Promise<wire.Sandbox> {
  if (!id) {
    throw new TypeError("the sandbox's id is empty");
  }
  return client.call("GET", new Routes(client, id).path);
}

/**
 * A running sandbox. Its files and background processes last from one call to the next.
 *
 * Get one from `fromLocal`, `connect` or `attach`, or from a Server. `await using` closes a sandbox
 * that this object created, and leaves one running that it only attached to.
 */
export class Sandbox extends Files {
  readonly id: string;
  /** Where its server listens, as `attach` and `isolate run --socket` take it. */
  readonly address: string;
  /** The workspace, if it has one. */
  readonly root: string | null;
  readonly workdir: string;
  readonly metadata: Readonly<Record<string, string>>;
  readonly created: Date;
  /** When its lifetime ends, if it has one. */
  readonly expires: Date | null;
  /** For each published port inside, the port on the host's loopback that leads to it. */
  readonly ports: ReadonlyMap<number, number>;
  /** What isolate had to say as the sandbox started. */
  readonly notices: readonly string[];
  readonly #routes: Routes;
  readonly #role: { created: boolean; ownsClient: boolean };
  readonly #ending = new Turns();
  #summary: Summary | null = null;

  /** @internal */
  constructor(client: Client, description: wire.Sandbox, role: { created: boolean; ownsClient: boolean }) {
    const routes = new Routes(client, description.id);
    super(routes);
    this.#routes = routes;
    this.#role = role;
    this.id = description.id;
    this.address = client.address;
    this.root = description.root || null;
    this.workdir = description.workdir;
    this.metadata = description.metadata ?? {};
    this.created = new Date(description.created);
    this.expires = description.expires ? new Date(description.expires) : null;
    this.ports = new Map(description.published?.map((port) => [port.inside, port.host]));
    this.notices = description.notices ?? [];
  }

  /**
   * Starts a sandbox on a private server, which ends with it, or with this process.
   * Without a workspace it gets an empty folder in memory, which is gone when it closes.
   */
  static async fromLocal(workspace?: string, options: LocalOptions = {}): Promise<Sandbox> {
    checkOptions(options, [...serverOptions, "secrets", "metadata", "lifetime"]);
    const client = await startPrivate(workspace, options);
    try {
      const privateWorkspace = workspace === undefined;
      const description = await create(client, { ...options, policy: undefined, privateWorkspace });
      return new Sandbox(client, description, { created: true, ownsClient: true });
    } catch (error) {
      await client.close();
      throw error;
    }
  }

  /** Creates a sandbox on a server that is running. `Server.connect` describes the address. */
  static async connect(address?: string, options: ConnectOptions & CreateOptions = {}): Promise<Sandbox> {
    checkOptions(options, [...connectOptions, ...createOptions]);
    const client = new Client(address, options.token, options.onNotice);
    return new Sandbox(client, await create(client, options), { created: true, ownsClient: true });
  }

  /** Returns a sandbox that exists, or throws a NotFoundError. `Server.connect` describes the address. */
  static async attach(id: string, address?: string, options: ConnectOptions = {}): Promise<Sandbox> {
    checkOptions(options, connectOptions);
    const client = new Client(address, options.token, options.onNotice);
    return new Sandbox(client, await find(client, id), { created: false, ownsClient: true });
  }

  /**
   * Runs a shell script, or a program and its arguments, and waits for its end. A command that fails
   * or passes a limit gives a Result. One that the policy keeps from starting throws a DeniedError.
   */
  run(command: Command, options: RunOptions = {}): Promise<Result> {
    return run(this.#routes, command, options);
  }

  /** Starts a command as run does, and does not wait for it. */
  async start(command: Command, options: StartOptions = {}): Promise<Process> {
    checkOptions(options, ["env", "workdir", "timeout", "pty", "rows", "columns"]);
    const { timeout, pty, rows, columns } = options;
    const json = { ...commandFields(command, options), timeout, pty, rows, columns };
    return new Process(this.#routes, await this.#routes.call("POST", "/processes", { json }));
  }

  /** Returns the processes that any client has started here, running or ended. */
  async processes(): Promise<Process[]> {
    const { processes } = await this.#routes.call<{ processes: wire.Process[] }>("GET", "/processes");
    return processes.map((description) => new Process(this.#routes, description));
  }

  /** Returns a process by its id, or throws a NotFoundError. */
  async process(id: string): Promise<Process> {
    return new Process(this.#routes, await this.#routes.call("GET", `/processes/${encodeURIComponent(id)}`));
  }

  /** Lets exactly this command past the scanner in this sandbox, once a person has approved it. */
  async allowCommand(command: string): Promise<void> {
    await this.#routes.client.call("POST", "/api/shell/allowlist", { json: { command, sandbox_id: this.id } });
  }

  /** Returns a line for each changed path. The policy's `sandbox.writes` must be "keep" or "apply". */
  async changes(): Promise<string[]> {
    return (await this.#routes.call<{ changes: string[] }>("GET", "/changes")).changes;
  }

  /** Returns the changes as a patch, for reading. Bytes that are not UTF-8 are replaced. */
  async diff(): Promise<string> {
    return (await this.diffBytes()).toString();
  }

  /** Returns the changes as a patch, exactly, for `git apply`. */
  diffBytes(): Promise<Buffer> {
    return this.#routes.send("GET", "/diff");
  }

  /**
   * Closes the sandbox, and merges its changes into the workspace. If the host has changed the same
   * files, this throws a ConflictError, unless force is set.
   */
  async commit(options: { force?: boolean } = {}): Promise<Summary> {
    checkOptions(options, ["force"]);
    return this.#end("POST", "/commit", options);
  }

  /** Closes the sandbox, and drops its changes. */
  discard(): Promise<Summary> {
    return this.#end("POST", "/discard");
  }

  /**
   * Closes the sandbox, which kills its processes. Its writes go as `sandbox.writes` says.
   * It may be called again. It returns null if the sandbox was closed in some other way.
   */
  async close(): Promise<Summary | null> {
    try {
      return await this.#end("DELETE", "");
    } catch (error) {
      await this.#release();
      if (error instanceof ClosedError) {
        return this.#summary;
      }
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await (this.#role.created ? this.close() : this.#release());
  }

  #end(method: string, route: string, json?: Fields): Promise<Summary> {
    return this.#ending.take(async () => {
      try {
        const { delta, violations, connections } = await this.#routes.call<wire.Closed>(method, route, { json });
        this.#summary = { delta, violations, connections };
      } catch (error) {
        if (error instanceof ConflictError) {
          await this.#release();
        }
        throw error;
      }
      await this.#release();
      return this.#summary;
    });
  }

  async #release(): Promise<void> {
    if (this.#role.ownsClient) {
      await this.#routes.client.close();
    }
  }
}
