// Shows images. They are drawn on canvases, so the page's policy need allow no `blob:` or `data:` address, and a thumbnail
// holds only its own pixels.

import { byId, element } from "./dom.js";
import { decode } from "./images.js";
import { patch } from "./patch.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./tree.js").Picture} Picture
 */

const [THUMBNAIL_PIXELS, VIEWER_PIXELS] = [480, 2400];
/** @type {WeakSet<HTMLCanvasElement>} */
const painted = new WeakSet();
/** One image is decoded at a time, since a photo takes 50 MB or more. */
let queue = Promise.resolve();

/**
 * @param {Picture} image
 * @param {number} longest
 */
function canvas({ id, name, width, height }, longest) {
  const scaled = (/** @type {number} */ side) => Math.max(1, Math.round(side * Math.min(1, longest / Math.max(width, height))));
  return element("canvas", { role: "img", "aria-label": name, width: scaled(width), height: scaled(height), "data-key": id });
}

/**
 * It is blank until `paint` finds it on the page.
 * @param {Chat} chat
 * @param {Picture} image
 */
export function thumbnail(chat, image) {
  const { id, name } = image;
  if (!chat.dataOf(image)) return element("span", { class: "error", "data-key": id }, `“${name}” is missing from the browser's store.`);
  const attributes = { type: "button", class: "picture", "aria-label": `View ${name}`, title: name, "data-key": id };
  const opener = element("button", attributes, canvas(image, THUMBNAIL_PIXELS));
  opener.onclick = () => {
    const viewer = byId("viewer", HTMLDialogElement);
    byId("viewer-title").textContent = name;
    patch(byId("viewer-picture"), canvas(image, VIEWER_PIXELS));
    viewer.showModal();
    paint(viewer, chat);
  };
  return opener;
}

/**
 * @param {Chat} chat
 * @param {Picture[]} images
 */
export function gallery(chat, images) {
  return images.length > 0 && element("div", { class: "gallery", "data-key": "images" }, images.map((image) => thumbnail(chat, image)));
}

/**
 * Fills the canvases that are new. `patch` keeps the others, with what is on them.
 * @param {Element} parent
 * @param {Chat} chat
 */
export function paint(parent, chat) {
  for (const blank of parent.querySelectorAll("canvas")) {
    if (painted.has(blank)) continue;
    painted.add(blank);
    queue = queue.then(() => draw(blank, chat.dataOf({ id: blank.dataset.key ?? "" })));
  }
}

/**
 * @param {HTMLCanvasElement} blank
 * @param {string} data
 */
async function draw(blank, data) {
  const context = blank.isConnected && blank.getContext("2d");
  if (!context) return;
  try {
    const bitmap = await decode(data);
    context.imageSmoothingQuality = "high";
    context.drawImage(bitmap, 0, 0, blank.width, blank.height);
    bitmap.close();
  } catch {
    // Only an import can hold a damaged image. It stays blank, and the server says what is wrong with it.
  }
}
