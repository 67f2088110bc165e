// Pulls and removes the server's models.

import { catalog, refresh } from "./catalog.js";
import { lines, poll, Refusal, request } from "./connection.js";
import { ask } from "./dialogs.js";
import { button, byId, element, onSingleClick } from "./dom.js";
import { bytes } from "./figures.js";
import { tell } from "./notices.js";
import { patch } from "./patch.js";

const [dialog, field, bar] = [byId("manager", HTMLDialogElement), byId("pull-name", HTMLInputElement), byId("pull-bar", HTMLProgressElement)];
const [puller, outcome] = [byId("pull"), byId("outcome")];
/** @type {Record<string, string>} */
const USES = { completion: "chat", vision: "images", embedding: "embeddings", rerank: "reranking", insert: "infill" };
/** @type {AbortController | null} */
let pulling = null;

function draw() {
  const rows = (catalog.models ?? []).map(({ name, size, details, card, problem }) => {
    const uses = card?.capabilities.map((capability) => USES[capability] ?? capability).join(", ");
    const facts = [details.parameter_size, details.quantization_level, bytes(size), uses].filter(Boolean).join(" · ");
    const words = [element("strong", {}, name), element("p", {}, facts), problem && element("p", { class: "error" }, problem)];
    return element("li", { "data-key": name }, element("div", {}, words), button("Remove", () => remove(name), { name: `Remove ${name}` }));
  });
  patch(byId("models"), rows);
}

/**
 * @param {string} text
 * @param {boolean} isError
 */
function report(text, isError = false) {
  outcome.textContent = text;
  outcome.classList.toggle("error", isError);
  if (!dialog.open) tell(text);
}

/** @param {unknown} error */
const describe = (error) => (error instanceof Refusal ? error.message : "the server stopped answering");

/** @param {string} model */
async function remove(model) {
  if ((await ask({ title: "Remove this model?", detail: `${model} is deleted from the server. Conversations stay.`, verb: "Remove" })) === null) return;
  try {
    await request("api/delete", { model }, { method: "DELETE" });
    report(`Removed ${model}.`);
    outcome.focus();
  } catch (error) {
    report(`${model} was not removed: ${describe(error)}`, true);
  }
  await Promise.all([refresh(), poll()]);
}

/**
 * @param {string} model
 * @param {AbortSignal} signal
 */
async function download(model, signal) {
  /** @type {Map<string, {total: number, completed?: number}>} */
  const files = new Map();
  let kept = "";
  for await (const line of lines(await request("api/pull", { model }, { signal }))) {
    if (line.kept) kept = ` The earlier one is kept as ${line.kept}.`;
    if (line.status === "success") return `Pulled ${model}.${kept}`;
    if (line.total) files.set(line.digest, line);
    const [done, total] = [...files.values()].reduce(([done, total], file) => [done + (file.completed ?? 0), total + file.total], [0, 0]);
    byId("pull-status").textContent = line.total ? `${bytes(done)} of ${bytes(total)}` : line.status;
    if (total === 0) continue;
    bar.value = done / total;
    byId("pulled").textContent = ` ${Math.floor(100 * bar.value)}%`;
  }
  throw new TypeError("the reply ended early");
}

async function pull() {
  // Model pages offer a whole command to copy.
  const model = field.value.trim().replace(/^(keel|ollama)\s+(run|pull)\s+/, "");
  if (!model) return report("Type a model's name first.", true);
  const { signal } = (pulling = new AbortController());
  puller.textContent = "Cancel";
  outcome.textContent = "";
  bar.removeAttribute("value");
  byId("pull-progress").hidden = false;
  try {
    report(await download(model, signal));
    field.value = "";
  } catch (error) {
    report(signal.aborted ? "Cancelled. Another pull goes on from where this one stopped." : `${model} was not pulled: ${describe(error)}`, !signal.aborted);
  }
  pulling = null;
  puller.textContent = "Pull";
  byId("pulled").textContent = byId("pull-status").textContent = "";
  byId("pull-progress").hidden = true;
  await refresh();
}

export function start() {
  catalog.changed.on(draw);
  byId("open-manager").onclick = () => {
    dialog.showModal();
    refresh();
  };
  byId("first-model").onclick = () => {
    field.value ||= field.placeholder;
    dialog.showModal();
    field.select();
  };
  onSingleClick(puller, () => (pulling ? pulling.abort() : pull()));
  field.addEventListener("keydown", ({ key, repeat }) => key === "Enter" && !repeat && !pulling && pull());
}
