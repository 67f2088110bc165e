// Loads a model, and holds one conversation with it.
/** @import { Message, Model, ModelFile, Progress } from "./keel-browser/index.js" */

import { element, say } from "./dom.js";
import { clearCache, load } from "./keel-browser/index.js";

const STAGES = {
  downloading: "Downloading",
  opening: "Checking the file",
  probing: "Testing kernels on your GPU",
  uploading: "Sending the weights to your GPU",
};
const [url, files, cancel, progress, state] = ["url", "files", "cancel", "progress", "state"].map(element);
const [transcript, composer, message] = ["transcript", "composer", "message"].map(element);
const [send, stop, restart] = ["send", "stop", "restart"].map(element);

/** @type {Model | undefined} */
let model;
/** @type {Message[]} */
let messages = [];
let loading = new AbortController();

url.value = new URLSearchParams(location.search).get("model") ?? url.value;
element("source").onsubmit = (event) => {
  event.preventDefault();
  open(url.value.trim());
};
files.onchange = () => {
  if (files.files?.length) open([...files.files]);
  // So that the same file can be chosen again.
  files.value = "";
};
cancel.onclick = () => loading.abort(new Error("Loading was cancelled."));
element("forget").onclick = () => clearCache().then(() => "Downloads are removed.", (error) => error).then((news) => say(state, news));
restart.onclick = () => {
  messages = [];
  transcript.replaceChildren();
};

/** @param {ModelFile | ModelFile[]} source */
async function open(source) {
  loading.abort();
  const own = (loading = new AbortController());
  model?.close();
  [model, composer.hidden, cancel.hidden, progress.hidden, messages] = [undefined, true, false, false, []];
  transcript.replaceChildren();
  try {
    model = await load(source, { signal: own.signal, onProgress: show });
    say(state, `${model.info.name} runs on ${(await model.device()).name}.`);
    composer.hidden = false;
    message.focus();
  } catch (error) {
    if (own === loading) say(state, error);
  }
  if (own === loading) cancel.hidden = progress.hidden = true;
}

/** @param {Progress} news */
function show({ stage, done, total }) {
  if (state.textContent !== `${STAGES[stage]}…`) say(state, `${STAGES[stage]}…`);
  if (total) progress.setAttribute("value", String(done / total));
  else progress.removeAttribute("value");
}

/** @param {string} kind @param {string} text */
function paragraph(kind, text = "") {
  return transcript.appendChild(Object.assign(document.createElement("p"), { className: kind, textContent: text }));
}

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!model || send.disabled) return;
  const [asked, stopping, conversation] = [message.value, new AbortController(), messages];
  const turn = [{ role: /** @type {const} */ ("user"), content: asked }];
  paragraph("user", asked);
  const [thinking, answer] = [paragraph("thinking"), paragraph("assistant")];
  answer.ariaBusy = "true";
  stop.onclick = () => stopping.abort();
  [message.value, send.disabled, restart.disabled, stop.hidden] = ["", true, true, false];
  try {
    const request = { messages: [...conversation, ...turn], temperature: 0.7, stream: /** @type {const} */ (true) };
    for await (const { choices } of await model.chat.completions.create(request, { signal: stopping.signal })) {
      thinking.append(choices[0].delta.reasoning ?? "");
      answer.append(choices[0].delta.content ?? "");
      if (choices[0].finish_reason === "length") say(paragraph(""), new Error("The context is full. Start a new chat."));
      composer.scrollIntoView({ block: "nearest" });
    }
  } catch (error) {
    if (!stopping.signal.aborted) say(paragraph(""), error);
  }
  answer.ariaBusy = "false";
  if (answer.textContent) conversation.push(...turn, { role: "assistant", content: answer.textContent });
  [send.disabled, restart.disabled, stop.hidden] = [false, false, true];
});
