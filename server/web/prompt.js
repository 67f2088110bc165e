// Messages as a request has them, and why their images cannot be sent.

import { attached } from "./attachments.js";
import { cardOf, catalog } from "./catalog.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {Pick<import("./tree.js").Message, "role" | "content" | "files" | "images" | "thinking">} Turn
 */

/** The server's limits for one request. */
const [MAX_IMAGES, MAX_BODY_BYTES] = [256, 88 << 20];
/** For the model's name, the options and the punctuation around images. */
const SPARE_BYTES = 4096;

/** @param {Turn[]} turns */
export function imagesOf(turns) {
  return turns.flatMap(({ images = [] }) => images);
}

/**
 * A model that has not been looked at yet may see. If it does not, the server says so.
 * @param {string} model
 */
export function isBlind(model) {
  return cardOf(model)?.capabilities.includes("vision") === false;
}

/** What to do about a model that does not see. */
export function wayToSee() {
  const seer = catalog.chatModels.find(({ name }) => !isBlind(name));
  return seer ? `Choose a model that can, such as ${seer.name}` : "Pull a model that can under Models";
}

/**
 * @param {Chat} chat
 * @param {Turn[]} turns
 * @param {boolean} sees Otherwise the model is told where an image was
 */
export function messagesOf(chat, turns, sees) {
  const system = chat.setting("system").trim() ? [{ role: "system", content: chat.setting("system") }] : [];
  const messages = turns.map(({ role, content, files, images = [], thinking }) => {
    const gaps = sees ? [] : images.map(({ name }) => `[An image is left out: ${name}]`);
    const data = sees && images.length > 0 ? images.map((image) => chat.dataOf(image)) : undefined;
    return { role, content: [...gaps, attached(content, files)].filter(Boolean).join("\n\n"), images: data, thinking };
  });
  return [...system, ...messages];
}

/**
 * Names the first image with which these would be more than a request can hold.
 * @param {Chat} chat
 * @param {Turn[]} turns
 */
export function excess(chat, turns) {
  const images = imagesOf(turns);
  if (images.length === 0) return;
  const earlier = imagesOf(turns.slice(0, -1)).length > 0 && "Earlier images count too: Edit removes them, and a new chat has none.";
  if (images.length > MAX_IMAGES) {
    return `“${images[MAX_IMAGES].name}” is past the ${MAX_IMAGES} images that a model can be sent at once. ${earlier || "Send fewer."}`;
  }
  const words = messagesOf(chat, turns.map((turn) => ({ ...turn, images: [] })), true);
  let room = MAX_BODY_BYTES - SPARE_BYTES - new Blob([JSON.stringify(words)]).size;
  const over = images.find(({ size }) => (room -= Math.ceil(size / 3) * 4) < 0);
  const limit = `a request holds about ${(MAX_BODY_BYTES >> 20) * 0.75} MiB of images and text`;
  return over && `“${over.name}” does not fit: ${limit}. ${earlier || "Send smaller copies, or fewer."}`;
}

/**
 * A model that does not see can go on with a conversation that has images, but cannot answer a message that has some.
 * @param {Chat} chat
 * @param {string} model
 * @param {Turn[]} turns The last is the one to answer
 */
export function imageObstacle(chat, model, turns) {
  if (isBlind(model)) return turns.at(-1)?.images?.length ? `${model} cannot see images. ${wayToSee()}, or remove them from the message.` : undefined;
  const lost = imagesOf(turns).find((image) => !chat.dataOf(image));
  return lost ? `“${lost.name}” is missing from the browser's store. Remove it from its message.` : excess(chat, turns);
}
