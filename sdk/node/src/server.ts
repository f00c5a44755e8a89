import { Client } from "./http.js";
import { checkOptions } from "./options.js";
import { type ServerOptions, serverOptions } from "./private.js";
import { connectOptions, create, createOptions, find, Sandbox, startPrivate } from "./sandbox.js";
import type { ConnectOptions, CreateOptions } from "./sandbox.js";
import type { Health } from "./values.js";
import type * as wire from "./wire.js";

/**
 * An `isolate serve`, for programs that hold several sandboxes. Its policy is a ceiling, which each
 * sandbox can only narrow.
 */
export class Server {
  /** The socket's path, or the URL. */
  readonly address: string;
  readonly #client: Client;

  private constructor(client: Client) {
    this.#client = client;
    this.address = client.address;
  }

  /** Starts a private server, or throws a StartError. It ends with this process, even if that is killed. */
  static async start(workspace?: string, options: ServerOptions = {}): Promise<Server> {
    checkOptions(options, serverOptions);
    return new Server(await startPrivate(workspace, options));
  }

  /**
   * Returns a server that is running. Nothing is sent until the first call.
   *
   * The address is a socket's path, or a loopback URL such as "http://127.0.0.1:7077". As on the
   * command line, it defaults to `$ISOLATE_SOCKET`, else the default socket.
   */
  static connect(address?: string, options: ConnectOptions = {}): Server {
    checkOptions(options, connectOptions);
    return new Server(new Client(address, options.token, options.onNotice));
  }

  /** Starts a sandbox. */
  async create(options: CreateOptions = {}): Promise<Sandbox> {
    checkOptions(options, createOptions);
    return new Sandbox(this.#client, await create(this.#client, options), { created: true, ownsClient: false });
  }

  /** Returns a sandbox that exists, or throws a NotFoundError. */
  async attach(id: string): Promise<Sandbox> {
    return this.#attached(await find(this.#client, id));
  }

  /** Returns the sandboxes that have all of this metadata, as attach would. */
  async sandboxes(metadata: Readonly<Record<string, string>> = {}): Promise<Sandbox[]> {
    const wanted = Object.entries(metadata);
    const query = { metadata: wanted[0]?.join("=") };
    const { sandboxes } = await this.#client.call<{ sandboxes: wire.Sandbox[] }>("GET", "/api/sandboxes", { query });
    const found = sandboxes.map((description) => this.#attached(description));
    return found.filter((sandbox) => wanted.every(([key, value]) => sandbox.metadata[key] === value));
  }

  /** Returns the server's state. It throws a BusyError if the server is stopping. */
  async health(): Promise<Health> {
    const { version, sandboxes } = await this.#client.call<Health>("GET", "/api/health");
    return { version, sandboxes };
  }

  /** Ends a private server and its sandboxes. Any other server keeps its sandboxes. */
  close(): Promise<void> {
    return this.#client.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #attached(description: wire.Sandbox): Sandbox {
    return new Sandbox(this.#client, description, { created: false, ownsClient: false });
  }
}
