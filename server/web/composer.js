// Where a message is written. Its draft, files and images are stored as they change, and are the same in every tab.

import { say } from "./answer.js";
import { MAX_FILES, read } from "./attachments.js";
import { modelOf } from "./catalog.js";
import { newId } from "./chat.js";
import { button, byId, element, fitHeight, isSendKey, isTouched, onSingleClick } from "./dom.js";
import { trimmed } from "./editor.js";
import { bytes, counted } from "./figures.js";
import { imageTypeOf, readImage } from "./images.js";
import { causeOf, tell } from "./notices.js";
import { patch } from "./patch.js";
import { paint, thumbnail } from "./pictures.js";
import { excess, imageObstacle, imagesOf, isBlind, wayToSee } from "./prompt.js";
import { sendable } from "./tree.js";

/** No more are spelled out, since a whole folder may be dropped. */
const MAX_REFUSALS = 8;
const [prompt, sender, picker] = [byId("prompt", HTMLTextAreaElement), byId("send"), byId("picker", HTMLInputElement)];
/** @type {import("./chat.js").Chat} */
let chat;
/** @type {Promise<boolean> | null} The files that are being read, and whether all were taken. */
let attaching = null;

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
  const detacher = (/** @type {string} */ name, /** @type {Parameters<typeof chat.compose>[0]} */ rest) =>
    button("×", () => (chat.compose(rest), focus()), { name: `Remove ${name}` });
  const thumbnails = chat.images.map((image, at) =>
    element("li", { class: "pictured", "data-key": image.id }, thumbnail(chat, image), detacher(image.name, { images: chat.images.toSpliced(at, 1) })));
  const chips = chat.files.map(({ name, text }, at) =>
    element("li", {}, element("span", {}, `${name} · ${bytes(text.length)}`), detacher(name, { files: chat.files.toSpliced(at, 1) })));
  patch(byId("files"), thumbnails, chips);
  paint(byId("files"), chat);
  patch(byId("sight"), blindness());
}

/** What a model that does not see means for the next message. */
function blindness() {
  const model = modelOf(chat);
  if (!isBlind(model)) return "";
  if (chat.images.length > 0) return imageObstacle(chat, model, [{ role: "user", content: "", images: chat.images }]);
  const count = imagesOf(sendable(chat.path)).length;
  return count > 0 && `${model} cannot see images, and gets this conversation without its ${counted(count, "image")}. ${wayToSee()}, or go on.`;
}

function send() {
  const owner = chat;
  // The message waits for its files, and stays here if one is refused.
  if (attaching) return void attaching.then((isWhole) => isWhole && chat === owner && !chat.answering && send());
  const [content, { files, images }] = [trimmed(prompt.value), chat];
  if (!content && files.length + images.length === 0) return;
  say(chat, { parent: chat.path.at(-1)?.id ?? null, content, files, images }, { draft: undefined, files: undefined, images: undefined });
}

/**
 * @param {import("./chat.js").Chat} owner
 * @param {File} file
 */
async function add(owner, file) {
  const type = await imageTypeOf(file);
  if (!type) {
    const text = await read(file);
    if (owner.files.length >= MAX_FILES) throw new Error(`“${file.name}” is past the ${MAX_FILES} text files that a message can have.`);
    return owner.compose({ files: [...owner.files, text] });
  }
  const image = { id: newId(), name: file.name, type, size: file.size, width: 0, height: 0 };
  const images = [...owner.images, image];
  const refusal = excess(owner, [...sendable(owner.path), { role: "user", content: owner.draft, files: owner.files, images }]);
  if (refusal) throw new Error(refusal);
  const { data, ...sides } = await readImage(file);
  owner.compose({ images: [...owner.images, { ...image, ...sides }] }, { [image.id]: data });
}

/** @param {File[]} files */
function attach(files) {
  // Another conversation may be open by the time that they are read.
  const [owner, earlier] = [chat, attaching ?? Promise.resolve(true)];
  const reading = earlier.then(async (isWhole) => {
    /** @type {string[]} */
    const refusals = [];
    for (const file of files) await add(owner, file).catch((error) => refusals.push(causeOf(error)));
    const more = refusals.length - MAX_REFUSALS;
    if (refusals.length > 0) tell([...refusals.slice(0, MAX_REFUSALS), ...(more > 0 ? [`${counted(more, "other file")} could not be attached.`] : [])].join(" "));
    if (attaching === reading) attaching = null;
    return isWhole && refusals.length === 0;
  });
  attaching = reading;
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
