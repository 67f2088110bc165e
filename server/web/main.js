// Starts the page, and keeps the conversation that the address names on show.

import * as access from "./access.js";
import * as models from "./catalog.js";
import { Chat, isId, newId } from "./chat.js";
import * as composer from "./composer.js";
import * as connection from "./connection.js";
import * as devices from "./devices.js";
import * as dialogs from "./dialogs.js";
import * as doctor from "./doctor.js";
import { byId } from "./dom.js";
import * as manager from "./manager.js";
import { causeOf, tell, warn, withdraw } from "./notices.js";
import * as panes from "./panes.js";
import { open as openStore, records } from "./records.js";
import * as settings from "./settings.js";
import * as sidebar from "./sidebar.js";
import * as transcript from "./transcript.js";

/** @type {Record<string, string>} */
const TROUBLES = {
  QuotaExceededError: "The browser's store is full. Delete conversations that you do not need.",
  VersionError: "A newer Keel has stored conversations here, and this page leaves them as they are.",
};

/** @type {Chat | undefined} */
let current;

function draw() {
  if (!current) return;
  document.title = current.isStored ? `${current.title} · Keel` : "Keel";
  for (const view of [transcript, composer, settings]) view.show(current);
}

function showTrouble() {
  const { trouble } = records;
  if (!trouble) return withdraw("store");
  const cause = TROUBLES[trouble.name] ?? `The browser cannot store conversations: ${causeOf(trouble)}.`;
  warn("store", `${cause} What you write now is not saved, and lasts only while this tab is open.`, { "Export all": sidebar.exportAll });
}

/** With no conversation in the address, it is a new one. */
async function addressed() {
  if (!isId(location.hash.slice(1))) history.replaceState(null, "", `#${newId()}`);
  return Chat.open(location.hash.slice(1));
}

/** @param {Chat} chat */
function show(chat) {
  if (`#${chat.id}` !== location.hash) return;
  current = chat;
  sidebar.show(chat.id);
  draw();
}

function enter() {
  panes.showChat();
  composer.focus();
}

for (const part of [panes, dialogs, access, models, devices, doctor, manager, settings, transcript]) part.start();
records.troubled.on(showTrouble);
addEventListener("beforeunload", (event) => records.hasUnsaved && event.preventDefault());
addEventListener("unhandledrejection", ({ reason }) => tell(`The page failed: ${causeOf(reason)}`));
await openStore();
await Promise.all([Chat.start(), sidebar.start()]);
const first = await addressed();
composer.start(first);
show(first);

Chat.changed.on((chat) => (chat === current || chat === Chat.defaults) && draw());
Chat.kept.on(({ title }) => tell(`Another tab deleted “${title}” while this one was answering in it, so it is kept.`));
models.catalog.changed.on(draw);
// An answer that another tab was writing is given up when that tab falls silent.
connection.server.polled.on(draw);
addEventListener("hashchange", () => addressed().then(show));
byId("chats").addEventListener("click", ({ target }) => target instanceof HTMLAnchorElement && enter());
byId("skip").onclick = enter;
byId("new-chat").onclick = async () => {
  enter();
  if (!current?.isStored) return;
  history.pushState(null, "", `#${newId()}`);
  show(await addressed());
};
connection.start();
