// usage: node tint.mjs PREFIX FILE...
// Builds each WGSL file with Dawn, Chromium's WebGPU, as installed by npm under PREFIX. Prints Tint's complaints as JSON.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [prefix, ...files] = process.argv.slice(2);
const { create } = await import(pathToFileURL(`${prefix}/node_modules/webgpu/index.js`));
// The null backend has every feature, and WebGPU's default limits.
const gpu = create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["subgroups", "shader-f16"] });

const complaints = [];
for (const file of files) {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code: readFileSync(file, "utf8") });
  device.createComputePipeline({ layout: "auto", compute: { module, entryPoint: "main" } });
  complaints.push((await device.popErrorScope())?.message ?? "");
}
// Dawn would keep the process alive.
process.stdout.write(JSON.stringify(complaints), () => process.exit());
