// OpenAI's chat completions, from the parts that the engine sends.
/** @import * as api from "./index.js" */
/** @import { Channel } from "./channel.js" */

import { toJson } from "./json.js";

/** @typedef {Pick<api.ChatChunk["choices"][0], "delta" | "finish_reason"> & { usage?: api.Usage }} Part */

/**
 * A request that cannot be answered is refused here, before any chunk.
 * @param {Channel} channel @param {string} name @param {api.ChatRequest} request @param {AbortSignal} [signal]
 */
export async function complete(channel, name, { model = name, stream, stream_options, stop, ...rest }, signal) {
  const left = new AbortController();
  const request = toJson({ ...rest, stop: typeof stop === "string" ? [stop] : stop, user: undefined });
  const parts = await partsOf(channel, request, AbortSignal.any(signal ? [signal, left.signal] : [left.signal]));
  const head = { id: `chatcmpl-${crypto.randomUUID()}`, created: Math.floor(Date.now() / 1000), model };
  if (!stream) return joined(parts, head);
  const all = chunks(parts, head, stream_options?.include_usage);
  const end = all.return.bind(all);
  // A generator that has not begun would run no `finally`.
  all.return = (value) => {
    left.abort();
    return end(value);
  };
  return all;
}

/**
 * Settles once the first part has come.
 * @param {Channel} channel @param {string} request @param {AbortSignal} signal
 * @returns {Promise<AsyncGenerator<Part>>}
 */
async function partsOf(channel, request, signal) {
  /** @type {Part[]} */
  const waiting = [];
  let wake = () => {};
  let isOver = false;
  const ended = channel.call("chat", { request }, signal, (part) => {
    waiting.push(part);
    wake();
  });
  const end = () => {
    isOver = true;
    wake();
  };
  ended.then(end, end);
  const more = () => new Promise((resolve) => (wake = () => resolve(undefined)));
  await more();
  if (waiting.length === 0) await ended;
  return (async function* () {
    while (waiting.length > 0 || !isOver) {
      signal.throwIfAborted();
      const part = waiting.shift();
      if (part) yield part;
      else await more();
    }
    await ended;
  })();
}

/** @param {AsyncGenerator<Part>} parts @param {object} head @param {boolean} [hasUsage] */
async function* chunks(parts, head, hasUsage) {
  const chunk = { ...head, object: "chat.completion.chunk" };
  for await (const { usage, ...choice } of parts) {
    yield { ...chunk, choices: [{ index: 0, ...choice }] };
    if (usage && hasUsage) yield { ...chunk, choices: [], usage };
  }
}

/** @param {AsyncGenerator<Part>} parts @param {object} head */
async function joined(parts, head) {
  /** @type {api.AssistantMessage} */
  const message = { role: "assistant", content: "" };
  let last;
  for await (last of parts) {
    const { content = "", reasoning, tool_calls = [] } = last.delta;
    message.content += content;
    if (reasoning) message.reasoning = (message.reasoning ?? "") + reasoning;
    for (const { id, type, function: called } of tool_calls) (message.tool_calls ??= []).push({ id, type, function: called });
  }
  const choices = [{ index: 0, message, finish_reason: last?.finish_reason }];
  return { ...head, object: "chat.completion", choices, usage: last?.usage };
}
