/** Waits for the end of earlier tasks. It may throw to give up, and its own task then never runs. */
type Wait = (earlier: Promise<unknown>) => Promise<unknown>;

/** Runs tasks one after another, in the order in which they were given. */
export class Turns {
  #allDone: Promise<unknown> = Promise.resolve();
  #unfinished = 0;

  async take<T>(task: () => Promise<T>, wait: Wait = (earlier) => earlier): Promise<T> {
    const result = this.#unfinished++ === 0 ? task() : wait(this.#allDone).then(task);
    this.#allDone = this.#allDone.then(() => result).catch(() => undefined); // its caller gets the error
    try {
      return await result;
    } finally {
      this.#unfinished--;
    }
  }
}
