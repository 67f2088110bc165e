// Where each loaded model's layers and memory are, and what has gone wrong lately.

import { json, poll, request, server } from "./connection.js";
import { button, byId, element } from "./dom.js";
import { bytes, counted, moment } from "./figures.js";
import { causeOf, tell } from "./notices.js";
import { patch } from "./patch.js";

/** How long a fault colours the state. It stays in the list. */
const WARY_MS = 60 * 60 * 1000;
const SHOWN_FAULTS = 3;

/** @param {[string, string | false][]} facts */
export function described(facts) {
  return element("dl", {}, facts.flatMap(([term, value]) => (value ? [element("dt", {}, term), element("dd", {}, value)] : [])));
}

/**
 * @param {import("./connection.js").Placement} part
 * @param {number} allLayers
 */
function placement({ device, layers, expert_layers: experts, memory }, allLayers) {
  const share = `${layers} of ${counted(allLayers, "layer")}${experts > 0 ? `, and the experts of ${experts}` : ""}`;
  const sizes = described([["Weights", bytes(memory.weights)], ["KV cache", bytes(memory.cache)], ["Scratch", bytes(memory.scratch)]]);
  const meter = element("meter", { value: layers, max: allLayers, "aria-label": `Layers on ${device}` });
  return element("div", { class: "placement" }, element("p", {}, `${share} on ${device}`), meter, sizes);
}

/** @param {string} model */
async function unload(model) {
  byId("state").focus();
  await request("api/generate", { model, keep_alive: 0 }).catch((error) => tell(`${model} was not unloaded: ${causeOf(error)}`));
  await poll();
}

/** @param {import("./connection.js").LoadedModel} model */
function card({ name, device, error }) {
  const title = element("h4", {}, name);
  if (!device) return element("div", { class: "card", "data-key": `failed ${name}` }, title, element("p", { class: "error" }, error));
  const facts = described([
    ["Backend", device.is_gpu && device.backend],
    ["Driver", device.driver],
    ["Kernels", device.is_gpu && (device.capabilities.join(", ") || "core only")],
    ["Context", counted(device.context, "token")],
    ["Faults", device.faults > 0 && `${device.faults}, ${device.is_working ? "recovered" : "not recovered"}`],
    ["Fallbacks", device.fallbacks.join("\n")],
  ]);
  const allLayers = device.placement.reduce((sum, { layers }) => sum + layers, 0);
  const parts = device.placement.map((part) => placement(part, allLayers));
  return element("div", { class: "card", "data-key": name }, title, facts, parts, button("Unload", () => unload(name), { name: `Unload ${name}` }));
}

function verdict() {
  if (server.state === "down") return ["bad", "The server is not answering"];
  if (server.state === "locked") return ["wary", "The API key is needed"];
  if (server.health?.status !== "ok") return ["bad", server.health?.status === "draining" ? "Shutting down" : "A device is failing"];
  const [latest] = server.health.faults ?? [];
  return latest && Date.now() - Date.parse(latest.time) < WARY_MS ? ["wary", "Recovered from a fault"] : ["good", "Ready"];
}

function draw() {
  const [colour, words] = verdict();
  document.body.dataset.health = colour;
  patch(byId("state-words"), words);
  const { models = [], faults } = server.health ?? {};
  patch(byId("devices"), models.length > 0 ? models.map(card) : element("p", {}, "None. A model is loaded when it is first asked."));
  // The faults before the server went away may say why it did.
  if (!faults) return;
  const rows = faults.map(({ time, model, cause }) =>
    element("li", { class: "card" }, element("p", {}, element("time", { datetime: time }, moment(time)), ` · ${model}`), element("p", {}, cause)));
  const earlier = rows.splice(SHOWN_FAULTS);
  patch(
    byId("faults"),
    rows.length > 0 ? element("ul", {}, rows) : element("p", {}, "None since the server started."),
    earlier.length > 0 && element("details", {}, element("summary", {}, `${earlier.length} earlier`), element("ul", {}, earlier)),
  );
}

export function start() {
  server.polled.on(draw);
  server.returned.on(async () => {
    const version = await json("api/version").catch(() => null);
    if (version) byId("version").textContent = `Keel ${version.keel_version}`;
  });
}
