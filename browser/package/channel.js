// Calls to a worker. Each gets any number of `news`, and then a `result` or an `error`.

import { KeelError } from "./errors.js";

/** @typedef {{ resolve(result: any): void, reject(error: unknown): void, hear(news: any): void }} Pending */

export class Channel {
  /** @type {Map<number, Pending>} */
  #pending = new Map();
  #calls = 0;
  /** @type {KeelError | undefined} */
  #ended;
  #worker;

  constructor() {
    try {
      // Bundlers look for this very form.
      this.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module", name: "keel" });
    } catch (error) {
      throw unstarted(String(error));
    }
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.close(event.message ? crashed(event.message) : unstarted("its script did not load"));
    };
    this.#worker.onmessage = ({ data }) => {
      const pending = this.#pending.get(data.id);
      if ("crash" in data) this.close(crashed(data.crash));
      else if ("news" in data) pending?.hear(data.news);
      else if ("error" in data) pending?.reject(new KeelError(data.error.code, data.error.message));
      else pending?.resolve(data.result);
    };
  }

  /**
   * @param {string} method
   * @param {object} fields
   * @param {AbortSignal} [signal]
   * @param {(news: any) => void} [hear]
   * @returns {Promise<any>}
   */
  async call(method, fields, signal, hear = () => {}) {
    signal?.throwIfAborted();
    if (this.#ended) throw this.#ended;
    const id = this.#calls++;
    const abort = () => {
      this.#worker.postMessage({ id, method: "abort" });
      this.#pending.get(id)?.reject(signal?.reason);
    };
    signal?.addEventListener("abort", abort);
    try {
      return await new Promise((resolve, reject) => {
        this.#pending.set(id, { resolve, reject, hear });
        this.#worker.postMessage({ id, method, fields });
      });
    } finally {
      this.#pending.delete(id);
      signal?.removeEventListener("abort", abort);
    }
  }

  close(cause = new KeelError("closed", "the model has been closed; load it again")) {
    this.#ended ??= cause;
    this.#worker.terminate();
    for (const { reject } of this.#pending.values()) reject(this.#ended);
  }
}

/** @param {string} cause */
function unstarted(cause) {
  const remedy =
    "serve the package's files from the page's own origin, let its security policy allow workers, " +
    'and before Vite 8 set optimizeDeps: { exclude: ["keel-browser"] }';
  return new KeelError("no_engine", `Keel's worker did not start: ${cause}; ${remedy}`);
}

/** @param {string} cause */
function crashed(cause) {
  const remedy = /call stack|recursion/.test(cause)
    ? "load the model again, and give it a schema or a template that is nested less deeply"
    : "it may have run out of memory, so load the model again with a smaller context, or choose a smaller one";
  return new KeelError("crashed", `the engine stopped: ${cause}; ${remedy}`);
}
