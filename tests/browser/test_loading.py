"""Where models come from, and what the package says when they cannot."""

import gzip
import hashlib
import struct

import gguf
import pytest
from static import FIXTURES

TINY = "fixtures/llama.gguf"
TEMPLATE = "{{ messages[0].content }}"
ANSWER = f"""async (source, options) => {{
  const model = await keel.load(source, {{ chatTemplate: "{TEMPLATE}", ...options }});
  const messages = [{{ role: "user", content: "The harbour master kept a" }}];
  const {{ choices }} = await model.chat.completions.create({{ messages, max_tokens: 3, temperature: 0 }});
  await model.close();
  return choices[0].message.content;
}}"""


def refusal(page, source, **options):
    return page.evaluate("([source, options]) => failure(keel.load(source, options))", [source, options])


def cached(page):
    return page.evaluate("async () => (await (await caches.open('keel-models')).keys()).map(({ url }) => url)")


def test_the_engine_is_under_three_megabytes_compressed(project):
    assert len(gzip.compress((project / "node_modules/keel-browser/engine_bg.wasm").read_bytes())) < 3_000_000


def test_a_model_is_downloaded_once_and_its_kernels_are_probed_once(page, server):
    first = page.evaluate(ANSWER, TINY + "?once")
    page.reload()
    page.wait_for_function("!!window.failure")
    script = """async (source) => {
      const model = await keel.load(source);
      return (await (await import("./node_modules/keel-browser/cache.js")).savedProbes());
    }"""
    assert page.evaluate(script, TINY + "?once") == page.evaluate(script, TINY + "?once") != ""
    assert (page.evaluate(ANSWER, TINY + "?once"), server.asked.count(f"/{TINY}?once")) == (first, 1)
    page.evaluate("(url) => keel.clearCache(url)", TINY + "?once")
    assert (page.evaluate(ANSWER, TINY + "?once"), server.asked.count(f"/{TINY}?once")) == (first, 2)


def test_a_file_is_read_beyond_four_gigabytes(page, tmp_path):
    """A hole after the header moves every tensor beyond what 32 bits can address."""
    reader, whole, gap = gguf.GGUFReader(FIXTURES / "llama.gguf"), (FIXTURES / "llama.gguf").read_bytes(), 5 << 30
    header = bytearray(whole[: reader.data_offset])
    for tensor in reader.tensors:
        at = tensor.field.offset + sum(part.nbytes for part in tensor.field.parts[:-1])
        struct.pack_into("<Q", header, at, int(tensor.field.parts[-1][0]) + gap)
    with (tmp_path / "far.gguf").open("wb") as file:
        file.write(header)
        file.seek(gap, 1)
        file.write(whole[reader.data_offset :])
    page.set_content("<input type=file>")
    page.set_input_files("input", tmp_path / "far.gguf")
    assert page.evaluate(f"() => ({ANSWER})(document.querySelector('input').files[0])") == page.evaluate(ANSWER, TINY)


def test_a_file_that_is_changed_ends_its_model(page, tmp_path):
    (tmp_path / "own.gguf").write_bytes((FIXTURES / "llama.gguf").read_bytes())
    page.set_content("<input type=file>")
    page.set_input_files("input", tmp_path / "own.gguf")
    script = """async (chatTemplate) => {
      window.model = await keel.load(document.querySelector("input").files[0], { chatTemplate });
    }"""
    page.evaluate(script, TEMPLATE)
    (tmp_path / "own.gguf").write_bytes(b"gone")
    asked = {"messages": [{"role": "user", "content": "The"}], "max_tokens": 20}
    failure = page.evaluate("(request) => failure(model.chat.completions.create(request))", asked)
    assert failure["code"] == "bad_model" and "load it again" in failure["message"]


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("absent.gguf", "download", "its server answered 404"),
        ("http://127.0.0.1:1/a.gguf", "download", "CORS"),
        (TINY + "?cut", "download", "broke off after"),
        (TINY + "?pieces-changing", "download", "broke off after"),
        ("index.html", "bad_model", "cannot load index.html"),
    ],
)
@pytest.mark.parametrize("cache", [True, False])
def test_a_bad_download_is_named_and_not_kept(page, source, code, words, cache):
    before, failure = cached(page), refusal(page, source, cache=cache)
    assert (failure["name"], failure["code"]) == ("KeelError", code) and words in failure["message"]
    assert cached(page) == before


def test_a_download_that_breaks_off_goes_on_where_it_was(page, server):
    assert refusal(page, TINY + "?pieces") is None
    script = """async (url) => {
      const kept = await (await caches.match(url)).arrayBuffer();
      return [...new Uint8Array(await crypto.subtle.digest("SHA-256", kept))];
    }"""
    expected = hashlib.sha256((FIXTURES / "llama.gguf").read_bytes()).digest()
    assert bytes(page.evaluate(script, TINY + "?pieces")) == expected
    assert server.asked.count(f"/{TINY}?pieces") >= 5


def test_a_folder_with_a_file_missing_keeps_the_others(page):
    files = [f"fixtures/llama/{file.name}" for file in (FIXTURES / "llama").iterdir() if file.name != "tokenizer.json"]
    assert "tokenizer" in refusal(page, files)["message"]
    assert sum("/llama/" in url for url in cached(page)) == len(files)


def test_an_unknown_option_is_refused_before_the_download(page, server):
    assert "unknown field `contxt`" in refusal(page, TINY + "?typo", contxt=3)["message"]
    assert f"/{TINY}?typo" not in server.asked


def test_a_full_cache_is_named_and_the_way_out_works(page, server):
    devtools, origin = page.context.new_cdp_session(page), server.url.rstrip("/")
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 1000})
    try:
        failure = refusal(page, TINY + "?full")
        assert failure["code"] == "storage" and "is full" in failure["message"] and "cache: false" in failure["message"]
        assert refusal(page, TINY + "?full", cache=False) is None
    finally:
        devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin})


def test_too_little_memory_is_named(page):
    failure = refusal(page, TINY, gpuMemory=1000)
    assert failure["code"] == "device" and "smaller" in failure["message"]


def test_a_load_can_be_aborted(page):
    script = """(source) => {
      const controller = new AbortController();
      return failure(keel.load(source, { signal: controller.signal, onProgress: () => controller.abort() }));
    }"""
    assert page.evaluate(script, TINY)["name"] == "AbortError"


def test_a_closed_model_says_so(page):
    script = """async (source) => {
      const model = await keel.load(source);
      await model.close();
      return failure(model.device());
    }"""
    assert page.evaluate(script, TINY)["code"] == "closed"


@pytest.mark.parametrize(("host", "words"), [("127.0.0.1", "graphics acceleration"), ("plain.test", "over HTTPS")])
def test_without_webgpu_nothing_is_downloaded(start, server, host, words):
    page = start().new_page()
    page.goto(server.url.replace("127.0.0.1", host))
    page.wait_for_function("!!window.failure")
    failure = refusal(page, TINY + "?never")
    assert failure["code"] == "no_webgpu" and words in failure["message"]
    assert f"/{TINY}?never" not in server.asked
