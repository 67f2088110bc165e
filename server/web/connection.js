// Requests to the server, and whether that is there and takes this page's key.

import { Memory } from "./memory.js";
import { Signal } from "./signal.js";

/**
 * @typedef {{weights: number, cache: number, scratch: number}} MemoryPlan
 * @typedef {{device: string, layers: number, expert_layers: number, memory: MemoryPlan}} Placement
 * @typedef {{name: string, backend: string, driver: string, is_gpu: boolean, capabilities: string[], placement: Placement[],
 *   context: number, fallbacks: string[], faults: number, is_working: boolean}} Device
 * @typedef {{name: string, device?: Device, error?: string}} LoadedModel
 * @typedef {{time: string, model: string, cause: string}} Fault
 * @typedef {{status: string, models?: LoadedModel[], faults?: Fault[]}} Health
 * @typedef {{method?: string, signal?: AbortSignal}} Manner
 */

const POLL_MS = 2000;
const PATIENCE_MS = 15000;

export const key = new Memory("sessionStorage", "key");
export const server = {
  /** @type {"unknown" | "up" | "locked" | "down"} */
  state: "unknown",
  /** @type {Health | null} */
  health: null,
  /** @type {Signal} */
  polled: new Signal(),
  /** @type {Signal} It has come to be up, at the start too. */
  returned: new Signal(),
};

/** The server has answered with an error. */
export class Refusal extends Error {
  /** @param {{error: string, prompt_tokens?: number, context_length?: number}} reply */
  constructor(reply) {
    super(reply.error);
    this.reply = reply;
  }
}

/** @returns {Record<string, string>} */
function headers() {
  // No key has other characters, and `fetch` would throw at them.
  return /^[ -~]+$/.test(key.value) ? { Authorization: `Bearer ${key.value}` } : {};
}

/**
 * @param {string} route
 * @param {object} [body]
 * @param {Manner} manner
 */
export async function request(route, body, { method = body ? "POST" : "GET", signal } = {}) {
  const response = await fetch(route, { method, signal, headers: headers(), body: body && JSON.stringify(body) });
  if (response.ok) return response;
  if (response.status === 401) {
    poll();
    throw new Refusal({ error: "The server needs its API key." });
  }
  // A proxy's refusal is not JSON.
  const reply = await response.json().catch(() => null);
  throw new Refusal(typeof reply?.error === "string" ? reply : { error: `The server answered ${response.status} ${response.statusText}.` });
}

/**
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function json(route, body) {
  return (await request(route, body)).json();
}

/**
 * Each whole line of a streamed reply. One that is an error is thrown.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece; reader && !(piece = await reader.read()).done; ) {
    const texts = (pending + piece.value).split("\n");
    pending = texts.pop() ?? "";
    for (const line of texts.filter(Boolean).map((text) => JSON.parse(text))) {
      if (line.error) throw new Refusal(line);
      yield line;
    }
  }
}

let [polls, answered] = [0, 0];

export async function poll() {
  const number = ++polls;
  const asked = fetch("health", { headers: headers(), signal: AbortSignal.timeout(PATIENCE_MS) });
  /** @type {Health | null} */
  const health = await asked.then((response) => response.json()).catch(() => null);
  if (number < answered) return;
  answered = number;
  const was = server.state;
  server.health = health;
  // The models are shown only to those who have the key.
  server.state = !health?.status ? "down" : health.models ? "up" : "locked";
  server.polled.emit();
  if (server.state === "up" && was !== "up") server.returned.emit();
}

export async function start() {
  document.addEventListener("visibilitychange", () => document.hidden || poll());
  await poll();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden) await poll();
  }
}
