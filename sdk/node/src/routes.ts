import { ClosedError, NotFoundError } from "./errors.js";
import { type Client, collect, type Request } from "./http.js";

/** Sends requests beneath /api/sandboxes/{id}, and throws a ClosedError once that sandbox has gone. */
export class Routes {
  readonly path: string;

  constructor(
    readonly client: Client,
    readonly sandboxId: string,
  ) {
    this.path = `/api/sandboxes/${encodeURIComponent(sandboxId)}`;
  }

  /** Sends a request, and returns the JSON of its answer. */
  async call<T>(method: string, route: string, request: Request = {}): Promise<T> {
    return JSON.parse((await this.send(method, route, request)).toString()) as T;
  }

  /** Sends a request, and returns its answer as it is. */
  send(method: string, route: string, request: Request = {}): Promise<Buffer> {
    return collect(this.open(method, route, request));
  }

  /** Sends a request, and yields its answer piece by piece. */
  async *open(method: string, route: string, request: Request): AsyncGenerator<Buffer, void, undefined> {
    try {
      yield* this.client.open(method, this.path + route, request);
    } catch (error) {
      // A missing file and a missing sandbox have the same status.
      if (error instanceof NotFoundError) {
        await this.checkOpen();
      }
      throw error;
    }
  }

  /** Throws a ClosedError if the sandbox has gone. */
  async checkOpen(): Promise<void> {
    try {
      await this.client.call("GET", this.path);
    } catch (error) {
      throw error instanceof NotFoundError ? new ClosedError(`the sandbox ${this.sandboxId} is closed`) : error;
    }
  }
}
