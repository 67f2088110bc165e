// The list of conversations, and what is done to a whole one.

import { exportJson, exportMarkdown, importJson } from "./archive.js";
import { Chat, titleOf } from "./chat.js";
import { ask } from "./dialogs.js";
import { button, byId, element } from "./dom.js";
import { counted } from "./figures.js";
import { causeOf, tell } from "./notices.js";
import { patch } from "./patch.js";
import { records, withKey } from "./records.js";

const [list, search, picker] = [byId("chats"), byId("search", HTMLInputElement), byId("archive", HTMLInputElement)];
/** @type {Map<string, import("./chat.js").Summary>} */
const summaries = new Map();
/** @type {Map<string, string>} */
const titles = new Map();
const MORE_ROWS = 50;
let rows = MORE_ROWS;
let current = "";
let isStale = false;

/** Newest first. */
function ids() {
  return [...summaries].sort(([, one], [, other]) => other.time - one.time).map(([id]) => id);
}

/** @param {string} id */
export function show(id) {
  current = id;
  redraw();
}

function redraw() {
  if (isStale) return;
  isStale = true;
  requestAnimationFrame(draw);
}

function draw() {
  isStale = false;
  const titled = ids().map((id) => [id, titleOf(titles.get(id), summaries.get(id))]);
  const found = titled.filter(([, title]) => title.toLowerCase().includes(search.value.trim().toLowerCase()));
  const more = button("Show more", () => {
    rows += MORE_ROWS;
    redraw();
  });
  patch(list, found.slice(0, rows).map(([id, title]) => row(id, title)), found.length > rows && element("li", { "data-key": "more" }, more));
  byId("no-chats").textContent = found.length > 0 ? "" : titled.length > 0 ? "No name has those words." : "Conversations are kept in this browser.";
}

/**
 * @param {string} id
 * @param {string} title
 */
function row(id, title) {
  /** @type {Record<string, (chat: Chat) => unknown>} */
  const deeds = { Rename: rename, Delete: remove, "Export Markdown": exportMarkdown, "Export JSON": () => exportJson(title, [id]) };
  const buttons = Object.entries(deeds).map(([label, act]) => button(label, () => Chat.open(id).then(act)));
  const menu = element("details", { name: "menu" }, element("summary", { "aria-label": `Actions for ${title}` }, "⋯"), element("div", {}, buttons));
  return element("li", { "data-key": id }, element("a", { href: `#${id}`, title, "aria-current": id === current && "page" }, title), menu);
}

/** @param {Chat} chat */
async function rename(chat) {
  const title = await ask({ title: "Rename", detail: "With no name, it goes by its first words.", verb: "Rename", text: chat.title });
  if (title !== null && chat.isStored) chat.rename(title);
}

/** @param {Chat} chat */
async function remove(chat) {
  if ((await ask({ title: "Delete this conversation?", detail: `“${chat.title}” cannot be brought back.`, verb: "Delete" })) === null) return;
  chat.remove();
  search.focus();
}

/** @param {import("./records.js").News} news */
function hear({ changes, removed }) {
  for (const { chat, key, value } of changes) {
    /** @type {Map<string, unknown> | false} */
    const known = (key === "summary" && summaries) || (key === "title" && titles);
    if (!known) continue;
    if (value === undefined) known.delete(chat);
    else known.set(chat, value);
    redraw();
  }
  if (!removed) return;
  summaries.delete(removed);
  titles.delete(removed);
  redraw();
}

export function exportAll() {
  return exportJson("Keel conversations", ids());
}

export async function start() {
  records.changed.on(hear);
  hear({ changes: (await Promise.all([withKey("summary"), withKey("title")])).flat() });
  search.oninput = redraw;
  byId("export").onclick = exportAll;
  byId("import").onclick = () => picker.click();
  picker.onchange = async () => {
    const [file] = picker.files ?? [];
    picker.value = "";
    try {
      const { added, known } = await importJson(file);
      tell(`Imported ${counted(added, "conversation")}.${known > 0 ? ` ${counted(known, "other")} here already.` : ""}`);
    } catch (error) {
      tell(causeOf(error));
    }
  };
}
