// Fetches a model's file into the browser's storage, from where the engine reads it in pieces.
/** @import { Progress } from "./index.js" */

import { models } from "./cache.js";
import { KeelError } from "./errors.js";

const PROGRESS_MILLISECONDS = 50;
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
 * Storage reports any failure of a stream as its own, so `onBreak` hears the true cause.
 * @param {string} url @param {Response} response
 * @param {(progress: Progress) => void} tell @param {(error: KeelError) => void} onBreak
 */
function counted(url, response, tell, onBreak) {
  const reader = (response.body ?? new Blob().stream()).getReader();
  const length = Number(response.headers.get("content-length"));
  let [done, toldAt] = [0, -Infinity];
  /** @param {ReadableStreamDefaultController} controller */
  async function pull(controller) {
    const { value } = await reader.read().catch((error) => {
      onBreak(new KeelError("download", `the download of ${url} broke off after ${done} bytes; try again`));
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
  const body = new ReadableStream({ pull, cancel: (reason) => reader.cancel(reason) });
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
