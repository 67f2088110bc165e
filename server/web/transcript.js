// The open conversation's messages, with all else that the model is given.

import { cardOf, catalog, modelOf } from "./catalog.js";
import { server } from "./connection.js";
import { byId, element } from "./dom.js";
import { MessageView } from "./message.js";
import { patch } from "./patch.js";
import { hasSelection } from "./selection.js";
import { hasWords, sendable, unseenBy } from "./tree.js";

/** @typedef {import("./chat.js").Chat} Chat */

const NEAR_END_PIXELS = 40;
const [scroller, turns] = [byId("scroller"), byId("turns")];
/** @type {Map<string, MessageView>} */
const views = new Map();
/** @type {Chat | null} */
let shown = null;
let isFollowing = true;

/** @param {Chat} chat */
export function show(chat) {
  const { path, isBusy } = chat;
  const ids = new Set(path.map(({ id }) => id));
  for (const [id, view] of views) {
    if (chat === shown && ids.has(id)) continue;
    if (view.element.contains(document.activeElement)) scroller.focus();
    view.element.remove();
    views.delete(id);
  }
  const last = path.at(-1);
  isFollowing ||= chat !== shown || Boolean(chat.answering && last && !views.has(last.id));
  shown = chat;

  const sent = new Set(sendable(path));
  const latest = path.findLast(({ role }) => role === "assistant");
  const unseen = new Set([...(latest ? unseenBy(latest, path) : []), ...path.filter((message) => hasWords(message) && !sent.has(message))]);
  for (const [at, message] of path.entries()) {
    const view = views.get(message.id) ?? new MessageView(chat, (id, control) => views.get(id)?.focus(control));
    if (!views.has(message.id)) turns.insertBefore(view.element, turns.children[at] ?? null);
    views.set(message.id, view);
    view.show(message, { isLast: message === last, isBusy, isUnseen: unseen.has(message), unseenCount: unseenBy(message, path).length });
  }
  showPreamble(chat);
  byId("welcome").hidden = path.length > 0;
  byId("ready").hidden = catalog.chatModels.length === 0;
  byId("empty").hidden = !catalog.isKnown || catalog.chatModels.length > 0;
}

/** @param {Chat} chat */
function showPreamble(chat) {
  const card = cardOf(modelOf(chat));
  const own = chat.setting("system").trim() && chat.setting("system");
  const stored = card?.messages?.map(({ role, content }) => `${role}: ${content}`).join("\n");
  const parts = [[own ? "System prompt" : "The model's own system prompt", own || card?.system], ["The model's own first messages", stored]];
  const folds = parts.map(([name, text]) => text && element("details", {}, element("summary", {}, name), element("p", { class: "verbatim" }, text)));
  patch(byId("preamble"), folds);
}

export function start() {
  let top = 0;
  scroller.onscroll = () => {
    const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    // The text may have grown since the page itself scrolled, so only a move upwards is the reader's.
    isFollowing = isNearEnd || (isFollowing && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  // What the reader unfolds stays where it is.
  turns.addEventListener("click", ({ target }) => (isFollowing &&= !(target instanceof Element && target.closest("summary"))));
  const follower = new ResizeObserver(() => {
    if (isFollowing && !hasSelection(turns)) scroller.scrollTop = scroller.scrollHeight;
  });
  follower.observe(turns);
  follower.observe(scroller);
  server.returned.on(() => views.forEach(({ text }) => text.catchUp()));
}
