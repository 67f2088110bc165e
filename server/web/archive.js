// Conversations as files: JSON that holds all and can be imported, and Markdown of what is shown.

import { attached, textOf } from "./attachments.js";
import { Chat, isId, newId } from "./chat.js";
import { element } from "./dom.js";
import * as store from "./records.js";
import { Tree } from "./tree.js";

/**
 * @typedef {{id: string, records: Record<string, any>}} Conversation
 * @typedef {string | any[] | Record<string, any>} Shape A type's name, a list of one shape, or fields that end in ? if optional
 */

const KIND = "keel-conversations";
const MAX_ARCHIVE_BYTES = 256 << 20;
const FILES = [{ name: "string", text: "string" }];
const FIGURES = { "tokens?": "number", "rate?": "number", "promptTokens?": "number", "promptRate?": "number", "context?": "number" };
/** @type {Record<string, Shape>} By the part of a record's key before any colon. */
const SHAPES = {
  summary: { label: "string", time: "number" },
  title: "string",
  chosen: "string",
  draft: "string",
  files: FILES,
  setting: "string",
  edit: { content: "string", detached: ["number"] },
  message: {
    ...{ id: "string", "parent?": "string", role: "string", content: "string", time: "number", "files?": FILES, "thinking?": "string" },
    ...{ "model?": "string", "state?": "string", "beat?": "number", "error?": "string", "unseen?": ["string"], "figures?": FIGURES },
  },
};

/**
 * @param {string} name
 * @param {string} text
 */
function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} title */
const fileName = (title) => title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 50) || "Chat";

/**
 * @param {string} title
 * @param {string[]} ids
 */
export async function exportJson(title, ids) {
  const conversations = await Promise.all(ids.map(async (id) => ({ id, records: await Chat.recordsOf(id) })));
  download(`${fileName(title)}.json`, JSON.stringify({ format: KIND, version: store.FORMAT, conversations }, null, 1));
}

/** @param {import("./chat.js").Chat} chat */
export function exportMarkdown(chat) {
  const turns = chat.path.flatMap(({ role, model, thinking, content, files }) =>
    [[`${model}, thinking`, thinking], [role === "user" ? "You" : model, attached(content, files)]]);
  const parts = [["System prompt", chat.setting("system")], ...turns, ["Unsent", attached(chat.draft, chat.files)]];
  const sections = parts.filter(([, text]) => text).map(([speaker, text]) => `## ${speaker}\n\n${text}\n`);
  download(`${fileName(chat.title)}.md`, [`# ${chat.title}\n`, ...sections].join("\n"));
}

/**
 * @param {any} value
 * @param {Shape} shape
 * @returns {boolean}
 */
function fits(value, shape) {
  if (typeof shape === "string") return typeof value === shape && value !== null;
  if (Array.isArray(shape)) return Array.isArray(value) && value.every((item) => fits(item, shape[0]));
  return fits(value, "object") && Object.entries(shape).every(([field, inner]) => {
    const given = value[field.replace("?", "")];
    return (field.endsWith("?") && given == null) || fits(given, inner);
  });
}

/** @param {Conversation} conversation */
function isSound({ id, records }) {
  const kindOf = (/** @type {string} */ key) => key.split(":")[0];
  const entries = Object.entries(records);
  const isKnown = entries.every(([key, value]) => Object.hasOwn(SHAPES, kindOf(key)) && fits(value, SHAPES[kindOf(key)]));
  if (!isId(id) || !records.summary || !isKnown) return false;
  const messages = entries.filter(([key]) => kindOf(key) === "message").map(([, message]) => message);
  if (!messages.every((message) => records[`message:${message.id}`] === message && ["user", "assistant"].includes(message.role))) return false;
  // Messages that follow each other in a circle cannot be reached from a first one.
  const tree = new Tree(messages);
  return tree.branches(tree.repliesTo()).length === messages.length;
}

/**
 * One that holds something that the stored conversation with its id lacks is added beside that.
 * @param {File} file
 */
export async function importJson(file) {
  const refusal = (/** @type {string} */ cause) => new Error(`“${file.name}” ${cause}. Nothing was imported.`);
  if (file.size > MAX_ARCHIVE_BYTES) throw refusal(`is over ${MAX_ARCHIVE_BYTES >> 20} MiB`);
  const archive = await textOf(file).then(JSON.parse).catch(() => undefined);
  if (archive === undefined) throw refusal("is not whole JSON");
  if (archive?.format !== KIND) throw refusal("is not an export of this page");
  if (archive.version > store.FORMAT) throw refusal("is from a newer Keel");
  /** @type {Conversation[]} */
  const conversations = archive.conversations;
  if (!fits(conversations, [{ id: "string", records: "object" }]) || !conversations.every(isSound)) throw refusal("is damaged");

  const held = await Promise.all(conversations.map(({ id }) => Chat.recordsOf(id)));
  const changes = conversations.map(({ id, records }, at) => {
    const isHeld = (/** @type {string} */ key) => JSON.stringify(records[key]) === JSON.stringify(held[at][key]);
    if (held[at].summary && Object.keys(records).every((key) => key === "summary" || key === "chosen" || isHeld(key))) return [];
    const chat = Object.keys(held[at]).length > 0 ? newId() : id;
    return Object.entries(records).map(([key, value]) => ({ chat, key, value }));
  });
  store.write(changes.flat());
  const added = changes.filter(({ length }) => length > 0).length;
  return { added, known: conversations.length - added };
}
