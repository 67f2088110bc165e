// The server's models, and what each can do.

import { json, Refusal, server } from "./connection.js";
import { Memory } from "./memory.js";
import { Signal } from "./signal.js";

/**
 * @typedef {{capabilities: string[], system?: string, parameters?: string, messages?: {role: string, content: string}[]}} Card
 * @typedef {{name: string, digest: string, size: number, details: Record<string, string>, card?: Card, problem?: string}} Model
 */

const lastUsed = new Memory("localStorage", "model");
/** @type {Map<string, Card>} By digest, since reading one opens the model's files. */
const cards = new Map();
let refreshes = 0;

export const catalog = {
  /** @type {Model[] | null} */
  models: null,
  /** @type {Signal} */
  changed: new Signal(),
  get chatModels() {
    return (this.models ?? []).filter(({ card }) => card?.capabilities.includes("completion"));
  },
  /** Whether every model has been looked at. */
  get isKnown() {
    return this.models?.every(({ card, problem }) => card || problem) ?? false;
  },
};

/** @param {string} name */
export function cardOf(name) {
  return catalog.models?.find((model) => model.name === name)?.card;
}

/**
 * One that has answers keeps its model, even when that is gone, so that no other takes over unsaid.
 * @param {import("./chat.js").Chat} chat
 */
export function modelOf(chat) {
  const own = chat.isStored && chat.setting("model");
  const names = catalog.chatModels.map(({ name }) => name);
  return own || (names.includes(lastUsed.value) ? lastUsed.value : (names[0] ?? ""));
}

/**
 * @param {import("./chat.js").Chat} chat
 * @param {string} name
 */
export function chooseModel(chat, name) {
  lastUsed.value = name;
  if (chat.isStored) chat.setModel(name);
  catalog.changed.emit();
}

export async function refresh() {
  const number = ++refreshes;
  try {
    /** @type {Model[]} */
    const listed = (await json("api/tags")).models;
    if (number !== refreshes) return;
    const models = (catalog.models = listed.map((model) => ({ ...model, card: cards.get(model.digest) })));
    catalog.changed.emit();
    const unread = models.filter(({ card }) => !card);
    for (const model of unread.sort((one, other) => Number(other.name === lastUsed.value) - Number(one.name === lastUsed.value))) {
      await read(model);
      if (number !== refreshes) return;
      catalog.changed.emit();
    }
  } catch {
    // The page says that the server is away, and asks again when it is back.
  }
}

/** @param {Model} model */
async function read(model) {
  try {
    const { capabilities, system, parameters, messages } = await json("api/show", { model: model.name });
    model.card = { capabilities, system, parameters, messages };
    cards.set(model.digest, model.card);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    model.problem = error.message;
  }
}

export function start() {
  server.returned.on(refresh);
  addEventListener("focus", () => server.state === "up" && refresh());
}
