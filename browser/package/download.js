// Fetches a model's file into the browser's storage, from where the engine reads it in pieces.
/** @import { Progress } from "./index.js" */

import { models } from "./cache.js";
import { KeelError } from "./errors.js";

const PROGRESS_MILLISECONDS = 50;
/** The waits before each try to go on with a download that broke off. New bytes start the list again. */
const RETRY_MILLISECONDS = [0, 1000, 3000];
/** Tells one download of a URL from the next. */
const IDENTITY = "x-keel-download";

/**
 * The cache gets a file only once it is whole.
 * @param {string} url @param {boolean} isCached @param {(progress: Progress) => void} tell
 * @returns {Promise<{ blob: Blob, identity: string | null }>}
 */
export async function download(url, isCached, tell) {
  /** @type {KeelError | undefined} */
  let broken;
  const fetched = async () => counted(url, await request(url), tell, (error) => (broken = error));
  try {
    if (!isCached) return { blob: await (await fetched()).blob(), identity: null };
    const cache = await models();
    if (!(await cache.match(url))) await cache.put(url, await fetched());
    const kept = await cache.match(url);
    if (!kept) throw new Error("the browser dropped it at once");
    return { blob: await kept.blob(), identity: kept.headers.get(IDENTITY) };
  } catch (error) {
    throw broken ?? (error instanceof KeelError ? error : unstored(url, isCached, error));
  }
}

/** @param {string} url */
async function request(url) {
  const response = await fetch(url, { cache: "no-store" }).catch((error) => {
    const remedy = "check the address and the connection, and that its server allows this origin (CORS)";
    throw new KeelError("download", `cannot download ${url}: ${error.message}; ${remedy}`);
  });
  if (response.status === 200) return response;
  throw new KeelError("download", `cannot download ${url}: its server answered ${response.status}; check the address`);
}

/**
 * The file's chunks, over as many connections as that takes.
 * @param {string} url @param {Response} first
 * @returns {AsyncGenerator<Uint8Array>}
 */
async function* chunks(url, first) {
  let [done, tries] = [0, 0];
  for (let { body } = first; ; body = await rest(url, first, done)) {
    const reader = body?.getReader();
    try {
      for (let read; (read = await reader?.read().catch(() => undefined)); tries = 0) {
        if (read.done) return;
        done += read.value.length;
        yield read.value;
      }
    } finally {
      reader?.cancel().catch(() => {});
    }
    if (tries === RETRY_MILLISECONDS.length) {
      throw new KeelError("download", `the download of ${url} broke off after ${done} bytes; try again`);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS[tries++]));
  }
}

/**
 * What follows the first bytes, if it is surely of the same file. Another origin hides `Content-Range`, and `If-Range` would
 * need its permission, so the length and the validators are compared here.
 * @param {string} url @param {Response} first @param {number} from
 */
async function rest(url, first, from) {
  const response = await fetch(url, { cache: "no-store", headers: { range: `bytes=${from}-` } }).catch(() => undefined);
  const validators = ["etag", "last-modified"].filter((name) => first.headers.has(name));
  const isRest =
    response?.status === 206 &&
    lengthOf(response) === lengthOf(first) - from &&
    validators.length > 0 &&
    validators.every((name) => response.headers.get(name) === first.headers.get(name));
  if (isRest) return response.body;
  response?.body?.cancel().catch(() => {});
  return null;
}

/** Not a number if it is not told. @param {Response} response */
function lengthOf(response) {
  return Number(response.headers.get("content-length") ?? NaN);
}

/**
 * Storage reports any failure of a stream as its own, so `onBreak` hears the true cause.
 * @param {string} url @param {Response} response
 * @param {(progress: Progress) => void} tell @param {(error: KeelError) => void} onBreak
 */
function counted(url, response, tell, onBreak) {
  const [source, length] = [chunks(url, response), lengthOf(response)];
  let [done, toldAt] = [0, -Infinity];
  /** @param {ReadableStreamDefaultController} controller */
  async function pull(controller) {
    const { value } = await source.next().catch((error) => {
      onBreak(error);
      throw error;
    });
    done += value?.length ?? 0;
    if (!value || performance.now() - toldAt >= PROGRESS_MILLISECONDS) {
      toldAt = performance.now();
      // A compressed body is longer than its header says.
      tell({ stage: "downloading", url, done, total: length >= done && length > 0 ? length : null });
    }
    if (value) controller.enqueue(value);
    else controller.close();
  }
  const body = new ReadableStream({ pull, cancel: () => void source.return(undefined) });
  return new Response(body, { headers: { [IDENTITY]: crypto.randomUUID() } });
}

/** @param {string} url @param {boolean} isCached @param {unknown} error */
function unstored(url, isCached, error) {
  const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
  const cause = isFull ? "the browser's storage for this site is full" : String(error);
  const remedy = isCached
    ? "free some disk space, remove other models with clearCache(), leave private browsing, or load it with cache: false"
    : "free some disk space, or save the file and load it as a File";
  return new KeelError("storage", `cannot keep ${url}: ${cause}; ${remedy}`);
}
