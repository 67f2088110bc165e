// Says when the server is away, and asks for its key until it has the right one.

import { key, poll, server } from "./connection.js";
import { byId } from "./dom.js";
import { announce, warn, withdraw } from "./notices.js";

const [form, field, verdict] = [byId("unlock"), byId("key", HTMLInputElement), byId("key-verdict")];
let wasDown = false;

function show() {
  if (server.state === "down") warn("server", "The server is not answering. Nothing here is lost, and the page goes on when it is back.");
  else withdraw("server");
  if (wasDown && server.state === "up") announce("The server is back");
  wasDown = server.state === "down";

  const isLocked = server.state === "locked";
  if (isLocked && form.hidden) {
    form.hidden = false;
    verdict.textContent = key.value ? "The server no longer takes the key that this tab has." : "";
    // The rest of a message that is being typed must not land in this field.
    if (!byId("prompt", HTMLTextAreaElement).value) field.focus();
  } else if (server.state === "up" && !form.hidden) {
    if (form.contains(document.activeElement)) byId("prompt").focus();
    form.hidden = true;
    field.value = "";
  }
}

export function start() {
  server.polled.on(show);
  form.onsubmit = async (event) => {
    event.preventDefault();
    verdict.textContent = "";
    key.value = field.value.trim();
    await poll();
    field.ariaInvalid = String(server.state === "locked");
    if (server.state !== "locked") return;
    key.value = "";
    verdict.textContent = "That key is wrong. Try again.";
    field.focus();
    field.select();
  };
}
