// A conversation as its records have it: messages, settings and what is not sent yet.

import * as store from "./records.js";
import { Signal } from "./signal.js";
import { Tree } from "./tree.js";

/**
 * @typedef {import("./tree.js").Attachment} Attachment
 * @typedef {import("./tree.js").Message} Message
 * @typedef {import("./tree.js").Picture} Picture
 * @typedef {{label: string, time: number}} Summary
 * @typedef {{content: string, detached: number[]}} Edit `detached` counts through the files, and then the images
 */

const MAX_LABEL_LETTERS = 80;
const RECENT_MS = 60_000;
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

/**
 * @param {string | undefined} given
 * @param {Summary | undefined} summary
 */
export function titleOf(given, summary) {
  return given || summary?.label || "New chat";
}

/** @param {Pick<Message, "content" | "files" | "images">} message */
function labelOf({ content, files, images }) {
  return content || files?.[0]?.name || images?.[0]?.name;
}

/** @type {Map<string, Chat>} */
const opened = new Map();

export class Chat {
  /** @type {Signal<Chat>} */
  static changed = new Signal();
  /** @type {Signal<Chat>} Another tab has deleted it, and this one has stored it again. */
  static kept = new Signal();
  /** @type {Chat} Holds the settings that a new conversation starts with. */
  static defaults;

  /** @type {Map<string, any>} A deleted record stays as undefined, so that a read that began earlier does not bring it back. */
  #values = new Map();
  /** @type {Tree | null} */
  #tree = null;
  /** @type {Promise<unknown>} */
  #loaded;
  /** @type {{id: string, stop: () => void} | null} The answer that this tab is writing. */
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

  /**
   * What this tab holds counts too, since the browser may have cleared its store.
   * @param {string} id
   * @returns {Promise<Record<string, any>>}
   */
  static async recordsOf(id) {
    if (opened.has(id)) return (await Chat.open(id)).records;
    return Object.fromEntries((await store.ofChat(id)).map(({ key, value }) => [key, value]));
  }

  static async start() {
    store.records.changed.on(({ changes, removed }) => {
      const gone = removed && opened.get(removed);
      if (gone) gone.#loseRecords();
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
    if (changes.some(({ key }) => key.startsWith("message:"))) this.#tree = null;
    Chat.changed.emit(this);
  }

  /** An answer that is still being written is newer than the wish to delete, so it is stored again with all that it follows. */
  #loseRecords() {
    if (!this.isStored) return;
    if (!this.answering) return this.#forget();
    this.#write(this.records);
    Chat.kept.emit(this);
  }

  #forget() {
    this.#apply([...this.#values.keys()].map((key) => ({ chat: this.id, key })));
  }

  remove() {
    this.answering?.stop();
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
    const label = (first ? labelOf(first) : words) ?? this.summary?.label ?? "";
    const brief = [...label.trim().slice(0, 4 * MAX_LABEL_LETTERS).replace(/\s+/g, " ")].slice(0, MAX_LABEL_LETTERS).join("");
    const inherited = this.isStored ? {} : Chat.defaults.records;
    // Each keystroke would otherwise have every tab draw its list again.
    const isListed = "draft" in values && !("chosen" in values) && brief === this.summary?.label && Date.now() - this.summary.time < RECENT_MS;
    this.#write({ ...inherited, ...values, ...(!isListed && { summary: { label: brief, time: Date.now() } }) });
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
    return titleOf(this.#values.get("title"), this.summary);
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

  /** @returns {Picture[]} */
  get images() {
    return this.#values.get("images") ?? [];
  }

  /**
   * An image's bytes in base64, or none if the store has lost them.
   * @param {{id: string}} image
   * @returns {string}
   */
  dataOf({ id }) {
    return this.#values.get(`image:${id}`) ?? "";
  }

  /**
   * @param {{draft?: string, files?: Attachment[], images?: Picture[]}} change
   * @param {Record<string, string>} data The bytes of new images, by id. They are written once, and messages only name them.
   */
  compose(change, data = {}) {
    const { draft = this.draft, files = this.files, images = this.images } = change;
    const dropped = this.images.filter((image) => !images.includes(image));
    const added = Object.fromEntries(Object.entries(data).map(([id, bytes]) => [`image:${id}`, bytes]));
    this.#save({ ...added, ...change }, labelOf({ content: draft, files, images }) ?? "");
    this.#release(dropped);
    this.#removeIfBlank();
  }

  /**
   * Deletes the bytes of those that neither the draft nor any version of a message still has.
   * @param {Picture[]} images
   */
  #release(images) {
    if (images.length === 0) return;
    const holders = [this, ...this.tree.branches(this.tree.repliesTo())];
    const held = new Set(holders.flatMap((holder) => holder.images ?? []).map(({ id }) => id));
    this.#write(Object.fromEntries(images.filter(({ id }) => !held.has(id)).map(({ id }) => [`image:${id}`, undefined])));
  }

  #removeIfBlank() {
    if (!this.draft && this.files.length + this.images.length === 0 && this.tree.size === 0 && !this.#values.get("title")) this.remove();
  }

  get tree() {
    const messages = () => [...this.#values].filter(([key, value]) => value && key.startsWith("message:")).map(([, value]) => value);
    return (this.#tree ??= new Tree(messages()));
  }

  /** The messages that are shown. */
  get path() {
    return this.tree.pathThrough(this.#values.get("chosen") ?? null);
  }

  /**
   * Shows it, with the branch after it that was last added to.
   * @param {Message} message
   */
  choose(message) {
    this.#write({ chosen: this.tree.branches([message]).reduce((newest, other) => (other.time >= newest.time ? other : newest)).id });
  }

  /**
   * Stores and shows messages, along with the records that they take the place of.
   * @param {Message[]} messages
   * @param {Record<string, unknown>} values
   */
  add(messages, values = {}) {
    const added = Object.fromEntries(messages.map((message) => [`message:${message.id}`, message]));
    this.#save({ ...values, ...added, chosen: messages.at(-1)?.id }, labelOf(messages[0]));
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
    const gone = this.tree.branches([message]);
    const keys = gone.flatMap(({ id }) => [`message:${id}`, `edit:${id}`]);
    this.#write({ ...Object.fromEntries(keys.map((key) => [key, undefined])), chosen: message.parent ?? undefined });
    this.#release(gone.flatMap(({ images = [] }) => images));
    // The name in the list may have come from it.
    this.#save({}, labelOf({ content: this.draft, files: this.files, images: this.images }) ?? "");
    this.#removeIfBlank();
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
    return message.state === "writing" && (this.answering?.id === message.id || Date.now() - (message.beat ?? 0) < SILENCE_MS);
  }

  get isBusy() {
    return this.answering !== null || this.path.some((message) => this.isWriting(message));
  }
}
