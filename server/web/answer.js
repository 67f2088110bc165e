// Asks the model, and stores its answer as it comes.

import { cardOf, modelOf } from "./catalog.js";
import { Chat, newId, SILENCE_MS } from "./chat.js";
import { json, lines, poll, Refusal, request, server } from "./connection.js";
import { announce, causeOf, tell, withdraw } from "./notices.js";
import { optionsOf } from "./options.js";
import { imageObstacle, imagesOf, isBlind, messagesOf } from "./prompt.js";
import { sendable } from "./tree.js";

/** @typedef {import("./tree.js").Message} Message */

/** An answer is shown as it is stored, so nothing is seen that a reload would lose. */
const SAVE_MS = 60;
/** A browser opens six connections to a server, and the page needs some for itself. */
const MAX_ANSWERS = 3;
let answers = 0;

/**
 * Adds the user's message, and answers it.
 * @param {Chat} chat
 * @param {Pick<Message, "parent" | "content" | "files" | "images">} said
 * @param {Record<string, unknown>} spent The records that held its draft
 */
export function say(chat, said, spent) {
  /** @type {Message} */
  const question = { ...said, id: newId(), role: "user", time: Date.now() };
  // Otherwise the browser may clear the store when its disk runs low.
  if (chat.path.length === 0) navigator.storage?.persist();
  return write(chat, blank(question.id), [question], spent);
}

/**
 * Adds another answer beside this one, or in its place if it never began.
 * @param {Chat} chat
 * @param {Message} message An answer, or a message that has none
 */
export function answerAgain(chat, message) {
  if (message.role === "user") return write(chat, blank(message.id));
  // A tab that has fallen silent may yet write to its answer.
  const isVoid = !message.content && !message.thinking && message.state !== "writing" && chat.tree.repliesTo(message).length === 0;
  return write(chat, { ...blank(message.parent), ...(isVoid && { id: message.id }) });
}

/**
 * @param {Chat} chat
 * @param {Message} answer
 */
export function carryOn(chat, answer) {
  return write(chat, answer.state === "writing" ? { ...answer, id: newId(), state: "interrupted", time: Date.now() } : answer);
}

/**
 * @param {string | null} parent
 * @returns {Message}
 */
function blank(parent) {
  return { id: newId(), parent, role: "assistant", content: "", time: Date.now() };
}

/**
 * Why no answer can begin after this message.
 * @param {Chat} chat
 * @param {string | null} id
 * @param {Message[]} added Those that come between
 */
function obstacle(chat, id, added) {
  if (chat.answering) return "An answer is being written. Stop it, or wait for its end.";
  if (chat.isBusy) return "Another tab is writing an answer here. Stop it there, or wait for its end.";
  if (answers >= MAX_ANSWERS) return `This tab is writing ${MAX_ANSWERS} answers. Stop one, or wait for its end.`;
  if (!modelOf(chat)) return server.state === "locked" ? "Enter the server's API key first." : "There is no model to chat with yet. Pull one under Models.";
  // The model would get the words that the editor hides.
  if (chat.tree.pathTo(id).some((message) => chat.editOf(message))) return "An earlier message is being edited. Save or cancel that first.";
  return imageObstacle(chat, modelOf(chat), [...sendable(chat.tree.pathTo(id)), ...added]);
}

/**
 * @param {Chat} chat
 * @param {Message} begun
 * @param {Message[]} before
 * @param {Record<string, unknown>} spent
 */
async function write(chat, begun, before = [], spent = {}) {
  const refusal = obstacle(chat, (before[0] ?? begun).parent, before);
  if (refusal) return tell(refusal);
  withdraw("news");
  const [model, controller] = [modelOf(chat), new AbortController()];
  const { signal } = controller;
  const writers = new Set([...(begun.state === "edited" ? ["you"] : (begun.model?.split(" and ") ?? [])), model]);
  const cleared = { error: undefined, unseen: undefined, unseenImages: undefined, figures: undefined };
  /** @type {Message} */
  let answer = { ...begun, ...cleared, model: [...writers].join(" and "), state: "writing", beat: Date.now() };
  chat.answering = { id: answer.id, stop: () => controller.abort() };
  answers += 1;
  chat.add([...before, { ...answer }], { ...spent, "setting:model": model });

  let timer = 0;
  const save = () => {
    clearTimeout(timer);
    timer = 0;
    if (chat.tree.message(answer.id)) chat.update({ ...answer, beat: answer.state === "writing" ? Date.now() : undefined });
  };
  const pulse = setInterval(save, SILENCE_MS / 3);
  const leave = () => {
    answer.state = "interrupted";
    save();
    controller.abort();
  };
  addEventListener("pagehide", leave);
  try {
    await stream(chat, model, answer, signal, () => (timer ||= setTimeout(save, SAVE_MS)));
  } catch (error) {
    if (answer.state === "writing") Object.assign(answer, signal.aborted ? { state: "stopped" } : failure(error, chat, answer));
    // An attempt to go on that added nothing has changed nothing.
    if (begun.content && answer.content === begun.content) answer = { ...begun, error: answer.error ?? begun.error };
  }
  clearInterval(pulse);
  removeEventListener("pagehide", leave);
  chat.answering = null;
  answers -= 1;
  save();
  Chat.changed.emit(chat);
  announce(answer.error ?? (answer.state === "stopped" ? "Stopped" : answer.content));
  poll();
}

/**
 * @param {Chat} chat
 * @param {string} model
 * @param {Message} answer It is changed in place
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
async function stream(chat, model, answer, signal, onChange) {
  const shown = sendable(chat.tree.pathTo(answer.id));
  if (isBlind(model)) answer.unseenImages = imagesOf(shown).length || undefined;
  const body = { model, messages: messagesOf(chat, shown, !isBlind(model)), options: optionsOf(chat), think: thinkOf(chat, model) };
  const response = await request("api/chat", body, { signal });

  const context = contextOf(model);
  // The model's own messages come first, and so go first.
  const stored = cardOf(model)?.messages?.filter(({ role }) => role !== "system").length ?? 0;
  let [pieces, began] = [0, 0];
  for await (const line of lines(response)) {
    const { content, thinking = "" } = line.message;
    answer.content += content;
    if (thinking) answer.thinking = (answer.thinking ?? "") + thinking;
    const lastUnseen = shown[line.truncated_messages - stored - 1];
    if (lastUnseen) answer.unseen = [shown[0].id, lastUnseen.id];
    if (line.done) {
      answer.figures = { ...figuresOf(line), context: await context };
      answer.state = line.done_reason === "length" ? "cut_short" : undefined;
      return;
    }
    if (content || thinking) [pieces, began] = [pieces + 1, began || performance.now()];
    if (pieces > 4) answer.figures = { rate: ((pieces - 1) * 1000) / Math.max(performance.now() - began, 1) };
    onChange();
  }
  throw new TypeError("the reply ended early");
}

/**
 * @param {Chat} chat
 * @param {string} model
 */
function thinkOf(chat, model) {
  const setting = cardOf(model)?.capabilities.includes("thinking") && chat.setting("think");
  return setting === "on" || setting === "off" ? setting === "on" : setting || undefined;
}

/**
 * @param {string} model
 * @returns {Promise<number | undefined>}
 */
async function contextOf(model) {
  /** @type {{models: {name: string, context_length: number}[]} | null} */
  const loaded = await json("api/ps").catch(() => null);
  return loaded?.models.find(({ name }) => name === model)?.context_length;
}

/**
 * @param {Record<string, number>} last
 * @returns {import("./tree.js").Figures}
 */
function figuresOf(last) {
  const computed = last.prompt_eval_count - last.prompt_eval_cached_count;
  return {
    tokens: last.eval_count,
    // The first token comes out of the prompt's last step.
    rate: last.eval_count > 1 ? ((last.eval_count - 1) * 1e9) / last.eval_duration : undefined,
    promptTokens: last.prompt_eval_count,
    promptRate: last.prompt_eval_duration > 0 ? (computed * 1e9) / last.prompt_eval_duration : undefined,
  };
}

/**
 * @param {unknown} error
 * @param {Chat} chat
 * @param {Message} answer
 * @returns {Partial<Message>}
 */
function failure(error, chat, answer) {
  if (error instanceof Refusal && error.reply.prompt_tokens) {
    const [needed, held] = [error.reply.prompt_tokens, error.reply.context_length].map((count) => count?.toLocaleString("en"));
    const lengths = `With the system prompt it takes ${needed} tokens, and the context holds ${held}.`;
    if (answer.content) return { state: "cut_short", error: `The answer cannot go on. ${lengths}` };
    // The user's messages since the last answer are one turn, which is never cut.
    const path = sendable(chat.tree.pathTo(answer.parent));
    const turn = path.slice(path.findLastIndex(({ role }) => role === "assistant") + 1);
    const way = "Shorten it or allow more context, or go on without it.";
    return { state: "too_long", error: `The model saw none of this message. ${lengths} ${way}`, unseen: [turn[0]?.id ?? "", answer.parent ?? ""] };
  }
  // This is how `fetch` and its stream say that the connection failed.
  if (!(error instanceof TypeError || error instanceof DOMException)) return { state: "failed", error: causeOf(error) };
  const hasBegun = answer.content || answer.thinking;
  return { state: "failed", error: hasBegun ? "The server stopped answering, so this is unfinished." : "The server could not be reached." };
}
