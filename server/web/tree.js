// A conversation's messages. They form a tree, so that an edit, another answer or another tab adds a branch and replaces nothing.

/**
 * @typedef {{name: string, text: string}} Attachment
 * @typedef {{id: string, name: string, type: string, size: number, width: number, height: number}} Picture Its bytes are a record of their own
 * @typedef {{tokens?: number, rate?: number, promptTokens?: number, promptRate?: number, context?: number}} Figures
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} parent
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {number} time When it was begun
 * @property {Attachment[]} [files]
 * @property {Picture[]} [images]
 * @property {string} [thinking]
 * @property {string} [model] Who wrote it
 * @property {"writing" | "stopped" | "interrupted" | "failed" | "too_long" | "cut_short" | "edited"} [state]
 * @property {number} [beat] When the tab that writes it last showed life
 * @property {string} [error]
 * @property {string[]} [unseen] The first and the last of the messages that the model was not given
 * @property {number} [unseenImages] How many were left out, for a model that does not see
 * @property {Figures} [figures]
 */

export class Tree {
  #messages;
  #replies;

  /** @param {Message[]} messages */
  constructor(messages) {
    this.#messages = new Map(messages.map((message) => [message.id, message]));
    // One whose parent was never stored counts as a first message, so that it can still be reached.
    this.#replies = Map.groupBy(messages.toSorted((one, other) => one.time - other.time), ({ parent }) => this.message(parent));
  }

  get size() {
    return this.#messages.size;
  }

  /**
   * @param {string | null} id
   * @returns {Message | undefined}
   */
  message(id) {
    return this.#messages.get(id ?? "");
  }

  /**
   * Oldest first.
   * @param {Message} [message] With none, the first messages
   * @returns {Message[]}
   */
  repliesTo(message) {
    return this.#replies.get(message) ?? [];
  }

  /** @param {Message} message */
  versionsOf(message) {
    return this.repliesTo(this.message(message.parent));
  }

  /**
   * These messages and all that follow them.
   * @param {Message[]} roots
   */
  branches(roots) {
    const found = new Set(roots);
    for (const message of found) this.repliesTo(message).forEach((reply) => found.add(reply));
    return [...found];
  }

  /**
   * The message and those that lead to it, oldest first.
   * @param {string | null} id
   */
  pathTo(id) {
    const path = [];
    for (let message = this.message(id); message; message = this.message(message.parent)) path.push(message);
    return path.reverse();
  }

  /**
   * The same, and then the newest replies.
   * @param {string | null} id
   */
  pathThrough(id) {
    const path = this.pathTo(id);
    for (let next; (next = this.repliesTo(path.at(-1)).at(-1)); ) path.push(next);
    return path;
  }
}

/**
 * The messages that are sent, of those on a path. An answer with no words gives the model none, and a message that was refused as
 * too long would have every later one refused too.
 * @param {Message[]} path
 */
export function sendable(path) {
  const refused = new Set(path.flatMap((answer) => (answer.state === "too_long" ? unseenBy(answer, path) : [])));
  return path.filter((message) => hasWords(message) && !refused.has(message));
}

/**
 * @param {Message} answer
 * @param {Message[]} path
 */
export function unseenBy({ unseen = [] }, path) {
  const [first = 0, last = -1] = unseen.map((id) => path.findIndex((message) => message.id === id));
  return path.slice(first, last + 1).filter(hasWords);
}

/** @param {Message} message */
export function hasWords({ role, content }) {
  return role === "user" || content !== "";
}
