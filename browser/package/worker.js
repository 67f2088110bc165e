// Runs the engine for one model, or for one run of the doctor. `channel.js` is the other end.

import { forget, savedProbes, saveProbes } from "./cache.js";
import { download } from "./download.js";
import init, * as engine from "./engine.js";
import { KeelError } from "./errors.js";

/** @typedef {{ tell(news: object): void, tellJson(news: string): void, aborted: Promise<unknown> }} Call */

/** @type {engine.Model} */
let model;
/** @type {Map<number, () => void>} */
const aborts = new Map();

/** @type {Record<string, (fields: any, call: Call) => Promise<string>>} */
const methods = {
  async load({ name, files, cache, options }, { tell, tellJson }) {
    await start(cache ? await savedProbes() : "");
    const settings = new engine.Settings(options);
    const opened = [];
    for (const file of files) {
      const { blob, identity } = file.url ? await download(file.url, cache, tell) : file;
      opened.push(new engine.BlobFile(file.name, blob, identity));
    }
    try {
      model = await engine.load(name, opened, settings, tellJson);
    } catch (error) {
      // What a server sent in place of a file must not outlast its mending. The others may have taken hours.
      const { damage } = /** @type {{ damage?: string }} */ (error);
      for (const file of cache && damage ? files : []) {
        if (file.url && (files.length === 1 || damage?.includes(file.name))) await forget(file.url);
      }
      throw error;
    }
    if (cache) await saveProbes(engine.savedProbes());
    return model.info();
  },
  async doctor({ thorough, timed }, { tellJson }) {
    await start("");
    return engine.doctor(thorough, timed, tellJson);
  },
  chat: ({ request }, { tellJson, aborted }) => model.chat(request, tellJson, aborted).then(() => "null"),
  embed: ({ request }, { aborted }) => model.embed(request, aborted),
  device: async () => model.device(),
};

/** This comes before any download, which would be in vain without a GPU. @param {string} probes */
async function start(probes) {
  await requireWebGpu();
  await init().catch((error) => {
    const remedy = "serve engine_bg.wasm beside the package's scripts, and let the security policy allow 'wasm-unsafe-eval'";
    throw new KeelError("no_engine", `Keel's WebAssembly did not load: ${error.message}; ${remedy}`);
  });
  engine.start(probes, (/** @type {string} */ crash) => postMessage({ crash }));
}

async function requireWebGpu() {
  const { gpu } = /** @type {{ gpu?: { requestAdapter(): Promise<unknown> } }} */ (navigator);
  if (await gpu?.requestAdapter()) return;
  let message = "this browser offers no GPU to WebGPU; turn on its graphics acceleration, and update the graphics driver";
  if (!gpu) message = "this browser has no WebGPU; update it, or use a current Chrome, Edge, Safari or Firefox";
  if (!isSecureContext) message = "WebGPU is only for secure pages; serve this one over HTTPS, or from localhost";
  throw new KeelError("no_webgpu", message);
}

// A trap, as when memory runs out, leaves the engine in no known state.
addEventListener("unhandledrejection", ({ reason }) => postMessage({ crash: String(reason) }));

addEventListener("message", async ({ data: { id, method, fields } }) => {
  if (method === "abort") return aborts.get(id)?.();
  const tell = (/** @type {object} */ news) => postMessage({ id, news });
  const aborted = new Promise((resolve) => aborts.set(id, () => resolve(undefined)));
  try {
    const result = await methods[method](fields, { tell, tellJson: (news) => tell(JSON.parse(news)), aborted });
    postMessage({ id, result: JSON.parse(result) });
  } catch (error) {
    const { code, message } = /** @type {KeelError} */ (error);
    postMessage(typeof code === "string" ? { id, error: { code, message } } : { crash: String(error) });
  } finally {
    // The engine's own wait for this promise ends only once it settles.
    aborts.get(id)?.();
    aborts.delete(id);
  }
});
