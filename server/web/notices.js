// What the page has to say: banners for everyone, and brief words for screen readers.

import { button, byId, element } from "./dom.js";
import { patch } from "./patch.js";

/** @type {Map<string, {text: string, actions: Record<string, () => unknown>}>} */
const banners = new Map();

function draw() {
  const drawn = [...banners].map(([topic, { text, actions }]) => {
    const buttons = Object.entries(actions).map(([label, act]) => button(label, act));
    return element("div", { class: "banner", "data-key": topic }, element("p", {}, text), buttons);
  });
  const region = byId("banners");
  const hadFocus = region.contains(document.activeElement);
  patch(region, drawn);
  if (hadFocus && !region.contains(document.activeElement)) byId("scroller").focus();
}

/**
 * It stays until its topic is withdrawn.
 * @param {string} topic
 * @param {string} text
 * @param {Record<string, () => unknown>} actions
 */
export function warn(topic, text, actions = {}) {
  banners.set(topic, { text, actions });
  draw();
}

/** @param {string} topic */
export function withdraw(topic) {
  if (banners.delete(topic)) draw();
}

/**
 * It stays until it is dismissed, or another takes its place.
 * @param {string} text
 */
export function tell(text) {
  warn("news", text, { Dismiss: () => withdraw("news") });
}

/** @param {string} text */
export function announce(text) {
  byId("announcer").replaceChildren(element("p", {}, text));
}

/** @param {unknown} error */
export function causeOf(error) {
  return error instanceof Error ? error.message || error.name : String(error);
}
