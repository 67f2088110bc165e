import { Wllama } from "/node_modules/@wllama/wllama/esm/index.js";
import { streaming } from "./page.js";

export async function open({ device, context }) {
  const wllama = new Wllama({ default: "/node_modules/@wllama/wllama/esm/wasm/wllama.wasm" });
  await wllama.loadModel([await (await fetch("/model.gguf")).blob()], {
    n_ctx: context,
    n_parallel: 1,
    n_gpu_layers: device === "webgpu" ? 999 : 0,
    // Its default is half of the cores.
    n_threads: navigator.hardwareConcurrency,
  });
  return {
    generate: streaming((request) => wllama.createChatCompletion({ ...request, cache_prompt: false })),
    // It hands over a token once it has computed the next, so the last two come together.
    lag: 1,
    close: () => wllama.exit(),
  };
}
