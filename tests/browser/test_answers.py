"""Models through the package, against llama.cpp's and transformers' answers."""

import json
import subprocess

import pytest
from static import FIXTURES

SMOLLM2 = json.loads((FIXTURES / "smollm2.json").read_text())
GREEDY = {"messages": SMOLLM2["messages"], "max_tokens": SMOLLM2["tokens"], "temperature": 0}
# Chromium tells of a loss a little later, so work goes to the dead device first.
LOSE_THE_DEVICE = """() => {
  const original = GPUDevice.prototype.createCommandEncoder;
  GPUDevice.prototype.createCommandEncoder = function () {
    GPUDevice.prototype.createCommandEncoder = original;
    this.destroy();
    return original.call(this);
  };
}"""
DROP_A_DISPATCH = """() => {
  const passes = GPUComputePassEncoder.prototype;
  const original = passes.dispatchWorkgroups;
  passes.dispatchWorkgroups = () => (passes.dispatchWorkgroups = original);
}"""


@pytest.fixture(scope="module")
def loaded(browser, server, models):
    page = browser.new_page()
    page.goto(server.url)
    page.wait_for_function("!!window.failure")
    page.evaluate("""async () => {
      window.progress = [];
      window.model = await keel.load("models/smollm2-F16.gguf", { onProgress: (news) => progress.push(news) });
      window.ask = (request, options) => model.chat.completions.create(request, options);
    }""")
    yield page
    page.close()


def test_a_stream_has_llama_cpps_greedy_answer_in_openais_shapes(loaded):
    request = {**GREEDY, "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last, counted = loaded.evaluate("async (request) => Array.fromAsync(await ask(request))", request)
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == SMOLLM2["text"]
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant" and len(chunks) > SMOLLM2["tokens"] / 2
    assert {chunk["object"] for chunk in [*chunks, last, counted]} == {"chat.completion.chunk"}
    assert (last["choices"][0]["finish_reason"], counted["choices"]) == ("length", [])
    assert counted["usage"]["completion_tokens"] == SMOLLM2["tokens"]
    device = loaded.evaluate("model.device()")
    assert (device["backend"], device["faults"], device["fallbacks"]) == ("WebGPU", 0, [])


def test_weights_stream_to_the_gpu_with_progress(loaded, models):
    size = (models / "smollm2-F16.gguf").stat().st_size
    progress = loaded.evaluate("progress")
    assert list(dict.fromkeys(news["stage"] for news in progress if news["stage"] != "probing")) == [
        "downloading",
        "opening",
        "uploading",
    ]
    assert {"stage": "downloading", "done": size, "total": size}.items() <= [
        news for news in progress if news["stage"] == "downloading"
    ][-1].items()
    memory = "async () => (await (await import('./engine.js')).default()).memory.buffer.byteLength"
    assert loaded.workers[0].evaluate(memory) < size


@pytest.mark.parametrize("fault", [LOSE_THE_DEVICE, DROP_A_DISPATCH], ids=["lost", "dropped"])
def test_an_answer_survives_a_fault_of_the_device(loaded, fault):
    before = loaded.evaluate("model.device()")["faults"]
    loaded.evaluate(
        """async (request) => {
          window.stream = (await ask(request))[Symbol.asyncIterator]();
          window.begun = [(await stream.next()).value, (await stream.next()).value];
        }""",
        {**GREEDY, "max_tokens": 12, "stream": True},
    )
    loaded.workers[0].evaluate(fault)
    chunks = loaded.evaluate("async () => [...begun, ...(await Array.fromAsync(stream))]")
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert len(text) > 30 and SMOLLM2["text"].startswith(text)
    assert loaded.evaluate("model.device()")["faults"] == before + 1


def test_an_answer_follows_its_schema(loaded):
    schema = {"properties": {"colour": {"enum": ["teal", "mauve"]}}, "required": ["colour"], "type": "object"}
    schema["additionalProperties"] = False
    wanted = {"type": "json_schema", "json_schema": {"name": "sky", "schema": schema}}
    (choice,) = loaded.evaluate("(request) => ask(request)", {**GREEDY, "response_format": wanted})["choices"]
    assert json.loads(choice["message"]["content"]) in [{"colour": "teal"}, {"colour": "mauve"}]
    assert choice["finish_reason"] == "stop"


@pytest.mark.parametrize("leave", ["abort", "break", "at once"])
def test_an_answer_that_is_left_stops_using_the_gpu(loaded, leave):
    script = """async ([request, leave]) => {
      const controller = new AbortController();
      const stream = await ask(request, controller);
      if (leave === "at once") await stream[Symbol.asyncIterator]().return();
      for await (const chunk of stream) {
        if (chunk.choices[0].delta.content && leave === "break") break;
        if (chunk.choices[0].delta.content) controller.abort();
      }
    }"""
    failure = loaded.evaluate(
        f"(given) => failure(({script})(given))", [{**GREEDY, "max_tokens": 2000, "stream": True}, leave]
    )
    assert (failure and failure["name"]) == ("AbortError" if leave == "abort" else None)
    # This one comes after the steps in flight, and nothing may be submitted once it has ended.
    loaded.evaluate("(request) => ask(request)", {**GREEDY, "max_tokens": 1})
    submissions = """async () => {
      let [count, original] = [0, GPUQueue.prototype.submit];
      GPUQueue.prototype.submit = function (work) { count++; return original.call(this, work); };
      await new Promise((resolve) => setTimeout(resolve, 2000));
      return count;
    }"""
    assert loaded.workers[0].evaluate(submissions) == 0


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"n": 2}, "invalid_request", "one choice"),
        ({"logit_bias": {}}, "invalid_request", "unknown field `logit_bias`"),
        ({"max_tokens": -1}, "invalid_request", "max_tokens: invalid value: integer `-1`, expected a count"),
        ({"temperature": float("nan")}, "invalid_request", "temperature is NaN"),
        ({"messages": []}, "invalid_request", "at least one"),
        ({"top_p": 7}, "invalid_request", "top_p is 7"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "invalid_request", "must be text"),
        ({"messages": [{"role": "user", "content": "ship " * 9000}]}, "context_length_exceeded", "shorten the prompt"),
    ],
)
def test_a_request_that_cannot_be_answered_is_refused_before_its_stream(loaded, fields, code, words):
    failure = loaded.evaluate("(request) => failure(ask(request))", {**GREEDY, "stream": True, **fields})
    assert failure["code"] == code and words in failure["message"]


@pytest.mark.parametrize(
    ("levels", "link"), [(1, lambda to: to), (3, lambda to: {"properties": {"a": to}, "required": ["a"]})]
)
def test_the_longest_chain_of_references_fits_the_browsers_stack(loaded, levels, link):
    def refusal(count):
        chain = {f"d{at}": link({"$ref": f"#/$defs/d{at + 1}"}) for at in range(count)}
        schema = {"$ref": "#/$defs/d0", "$defs": chain | {f"d{count}": {"type": "null"}}}
        wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
        return loaded.evaluate(
            "(request) => failure(ask(request))", {**GREEDY, "max_tokens": 1, "response_format": wanted}
        )

    assert refusal(511 // levels) is None
    assert "over 512 levels" in refusal(600)["message"]


def test_embeddings_are_those_of_transformers(page):
    expected = json.loads((FIXTURES / "encoders/answers.json").read_text())["bert"]
    script = "async (input) => (await keel.load('fixtures/encoders/bert.gguf')).embeddings.create({ input })"
    found = page.evaluate(script, expected["texts"][:3])["data"]
    for item, vector in zip(found, expected["vectors"][:3], strict=True):
        length = sum(value * value for value in vector) ** 0.5
        assert item["embedding"] == pytest.approx([value / length for value in vector], abs=5e-3)


def test_the_types_serve_a_strict_typescript_program(project):
    (project / "use.ts").write_text("""import { KeelError, load } from "keel-browser";
const model = await load(new URL("https://example.invalid/a.gguf"), { onProgress: ({ done }) => done.toFixed() });
const messages = [{ role: "user" as const, content: "Hi" }];
for await (const chunk of await model.chat.completions.create({ messages, stream: true })) {
  chunk.choices[0].delta.content?.trim();
}
(await model.chat.completions.create({ messages })).choices[0].message.content.trim();
// @ts-expect-error
new KeelError("unknown", "");
""")
    flags = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"]
    subprocess.run(["tsc", *flags, "use.ts"], cwd=project, check=True)
