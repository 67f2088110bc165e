// A conversation. Its messages form a tree, so that an edit, another answer or another tab adds a branch and replaces nothing.

import * as store from "./records.js";
import { Signal } from "./signal.js";

/**
 * @typedef {{name: string, text: string}} Attachment
 * @typedef {{tokens?: number, rate?: number, promptTokens?: number, promptRate?: number, context?: number}} Figures
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} parent
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {number} time When it was begun
 * @property {Attachment[]} [files]
 * @property {string} [thinking]
 * @property {string} [model]
 * @property {"writing" | "stopped" | "interrupted" | "failed" | "too_long" | "cut_short" | "edited"} [state]
 * @property {number} [beat] When the tab that writes it last showed life
 * @property {string} [error]
 * @property {string[]} [unseen] The first and the last of the messages that the model was not given
 * @property {Figures} [figures]
 * @typedef {{label: string, time: number}} Summary
 * @typedef {{content: string, detached: number[]}} Edit
 */

const MAX_LABEL_LETTERS = 80;
/** An answer whose tab has been silent for longer has lost that tab. */
export const SILENCE_MS = 6000;

/** `crypto.randomUUID` is missing on a page that came over plain HTTP from another machine. */
export function newId() {
  return [...crypto.getRandomValues(new Uint8Array(10))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} text */
export function isId(text) {
  return /^[0-9a-f]{20}$/.test(text);
}

/** @type {Map<string, Chat>} */
const opened = new Map();

export class Chat {
  /** @type {Signal<Chat>} */
  static changed = new Signal();
  /** @type {Signal<{chat: Chat, isKept: boolean}>} Another tab has deleted it. */
  static removed = new Signal();
  /** @type {Chat} Holds the settings that a new conversation starts with. */
  static defaults;

  /** @type {Map<string, any>} A deleted record stays as undefined, so that a read that began earlier does not bring it back. */
  #values = new Map();
  /** @type {Map<string | null, Message[]> | null} */
  #children = null;
  /** @type {Promise<unknown>} */
  #loaded;
  /** @type {AbortController | null} Set while this tab writes an answer. */
  answering = null;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.#loaded = store.ofChat(id).then((found) => this.#apply(found.filter(({ key }) => !this.#values.has(key))));
  }

  /** @param {string} id */
  static async open(id) {
    const chat = opened.get(id) ?? new Chat(id);
    opened.set(id, chat);
    await chat.#loaded;
    return chat;
  }

  static async start() {
    store.records.changed.on(({ changes, removed }) => {
      if (removed) opened.get(removed)?.loseRecords();
      for (const [id, own] of Map.groupBy(changes, ({ chat }) => chat)) {
        const chat = opened.get(id);
        if (chat) chat.#apply(own);
      }
    });
    Chat.defaults = await Chat.open("defaults");
  }

  /** @param {store.Change[]} changes */
  #apply(changes) {
    for (const { key, value } of changes) this.#values.set(key, value);
    if (changes.some(({ key }) => key.startsWith("message:"))) this.#children = null;
    Chat.changed.emit(this);
  }

  /** An answer that is still being written is newer than the wish to delete, so it is stored again with all that it follows. */
  loseRecords() {
    if (!this.isStored) return;
    const isKept = this.answering !== null;
    if (isKept) this.#write(this.records);
    else this.#forget();
    Chat.removed.emit({ chat: this, isKept });
  }

  #forget() {
    this.#apply([...this.#values.keys()].map((key) => ({ chat: this.id, key })));
  }

  remove() {
    this.answering?.abort();
    this.#forget();
    store.remove(this.id);
  }

  /** @param {Record<string, unknown>} values */
  #write(values) {
    store.write(Object.entries(values).map(([key, value]) => ({ chat: this.id, key, value })));
  }

  /**
   * A conversation is stored from its first word on, with the settings that it had until then.
   * @param {Record<string, unknown>} values
   * @param {string} [words] What names it, if no message does
   */
  #save(values, words) {
    const first = this.path[0];
    const label = (first ? first.content || first.files?.[0]?.name : words) ?? this.summary?.label ?? "";
    const brief = [...label.trim().slice(0, 4 * MAX_LABEL_LETTERS).replace(/\s+/g, " ")].slice(0, MAX_LABEL_LETTERS).join("");
    const inherited = this.isStored ? {} : Chat.defaults.records;
    this.#write({ ...inherited, ...values, summary: { label: brief, time: Date.now() } });
  }

  /** @returns {Record<string, unknown>} */
  get records() {
    return Object.fromEntries([...this.#values].filter(([, value]) => value !== undefined));
  }

  /** @returns {Summary | undefined} */
  get summary() {
    return this.#values.get("summary");
  }

  get isStored() {
    return this.summary !== undefined;
  }

  /** @returns {string} */
  get title() {
    return this.#values.get("title") || this.summary?.label || "New chat";
  }

  /** @param {string} title */
  rename(title) {
    this.#write({ title: title.trim() || undefined });
  }

  /**
   * @param {string} name
   * @returns {string}
   */
  setting(name) {
    return (this.isStored ? this : Chat.defaults).#values.get(`setting:${name}`) ?? "";
  }

  /** @param {Record<string, string>} settings */
  configure(settings) {
    const values = Object.fromEntries(Object.entries(settings).map(([name, value]) => [`setting:${name}`, value || undefined]));
    if (this.isStored) this.#write(values);
    Chat.defaults.#write(values);
  }

  /** @param {string} name */
  setModel(name) {
    this.#write({ "setting:model": name });
  }

  /** @returns {string} */
  get draft() {
    return this.#values.get("draft") ?? "";
  }

  /** @returns {Attachment[]} */
  get files() {
    return this.#values.get("files") ?? [];
  }

  /** @param {{draft?: string, files?: Attachment[]}} change */
  compose(change) {
    const { draft = this.draft, files = this.files } = change;
    const isEmpty = !draft && files.length === 0 && this.#tree.size === 0 && !this.#values.get("title");
    if (isEmpty) this.remove();
    else this.#save(change, draft || files[0]?.name);
  }

  get #tree() {
    if (this.#children) return this.#children;
    /** @type {Message[]} */
    const messages = [...this.#values].filter(([key, value]) => value && key.startsWith("message:")).map(([, value]) => value);
    messages.sort((one, other) => one.time - other.time);
    return (this.#children = Map.groupBy(messages, (message) => this.#parentOf(message)?.id ?? null));
  }

  /**
   * @param {string | null} id
   * @returns {Message | undefined}
   */
  message(id) {
    return this.#values.get(`message:${id}`);
  }

  /**
   * One whose parent was never stored counts as a first message, so that it can still be reached.
   * @param {Message} message
   */
  #parentOf(message) {
    return this.message(message.parent);
  }

  /** @param {Message} message */
  versionsOf(message) {
    return this.#tree.get(this.#parentOf(message)?.id ?? null) ?? [];
  }

  /** @param {Message} message */
  repliesTo(message) {
    return this.#tree.get(message.id) ?? [];
  }

  /**
   * The message and those that lead to it, oldest first.
   * @param {string | null} id
   */
  pathTo(id) {
    const path = [];
    for (let message = this.message(id); message; message = this.#parentOf(message)) path.push(message);
    return path.reverse();
  }

  /** The messages that are shown: those up to the chosen one, and the newest after it. */
  get path() {
    const path = this.pathTo(this.#values.get("chosen"));
    for (let next; (next = this.#tree.get(path.at(-1)?.id ?? null)?.at(-1)); ) path.push(next);
    return path;
  }

  /** @param {Message} message */
  choose(message) {
    this.#write({ chosen: message.id });
  }

  /**
   * Stores and shows messages, along with the records that they take the place of.
   * @param {Message[]} messages
   * @param {Record<string, unknown>} values
   */
  add(messages, values = {}) {
    const added = Object.fromEntries(messages.map((message) => [`message:${message.id}`, message]));
    this.#save({ ...values, ...added, chosen: messages.at(-1)?.id }, messages[0].content || messages[0].files?.[0]?.name);
  }

  /** @param {Message} message */
  update(message) {
    if (this.isStored) this.#write({ [`message:${message.id}`]: message });
  }

  /**
   * Deletes a message and all that follows it.
   * @param {Message} message
   */
  prune(message) {
    const doomed = [message];
    for (const each of doomed) doomed.push(...this.repliesTo(each));
    const keys = doomed.flatMap(({ id }) => [`message:${id}`, `edit:${id}`]);
    this.#write({ ...Object.fromEntries(keys.map((key) => [key, undefined])), chosen: message.parent ?? undefined });
    // The name in the list may have come from it.
    if (this.#tree.size === 0) this.compose({ draft: this.draft });
    else this.#save({});
  }

  /**
   * @param {Message} message
   * @returns {Edit | undefined}
   */
  editOf(message) {
    return this.#values.get(`edit:${message.id}`);
  }

  /**
   * @param {Message} message
   * @param {Edit} [edit]
   */
  setEdit(message, edit) {
    this.#write({ [`edit:${message.id}`]: edit });
  }

  /**
   * Whether this tab or another is writing it now.
   * @param {Message} message
   */
  isWriting(message) {
    return message.state === "writing" && (this.answering !== null || Date.now() - (message.beat ?? 0) < SILENCE_MS);
  }

  get isBusy() {
    return this.answering !== null || this.path.some((message) => this.isWriting(message));
  }
}
