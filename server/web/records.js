// The browser's store of conversations. docs/chat-page.md has its format.
//
// Each message, setting and draft is a record that is written whole, and never read first. Two tabs therefore cannot undo
// each other's messages, and a write that begins as the page closes still ends.

import { Signal } from "./signal.js";

/**
 * @typedef {{chat: string, key: string, value?: unknown}} Change With no value, the record is deleted.
 * @typedef {{changes: Change[], removed?: string}} News `removed` is a conversation that is gone.
 */

export const FORMAT = 2;
const [DATABASE, STORE] = ["keel", "records"];
const RETRY_MS = 1500;

/** A tab of another format would misread this one's records, and what it writes is not stored. */
const otherTabs = new BroadcastChannel(`${DATABASE} ${FORMAT}`);
/** @type {Map<string, Change>} Changes that the store does not have yet. */
const pending = new Map();
/** @type {Set<string>} Conversations that the store has failed to delete. */
const undeleted = new Set();
/** @type {IDBDatabase | null} */
let database = null;

export const records = {
  /** @type {Signal<News>} It tells of other tabs' changes too. */
  changed: new Signal(),
  /** @type {Error | null} Why changes are not being stored. */
  trouble: null,
  /** @type {Signal} */
  troubled: new Signal(),
  get hasUnsaved() {
    return this.trouble !== null && pending.size > 0;
  },
};

/** @param {Change} change */
const address = ({ chat, key }) => `${chat} ${key}`;
/** @param {Change} change */
const isPending = (change) => pending.get(address(change)) === change;
/** @param {string} chat */
const rangeOf = (chat) => IDBKeyRange.bound([chat], [chat, []]);

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @param {unknown} trouble */
function report(trouble) {
  if (trouble === records.trouble) return;
  records.trouble = /** @type {Error | null} */ (trouble);
  records.troubled.emit();
}

export async function open() {
  otherTabs.onmessage = ({ data }) => hear(data);
  try {
    const opening = indexedDB.open(DATABASE, FORMAT);
    opening.onupgradeneeded = ({ oldVersion }) => {
      // Format 2 only adds kinds of record, so those of format 1 stay as they are.
      if (oldVersion === 0) opening.result.createObjectStore(STORE, { keyPath: ["chat", "key"] }).createIndex("key", "key");
    };
    database = await result(opening);
    database.onversionchange = () => lose(new DOMException("", "VersionError"));
    database.onclose = () => lose(new Error("the browser closed its store"));
  } catch (error) {
    report(error);
  }
}

/** @param {Error} trouble */
function lose(trouble) {
  database?.close();
  database = null;
  report(trouble);
}

/** @param {News} news */
function hear(news) {
  for (const change of news.changes) {
    pending.delete(address(change));
    undeleted.delete(change.chat);
  }
  if (news.removed) for (const [at, { chat }] of pending) if (chat === news.removed) pending.delete(at);
  records.changed.emit(news);
}

/** @param {(store: IDBObjectStore) => void} work */
function transact(work) {
  return new Promise((resolve, reject) => {
    if (!database) throw records.trouble;
    const transaction = database.transaction(STORE, "readwrite");
    transaction.oncomplete = resolve;
    // After `commit`, Firefox tells the cause only to the request that failed.
    transaction.onerror = ({ target }) => reject(/** @type {IDBRequest} */ (target).error);
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave up a write"));
    work(transaction.objectStore(STORE));
    // It lets a write outlive the page. But Firefox frees what was deleted only after a write has failed without it.
    if (!records.trouble) transaction.commit();
  });
}

/** @param {Change[]} changes */
async function commit(changes) {
  if (changes.length === 0) return;
  await transact((store) => {
    for (const change of changes) change.value === undefined ? store.delete([change.chat, change.key]) : store.put(change);
  });
  for (const change of changes.filter(isPending)) pending.delete(address(change));
}

/**
 * What takes a record's place is stored before that is deleted. One transaction would not do, since Firefox commits the rest
 * of one in which a write found no room.
 * @param {Change[]} changes
 */
async function flush(changes) {
  await commit(changes.filter(({ value }) => value !== undefined));
  await commit(changes.filter((change) => change.value === undefined && isPending(change)));
}

async function makeRoom() {
  const chats = [...undeleted];
  await transact((store) => chats.forEach((chat) => store.delete(rangeOf(chat))));
  chats.forEach((chat) => undeleted.delete(chat));
  // Chromium counts a write that failed half-way as used space, until another has succeeded.
  await transact((store) => {
    store.put({ chat: "", key: "" });
    store.delete(["", ""]);
  }).catch(() => {});
}

/**
 * Tries again until all is stored, since room may be made in any tab, and a browser frees it in its own time.
 * @param {unknown} error
 */
async function recover(error) {
  if (records.trouble) return;
  report(error);
  let hasRoom;
  do {
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    hasRoom = await makeRoom().then(() => flush([...pending.values()])).then(() => true, () => false);
  } while (database && !hasRoom);
  if (!database) return;
  report(null);
  // These came meanwhile.
  flush([...pending.values()]).catch(recover);
}

/**
 * Changes that cannot be stored stay in memory, and are tried again.
 * @param {Change[]} changes
 */
export function write(changes) {
  for (const change of changes) pending.set(address(change), change);
  if (!records.trouble) flush(changes).catch(recover);
  otherTabs.postMessage({ changes });
  records.changed.emit({ changes });
}

/** @param {string} chat */
export function remove(chat) {
  transact((store) => store.delete(rangeOf(chat))).catch((error) => {
    undeleted.add(chat);
    recover(error);
  });
  const news = { changes: [], removed: chat };
  otherTabs.postMessage(news);
  hear(news);
}

/**
 * @param {(store: IDBObjectStore) => IDBRequest<Change[]>} query
 * @param {(change: Change) => boolean} isMeant
 */
async function read(query, isMeant) {
  const unsaved = () => [...pending.values()].filter(isMeant);
  const early = unsaved();
  const stored = database ? await result(query(database.transaction(STORE).objectStore(STORE))) : [];
  const latest = new Map([...stored, ...early, ...unsaved()].map((change) => [address(change), change]));
  return [...latest.values()].filter(({ value }) => value !== undefined);
}

/** @param {string} id */
export function ofChat(id) {
  return read((store) => store.getAll(rangeOf(id)), ({ chat }) => chat === id);
}

/** @param {string} name */
export function withKey(name) {
  return read((store) => store.index("key").getAll(name), ({ key }) => key === name);
}
