// The package's entry. Each model has a worker to itself, so closing it frees all that it holds.
/** @import * as api from "./index.js" */

import { forget } from "./cache.js";
import { Channel } from "./channel.js";
import { complete } from "./completions.js";
import { KeelError } from "./errors.js";
import { toJson } from "./json.js";

export { KeelError };

/** @type {typeof api.load} */
export async function load(source, { cache = true, onProgress, signal, ...options } = {}) {
  const files = [source].flat().map(located);
  if (files.length === 0) throw new KeelError("invalid_request", "the list of a model's files is empty");
  const { name } = files.find((file) => /\.(gguf|safetensors)$/i.test(file.name)) ?? files[0];
  const channel = new Channel();
  try {
    const info = await channel.call("load", { name, files, cache, options: toJson(options) }, signal, onProgress);
    return modelOn(channel, { name, ...info });
  } catch (error) {
    channel.close();
    throw error;
  }
}

/** @type {typeof api.doctor} */
export async function doctor({ thorough = false, timed = true, onResult, signal } = {}) {
  const channel = new Channel();
  try {
    return await channel.call("doctor", { thorough, timed }, signal, onResult);
  } finally {
    channel.close();
  }
}

/** @type {typeof api.clearCache} */
export function clearCache(url) {
  return forget(url === undefined ? undefined : new URL(url, base()).href);
}

function base() {
  return globalThis.document?.baseURI ?? location.href;
}

/** The worker has another base than the page. @param {api.ModelFile} file */
function located(file) {
  if (file instanceof Blob) return { name: file instanceof File ? file.name : "model.gguf", blob: file };
  if (!(typeof file === "string" || file instanceof URL) || !URL.canParse(file, base())) {
    throw new KeelError("invalid_request", "a model's file must be a URL, a File or a Blob");
  }
  const url = new URL(file, base());
  return { name: url.pathname.split("/").at(-1) || url.href, url: url.href };
}

/** @param {Channel} channel @param {api.ModelInfo} info @returns {api.Model} */
function modelOn(channel, info) {
  return {
    info,
    chat: {
      completions: {
        create: (/** @type {api.ChatRequest} */ request, { signal } = {}) =>
          /** @type {any} */ (complete(channel, info.name, request, signal)),
      },
    },
    embeddings: {
      async create({ model = info.name, input, encoding_format = "float", ...rest }, { signal } = {}) {
        if (encoding_format !== "float") throw new KeelError("invalid_request", "encoding_format must be float");
        const request = toJson({ input: [input].flat(), ...rest, user: undefined });
        return { ...(await channel.call("embed", { request }, signal)), model };
      },
    },
    device: () => channel.call("device", {}),
    close: async () => channel.close(),
  };
}
