// What benches/browser.py calls in an engine's tab. An adapter's `open` gives `generate` and `close`.

let engine;

export async function open(adapter, options) {
  if (!crossOriginIsolated) throw new Error("the page is not isolated, so it has no threads");
  engine = await (await import(`./${adapter}.js`)).open(options);
}

export async function measure(messages, most) {
  const times = [];
  const started = performance.now();
  const reply = await engine.generate(messages, most, () => times.push(performance.now()));
  const steps = reply.written - 1 - (engine.lag ?? 0);
  if (times.length < 2 || steps < 1) throw new Error("the reply is too short to time");
  return {
    ...reply,
    prefill: (1000 * reply.read) / (times[0] - started),
    decode: (1000 * steps) / (times.at(-1) - times[0]),
  };
}

export const close = () => engine.close();

/** Makes `generate` from a function that streams as OpenAI's API does. */
export const streaming = (create) => async (messages, most, tick) => {
  const request = { messages, max_tokens: most, temperature: 0, stream: true, stream_options: { include_usage: true } };
  let text = "";
  let usage;
  for await (const chunk of await create(request)) {
    const piece = chunk.choices[0]?.delta.content;
    if (piece) {
      tick();
      text += piece;
    }
    usage = chunk.usage ?? usage;
  }
  // Every round shares the template's first tokens, and an engine that kept them gets no credit for them.
  const read = usage.prompt_tokens - (usage.prompt_tokens_details?.cached_tokens ?? 0);
  return { text, read, written: usage.completion_tokens };
};

export async function adapter() {
  const found = await navigator.gpu?.requestAdapter();
  if (!found) return "no adapter";
  const told = (feature) => `${found.features.has(feature) ? "with" : "without"} ${feature}`;
  return [`${found.info.vendor} ${found.info.architecture}`, told("subgroups"), told("shader-f16")].join(", ");
}
