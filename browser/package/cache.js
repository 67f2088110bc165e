// What the browser keeps between visits: models by their URLs, and what probing found out about its GPU.

const MODELS = "keel-models";
const PROBES = "keel-probes";
/** A cache's keys must be addresses. This one is never fetched. */
const PROBES_KEY = "https://keel.invalid/probes";

export function models() {
  return caches.open(MODELS);
}

/** All of it, or one file. @param {string} [url] */
export async function forget(url) {
  if (url === undefined) await Promise.all([MODELS, PROBES].map((name) => caches.delete(name)));
  else await (await models()).delete(url);
}

// Probes only save time, so storage that is full or blocked is no error for these two.

export async function savedProbes() {
  try {
    return (await (await caches.match(PROBES_KEY, { cacheName: PROBES }))?.text()) ?? "";
  } catch {
    return "";
  }
}

/** @param {string} probes */
export async function saveProbes(probes) {
  try {
    await (await caches.open(PROBES)).put(PROBES_KEY, new Response(probes));
  } catch (error) {
    console.warn(`keel: the next load will probe the GPU again: ${error}`);
  }
}
