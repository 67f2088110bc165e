import {
  AutoModelForCausalLM,
  AutoTokenizer,
  env,
} from "/node_modules/@huggingface/transformers/dist/transformers.js";

export async function open({ device, weights }) {
  Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/", useBrowserCache: false });
  // Its default build can suspend, which only WebGPU needs, and its default is half of the cores.
  const build = `/node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded${device === "webgpu" ? ".asyncify" : ""}`;
  env.backends.onnx.wasm.wasmPaths = { mjs: `${build}.mjs`, wasm: `${build}.wasm` };
  env.backends.onnx.wasm.numThreads = device === "webgpu" ? 1 : navigator.hardwareConcurrency;
  env.useWasmCache = false;
  const tokenizer = await AutoTokenizer.from_pretrained("onnx");
  // `dtype` only adds a suffix to the file's name, and this one adds none.
  const options = { device, dtype: "fp32", model_file_name: `model_${weights}` };
  const model = await AutoModelForCausalLM.from_pretrained("onnx", options);

  async function generate(messages, most, tick) {
    const inputs = tokenizer.apply_chat_template(messages, { add_generation_prompt: true, return_dict: true });
    // TextStreamer holds a token back until its word ends. A streamer is given the prompt first.
    const batches = [];
    const streamer = { put: ([tokens]) => batches.push(tokens) > 1 && tick(), end() {} };
    await model.generate({ ...inputs, max_new_tokens: most, do_sample: false, streamer });
    const reply = batches.slice(1).flat();
    return { text: tokenizer.decode(reply), read: inputs.input_ids.size, written: reply.length };
  }
  return { generate, close: () => model.dispose() };
}
