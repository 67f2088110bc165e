import { load } from "/node_modules/keel-browser/index.js";
import { streaming } from "./page.js";

export async function open() {
  const model = await load("/model.gguf", { cache: false });
  return { generate: streaming((request) => model.chat.completions.create(request)), close: () => model.close() };
}
