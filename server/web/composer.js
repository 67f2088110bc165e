// Where a message is written. Its draft and its files are stored as they change, and are the same in every tab.

import { say } from "./answer.js";
import { MAX_FILES, read } from "./attachments.js";
import { button, byId, element, fitHeight, isSendKey, isTouched, onSingleClick } from "./dom.js";
import { trimmed } from "./editor.js";
import { bytes } from "./figures.js";
import { causeOf, tell } from "./notices.js";
import { patch } from "./patch.js";

const [prompt, sender, picker] = [byId("prompt", HTMLTextAreaElement), byId("send"), byId("picker", HTMLInputElement)];
/** @type {import("./chat.js").Chat} */
let chat;

/** On a touch screen the keyboard would cover the answer. */
export function focus() {
  (isTouched() ? byId("scroller") : prompt).focus();
}

/** @param {import("./chat.js").Chat} shown */
export function show(shown) {
  chat = shown;
  if (prompt.value !== chat.draft) {
    prompt.value = chat.draft;
    fitHeight(prompt);
  }
  // One button does both, so that the focus never leaves it.
  sender.textContent = chat.answering ? "Stop" : "Send";
  sender.classList.toggle("primary", !chat.answering);
  const chips = chat.files.map((file, at) => {
    const detach = () => {
      chat.compose({ files: chat.files.toSpliced(at, 1) });
      focus();
    };
    return element("li", {}, element("span", {}, `${file.name} · ${bytes(file.text.length)}`), button("×", detach, { name: `Remove ${file.name}` }));
  });
  patch(byId("files"), chips);
}

function send() {
  const [content, files] = [trimmed(prompt.value), chat.files];
  if (!content && files.length === 0) return;
  say(chat, { parent: chat.path.at(-1)?.id ?? null, content, files }, { draft: undefined, files: undefined });
}

/** @param {File[]} files */
async function attach(files) {
  // Another conversation may be open by the time that they are read.
  const owner = chat;
  if (owner.files.length + files.length > MAX_FILES) return tell(`A message can have at most ${MAX_FILES} files. None of these was attached.`);
  const outcomes = await Promise.allSettled(files.map(read));
  const added = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? outcome.value : []));
  const refusals = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? causeOf(outcome.reason) : []));
  if (added.length > 0) owner.compose({ files: [...owner.files, ...added] });
  if (refusals.length > 0) tell(refusals.join(" "));
}

/** @param {import("./chat.js").Chat} first */
export function start(first) {
  // Words may have been typed while the store was opening.
  if (prompt.value) first.compose({ draft: first.draft + prompt.value });
  prompt.oninput = () => {
    chat.compose({ draft: prompt.value });
    fitHeight(prompt);
  };
  prompt.onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    send();
  };
  onSingleClick(sender, ({ detail: clicks }) => {
    if (chat.answering) chat.answering.stop();
    else send();
    if (clicks > 0) focus();
  });
  byId("attach").onclick = () => picker.click();
  picker.onchange = () => {
    attach([...(picker.files ?? [])]);
    picker.value = "";
  };
  prompt.onpaste = (event) => {
    // Word processors add a picture of the text that is copied.
    if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/plain")) return;
    event.preventDefault();
    attach([...event.clipboardData.files]);
  };
  document.addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  document.ondrop = (event) => {
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  };
  addEventListener("resize", () => fitHeight(prompt));
}
