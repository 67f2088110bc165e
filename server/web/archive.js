// Conversations as files: JSON that holds all and can be imported, and Markdown of what is shown.

import { attached, textOf } from "./attachments.js";
import { Chat, isId, newId } from "./chat.js";
import { element } from "./dom.js";
import { SIGNATURES } from "./images.js";
import { tell } from "./notices.js";
import * as store from "./records.js";
import { Tree } from "./tree.js";

/**
 * @typedef {{id: string, records: Record<string, any>}} Conversation
 * @typedef {string | any[] | Record<string, any>} Shape A type's name, a list of one shape, or fields that end in ? if optional
 */

const KIND = "keel-conversations";
const MAX_ARCHIVE_BYTES = 256 << 20;
const FILES = [{ name: "string", text: "string" }];
const IMAGES = [{ id: "string", name: "string", type: "string", size: "number", width: "number", height: "number" }];
const FIGURES = { "tokens?": "number", "rate?": "number", "promptTokens?": "number", "promptRate?": "number", "context?": "number" };
/** @type {Record<string, Shape>} By the part of a record's key before any colon. */
const SHAPES = {
  summary: { label: "string", time: "number" },
  title: "string",
  chosen: "string",
  draft: "string",
  files: FILES,
  images: IMAGES,
  image: "string",
  setting: "string",
  edit: { content: "string", detached: ["number"] },
  message: {
    ...{ id: "string", "parent?": "string", role: "string", content: "string", time: "number", "files?": FILES, "thinking?": "string" },
    ...{ "model?": "string", "state?": "string", "beat?": "number", "error?": "string", "unseen?": ["string"], "figures?": FIGURES },
    ...{ "images?": IMAGES, "unseenImages?": "number" },
  },
};

/**
 * @param {string} name
 * @param {BlobPart[]} parts
 */
function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} title */
const fileName = (title) => title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 50) || "Chat";

/**
 * What one import could not take is spread over several files.
 * @param {string} title
 * @param {string[]} ids
 */
export async function exportJson(title, ids) {
  const [head, tail] = [`{"format": "${KIND}", "version": ${store.FORMAT}, "conversations": [\n`, "\n]}\n"];
  const room = MAX_ARCHIVE_BYTES - head.length - tail.length;
  const volumes = [{ parts: /** @type {BlobPart[]} */ ([]), size: 0 }];
  for (const id of ids) {
    const part = new Blob([JSON.stringify({ id, records: await Chat.recordsOf(id) }, null, 1)]);
    let volume = volumes[volumes.length - 1];
    if (volume.size > 0 && volume.size + part.size > room) volumes.push((volume = { parts: [], size: 0 }));
    volume.parts.push(volume.size > 0 ? "," : "", part);
    volume.size += part.size + 1;
  }
  for (const [at, { parts }] of volumes.entries()) {
    download(`${fileName(title)}${volumes.length > 1 ? ` ${at + 1} of ${volumes.length}` : ""}.json`, [head, ...parts, tail]);
  }
  const limit = `${MAX_ARCHIVE_BYTES >> 20} MiB that an import can have`;
  if (volumes.some(({ size }) => size - 1 > room)) tell(`A conversation is over the ${limit}. Delete some of its images, and export it again.`);
  else if (volumes.length > 1) tell(`The export is in ${volumes.length} files, each within the ${limit}.`);
}

/** @param {import("./chat.js").Chat} chat */
export function exportMarkdown(chat) {
  /** @param {Pick<import("./tree.js").Message, "content" | "files" | "images">} message */
  const written = ({ content, files, images = [] }) =>
    [...images.map(({ id, name }) => `![${name.replace(/[[\]\\`<]/g, "\\$&")}][${id}]`), attached(content, files)].filter(Boolean).join("\n\n");
  const turns = chat.path.flatMap((message) =>
    [[`${message.model}, thinking`, message.thinking], [message.role === "user" ? "You" : message.model, written(message)]]);
  const parts = [["System prompt", chat.setting("system")], ...turns, ["Unsent", written({ content: chat.draft, files: chat.files, images: chat.images })]];
  const sections = parts.filter(([, text]) => text).map(([speaker, text]) => `## ${speaker}\n\n${text}\n`);
  // The bytes come last, where they are in no reader's way.
  const sources = [...chat.path, chat].flatMap(({ images = [] }) => images).map((image) => `\n[${image.id}]: data:${image.type};base64,${chat.dataOf(image)}\n`);
  download(`${fileName(chat.title)}.md`, [[`# ${chat.title}\n`, ...sections].join("\n"), ...sources]);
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
  /** @param {import("./tree.js").Picture} image */
  const isImage = ({ id, type, width, height }) =>
    isId(id) && Object.hasOwn(SIGNATURES, type) && width > 0 && height > 0 && !/[^A-Za-z0-9+/=]/.test(records[`image:${id}`] ?? "");
  if (![records, ...messages].every(({ images }) => images === undefined || images?.every(isImage))) return false;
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
