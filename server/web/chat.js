// The home page: a chat over /api/chat, and the state of the devices from /health.

import { element, render } from "./markdown.js";

const HEALTH_INTERVAL = 3000;
const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const styled = (className, node) => Object.assign(node, { className });
let messages = [];
let answering = null;

function ask(route, options = {}) {
  const key = sessionStorage.getItem("key");
  return fetch(route, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
}

async function listModels() {
  const response = await ask("api/tags");
  // Encoders cannot chat.
  const models = ((await response.json()).models ?? []).filter(({ details }) => !details.family.endsWith("bert"));
  const chosen = page.model.value || localStorage.getItem("model");
  page.model.replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === chosen)));
  page.unlock.hidden = response.status !== 401;
  page.empty.hidden = !response.ok || models.length > 0;
  page.ready.hidden = page.model.hidden = page.send.disabled = models.length === 0;
  if (response.ok) page.version.textContent = `Keel ${(await (await ask("api/version")).json()).keel_version}`;
}

function describe({ name, device, error }) {
  const facts = error ? [["Error", error]] : [
    ["Device", device.name],
    ["Backend", device.is_gpu && device.backend],
    ["Driver", device.driver],
    ["Capabilities", device.is_gpu && (device.capabilities.join(", ") || "core only")],
    ["Layers", device.placement.length > 1 && device.placement.map((part) => `${part.layers} on ${part.device}`).join("\n")],
    ["Memory", `${Math.ceil(device.placement.reduce((sum, { memory }) => sum + memory.weights + memory.cache + memory.scratch, 0) / 1e6)} MB`],
    ["Faults", device.faults ? `${device.faults}, ${device.is_working ? "recovered" : "not recovered"}` : "none"],
    ["Last fault", device.last_fault],
    ["Fallbacks", device.fallbacks.join("\n")],
  ];
  const rows = facts.filter(([, value]) => value).flatMap(([term, value]) => [element("dt", term), element("dd", value)]);
  return element("section", element("h3", name), element("dl", rows));
}

async function showHealth() {
  const { status, models = [] } = await ask("health").then((response) => response.json()).catch(() => ({}));
  const recovered = models.some(({ device }) => device?.faults > 0);
  const states = { ok: recovered ? "Recovered from a fault" : "Ready", failing: "A device is failing", draining: "Shutting down" };
  page.state.textContent = states[status] ?? "The server is not answering";
  document.body.dataset.health = status !== "ok" ? "bad" : recovered ? "wary" : "good";
  const shown = element("div", models.length ? models.map(describe) : element("p", "A model's device is shown here once it is loaded."));
  // Replacing it needlessly would drop the reader's selection.
  if (!page.devices.firstChild?.isEqualNode(shown)) page.devices.replaceChildren(shown);
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const whole = (pending + piece.value).split("\n");
    pending = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
  if (pending) yield JSON.parse(pending);
}

function figures(last) {
  // The first token comes out of the prompt's last step.
  const rate = last.eval_count > 1 && `${(((last.eval_count - 1) * 1e9) / last.eval_duration).toFixed(1)} tokens/s`;
  const cut = last.done_reason === "length" && "cut short";
  const dropped = last.truncated_tokens && `${last.truncated_tokens} earlier tokens did not fit`;
  return [rate, `${last.eval_count} token${last.eval_count === 1 ? "" : "s"}`, last.model, cut, dropped].filter(Boolean).join(" · ");
}

/** Runs a change, and keeps the end of the chat in view unless the reader has scrolled away from it. */
function following(change) {
  const { scrollHeight, scrollTop, clientHeight } = page.scroller;
  change();
  if (scrollHeight - scrollTop - clientHeight < 60) page.scroller.scrollTop = page.scroller.scrollHeight;
}

async function answer(conversation) {
  const thought = Object.assign(element("details", element("summary", "Thinking")), { hidden: true });
  const [body, note] = ["body", "figures"].map((name) => styled(name, element("div")));
  const article = styled("assistant busy", element("article", thought, body, note));
  page.turns.append(article);
  page.scroller.scrollTop = page.scroller.scrollHeight;
  let [text, count, began, frame] = ["", 0, 0, 0];
  const draw = () => following(() => body.replaceChildren(...render(text)));
  try {
    const request = JSON.stringify({ model: page.model.value, messages: conversation });
    for await (const line of lines(await ask("api/chat", { method: "POST", body: request, signal: answering.signal }))) {
      if (line.error) throw new Error(line.error);
      if (line.message.thinking) Object.assign(thought, { hidden: false }).append(line.message.thinking);
      text += line.message.content;
      began ||= performance.now();
      count += 1;
      if (line.done) note.textContent = figures(line);
      else if (count > 4) note.textContent = `${(((count - 1) * 1000) / Math.max(performance.now() - began, 1)).toFixed(1)} tokens/s`;
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(draw);
    }
  } catch (error) {
    if (error.name === "AbortError") note.textContent = "Stopped";
    else note.replaceChildren(styled("error", element("span", error.message)));
  }
  draw();
  article.classList.remove("busy");
  return text;
}

function fitPrompt() {
  page.prompt.style.height = "auto";
  page.prompt.style.height = `${page.prompt.scrollHeight}px`;
}

page.composer.onsubmit = async (event) => {
  event.preventDefault();
  const said = { role: "user", content: page.prompt.value.trim() };
  if (!said.content || answering || page.send.disabled) return;
  page.prompt.value = "";
  fitPrompt();
  page.turns.append(styled("user", element("article", said.content)));
  [answering, page.send.hidden, page.stop.hidden] = [new AbortController(), true, false];
  // A new chat may be begun before this answer ends.
  const conversation = messages;
  const content = await answer([...conversation, said]);
  if (content) conversation.push(said, { role: "assistant", content });
  [answering, page.send.hidden, page.stop.hidden] = [null, false, true];
  showHealth();
};
page.prompt.oninput = fitPrompt;
page.prompt.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    page.composer.requestSubmit();
  }
};
page.stop.onclick = () => answering?.abort();
page.clear.onclick = () => {
  answering?.abort();
  messages = [];
  page.turns.replaceChildren();
  page.prompt.focus();
};
page.model.onchange = () => localStorage.setItem("model", page.model.value);
page.toggle.onclick = () => page.toggle.setAttribute("aria-expanded", page.toggle.getAttribute("aria-expanded") !== "true");
page.unlock.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", page.key.value.trim());
  page.key.value = "";
  listModels().then(showHealth);
};
window.onfocus = listModels;
setInterval(() => document.hidden || showHealth(), HEALTH_INTERVAL);
listModels();
showHealth();
