"""Starts llama-server and Keel with the same command line, and compares their replies and their perplexities."""

import contextlib
import json
import re
import subprocess

import cohere
import gguf
import httpx
import numpy as np
import pytest
from programs import FIXTURES, ROOT, environment, eventually, serving
from shapes import Comparison, assert_differences

HI = [{"role": "user", "content": "What is the capital of Italy? Answer in one sentence."}]
ASKED = f"<|im_start|>user\n{HI[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
COUNT = "One, two, three, four, five, six,"
FEW = {"temperature": 0, "n_predict": 3}
WRITER = {
    "/completion": (
        {"prompt": COUNT, **FEW},
        {
            "streamed": {"stream": True, "timings_per_token": True, "n_probs": 1},
            "probabilities": {"n_probs": 2, "return_tokens": True},
            "tokens": {"prompt": [2705, 28, 827, 28, " three,"]},
            "prompts": {"prompt": [COUNT, [2705, 28, 827, 28], {"prompt_string": COUNT}]},
            "choices": {"n_cmpl": 2},
            "fields": {"response_fields": ["content", "timings/predicted_n", "absent"]},
            "stop": {"stop": [","]},
            "ends": {
                "prompt": ASKED,
                "n_predict": 20,
            },
            "grammar": {"grammar": 'root ::= " " ("seven" | "nine")', "n_predict": 9},
            "schema": {"json_schema": {"enum": [7]}, "n_predict": 1},
            "bias": {"logit_bias": [[" seven", False], [28, 1.5]], "n_predict": 1},
            "bad grammar": {"grammar": "root ::= absent"},
            "two constraints": {"grammar": 'root ::= "a"', "json_schema": {"type": "object"}},
            "after sampling": {"n_probs": 1, "post_sampling_probs": True},
            "nothing": {"n_predict": 0},
            "empty": {"prompt": ""},
            "no prompt": {"prompt": None},
            "bad token": {"prompt": [999999]},
            "too long": {"prompt": "a b " * 300},
            "any model": {"model": "gpt-4"},
        },
    ),
    "/completions": ({"prompt": COUNT, **FEW}, {}),
    "/v1/completions": ({"prompt": COUNT, **FEW}, {"prompts": {"prompt": [COUNT, COUNT]}}),
    "/chat/completions": ({"messages": HI, **FEW}, {"grammar": {"grammar": 'root ::= "Rome"', "n_predict": 9}}),
    "/tokenize": (
        {"content": "<|im_start|>Hi á😀"},
        {"pieces": {"with_pieces": True}, "plain": {"parse_special": False}, "mixed": {"content": ["a", 5]}},
    ),
    "/detokenize": ({"tokens": [1, 19556, 28]}, {"none": {"tokens": []}}),
    "/apply-template": (
        {"messages": HI},
        {"closed": {"add_generation_prompt": False}, "no messages": {"messages": None}},
    ),
    "/infill": ({"input_prefix": "a", "input_suffix": "b"}, {}),
    "/embedding": ({"content": "Hi"}, {}),
    "/rerank": ({"query": "a", "documents": ["b"]}, {}),
}
FILES = [{"filename": "a.py", "text": "x = 1\n"}, {"text": "y"}]
INFILLER = {
    "/infill": (
        {"input_prefix": "def f(", "input_suffix": "):\n", "n_predict": 1, "response_fields": ["prompt"]},
        {"more": {"input_extra": FILES, "prompt": "x, "}, "no suffix": {"input_suffix": None}},
    )
}
EMBEDDER = {
    "/embedding": (
        {"content": "Hi"},
        {"several": {"content": ["Hi", "a"]}, "none": {"content": None}, "ids": {"content": [5]}},
    ),
    "/embeddings": ({"input": "Hi"}, {}),
    "/v1/embeddings": ({"input": "Hi"}, {}),
}
RERANKER = {
    route: ({"query": "a", "documents": ["the keel"]}, {"none": {"documents": []}, "long": {"documents": ["a " * 600]}})
    for route in ["/rerank", "/v1/rerank"]
} | {"/reranking": ({"query": "a", "texts": ["the keel"], "return_text": True}, {})}

COMPARED = {
    *[
        "content",
        "text",
        "prompt",
        "tokens",
        "piece",
        "token",
        "stop",
        "stop_type",
        "stopping_word",
        "truncated",
        "index",
    ],
    *["tokens_predicted", "tokens_evaluated", "predicted_n", "finish_reason", "prompt_tokens", "completion_tokens"],
    *["type", "object", "n_prompt_tokens", "n_ctx_train", "n_params", "total_slots", "model_alias", "chat_template"],
    *["bos_token", "eos_token", "has_new_line", "samplers", "top_k", "n_predict"],
}
# Each is in docs/llama-server.md, with its reason.
ONLY_KEEL = {"cache_write_tokens", "completion_tokens_details", "model", "logprobs", "faults"}
ONLY_LLAMA = {
    *["n_discard", "ignore_eos", "stream", "logit_bias", "min_keep", "grammar", "grammar_lazy", "grammar_triggers"],
    *["preserved_tokens", "chat_format", "reasoning_format", "reasoning_in_content", "generation_prompt", "lora"],
    *["speculative.types", "timings_per_token", "post_sampling_probs", "backend_sampling", "media_marker", "ui"],
    *[
        "ui_settings",
        "webui",
        "webui_settings",
        "cors_proxy_enabled",
        "chat_template_caps",
        "models",
        "aliases",
        "tags",
    ],
    "vocab_type",
}
SETTINGS = "+.default_generation_settings.params"
FRAMED = "+.usage.prompt_tokens=7 -.usage.prompt_tokens=6"
DIFFERENT = {
    "writer": {
        "GET /props": f"{SETTINGS}.dry_sequence_breakers:str {SETTINGS}.dry_sequence_breakers[] {SETTINGS}.stop[]",
        "GET /slots": "200 becomes 501",
        "/completion grammar": (
            "+.timings.predicted_n=1 +.tokens_predicted=1 -.timings.predicted_n=2 -.tokens_predicted=2"
        ),
        "/completion schema": "+.stop_type='eos' -.stop_type='limit'",
        "/completion bad grammar": "200 becomes 400",
        "/completion two constraints": "200 becomes 400",
        "/completion after sampling": "200 becomes 400",
        "/completion nothing": (
            "+.content='' +.timings.predicted_n=0 +.tokens_predicted=0 "
            "-.content=' seven' -.timings.predicted_n=1 -.tokens_predicted=1"
        ),
        "/completion empty": "200 becomes 400",
        "/v1/completions prompts": (
            "+.usage.completion_tokens=6 +.usage.prompt_tokens=24 -.usage.completion_tokens=3 -.usage.prompt_tokens=12"
        ),
        "/chat/completions grammar": (
            "+.timings.predicted_n=1 +.usage.completion_tokens=1 -.timings.predicted_n=2 -.usage.completion_tokens=2"
        ),
        "/apply-template closed": "200 becomes 400",
    },
    "infiller": {"/infill no suffix": "500 becomes 400"},
    "embedder": {"/embedding ids": "200 becomes 400"},
    "reranker": {
        "/rerank usual": FRAMED,
        "/rerank long": "500 becomes 400",
        "/v1/rerank usual": f"+.results.document.text='the keel' +.results.document{{}} {FRAMED}",
        "/v1/rerank none": "400 becomes 200",
        "/v1/rerank long": "500 becomes 200",
    },
}


def rewritten(source, output, changes, tensors=()):
    """A copy of a GGUF, with these keys changed and these tensors added."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(output, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            value = changes[name](field.contents()) if name in changes else field.contents()
            writer.add_key_value(name, value, field.types[0], sub_type=field.types[-1])
    for name, values in [(tensor.name, tensor.data) for tensor in reader.tensors] + list(tensors):
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return output


def infiller(models, folder):
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
    changes = {"tokenizer.ggml.tokens": lambda tokens: tokens[:4] + marks + tokens[8:]}
    return rewritten(models / "smollm2-F16.gguf", folder / "infiller.gguf", changes)


def reranker(folder):
    source = FIXTURES / "encoders" / "bert.gguf"
    width, random = gguf.GGUFReader(source).fields["bert.embedding_length"].contents(), np.random.default_rng(1)
    shapes = {"cls.weight": (width, width), "cls.bias": width, "cls.output.weight": (1, width), "cls.output.bias": 1}
    tensors = [(name, random.normal(0, 0.2, shape).astype(np.float32)) for name, shape in shapes.items()]
    return rewritten(source, folder / "reranker.gguf", {"bert.pooling_type": lambda _: 4}, tensors)


@contextlib.contextmanager
def both(program, folder, *flags):
    flags = [*flags, "--port", "PORT", "-t", "2", "--no-webui"]
    with (
        serving(["llama-server", *flags], folder / "llama") as real,
        serving([program, "serve", *flags], folder) as keel,
    ):
        eventually("llama-server has loaded", lambda: httpx.get(f"{real.url}/health").is_success)
        yield real, keel


@pytest.fixture(scope="module")
def writers(program, models, tmp_path_factory):
    flags = ["-m", models / "smollm2-F16.gguf", "-c", "512", "-np", "2", "--kv-unified", "-ngl", "99", "--jinja"]
    with both(program, tmp_path_factory.mktemp("writers"), *flags) as servers:
        yield servers


def compare(servers, kind, routes, gets=()):
    requests = [(f"GET {route}", {"method": "GET", "url": route}) for route in gets]
    for route, (usual, changes) in routes.items():
        for name, change in {"usual": {}, **changes}.items():
            fields = {key: value for key, value in {**usual, **change}.items() if value is not None}
            requests.append((f"{route} {name}", {"method": "POST", "url": route, "json": fields}))
    requests.append(("bad JSON", {"method": "POST", "url": next(iter(routes)), "content": "{"}))
    expected = {"bad JSON": "500 becomes 400", **DIFFERENT[kind]}
    assert_differences(*servers, requests, Comparison(COMPARED, ONLY_KEEL | ONLY_LLAMA), expected)


def post(servers, route, **fields):
    return [httpx.post(server.url + route, json=fields, timeout=120).json() for server in servers]


def test_a_writers_replies_differ_only_as_documented(writers):
    compare(writers, "writer", WRITER, ["/props", "/models", "/v1/models", "/health", "/v1/health", "/slots"])


@pytest.mark.parametrize(
    "sampler",
    [
        {"dry_multiplier": 0.8},
        {"dry_multiplier": 3, "dry_allowed_length": 1, "dry_sequence_breakers": [" dog", "t s"]},
        {"xtc_probability": 1, "xtc_threshold": 0.03, "n_predict": 3},
        {"samplers": ["top_k", "penalties", "temperature"], "top_k": 2, "repeat_penalty": 3},
        {"top_n_sigma": 0.01, "temperature": 5},
        {"ignore_eos": True, "prompt": f"{ASKED}The capital of Italy is Rome.", "n_predict": 2},
    ],
)
def test_a_sampler_changes_the_answer_as_it_does_there(writers, sampler):
    usual = {"prompt": "The cat sat. The dog sat. " * 3 + "The cat", "temperature": 0, "n_predict": 10}
    theirs, ours = post(writers, "/completion", **{**usual, **sampler})
    assert ours["content"] == theirs["content"]
    plain = {**usual, **{name: sampler[name] for name in ["prompt", "n_predict", "temperature"] if name in sampler}}
    assert post(writers[1:], "/completion", **plain, seed=1)[0]["content"] != ours["content"]


def test_a_gap_to_fill_is_laid_out_alike(program, models, tmp_path):
    with both(program, tmp_path, "-m", infiller(models, tmp_path), "-c", "4096", "-np", "1") as servers:
        compare(servers, "infiller", INFILLER)


def test_embeddings_are_llama_servers(program, tmp_path):
    with both(program, tmp_path, "-m", FIXTURES / "encoders" / "bert.gguf", "--embedding") as servers:
        compare(servers, "embedder", EMBEDDER)
        for power in [-1, 1, 2, 3]:
            theirs, ours = post(servers, "/embedding", content="the keel", embd_normalize=power)
            assert ours[0]["embedding"][0] == pytest.approx(theirs[0]["embedding"][0], abs=0.01)


def test_reranking_differs_only_as_documented_and_suits_coheres_client(program, tmp_path):
    with both(program, tmp_path, "-m", reranker(tmp_path), "--reranking") as servers:
        compare(servers, "reranker", RERANKER)
        client = cohere.ClientV2(api_key="none", base_url=servers[1].url)
        reply = client.rerank(model="any", query="a", documents=["the keel", "a " * 5000], top_n=1)
        assert len(reply.results) == 1 and 0 < reply.results[0].relevance_score < 1
        assert reply.meta.warnings == ["the last 904 tokens of document 1 were cut"]


def test_every_flag_of_llama_servers_is_known(program, tmp_path):
    usage = subprocess.run(["llama-server", "--help"], capture_output=True, text=True).stdout
    heads = re.findall(r"^-[\w-]+(?:,\s+-[\w-]+)*", usage, re.MULTILINE)
    flags = {flag for head in heads for flag in re.split(r",\s+", head) if not flag.startswith("---")}
    errands = {"--usage", "--version", "--license", "-cl", "--cache-list", "--completion-bash", "--list-devices"}
    settings = environment(tmp_path, "127.0.0.1:0")

    def is_unknown(flag):
        ran = subprocess.run([program, "serve", flag, "1", "--help"], env=settings, capture_output=True, text=True)
        return "unexpected argument" in ran.stderr

    assert len(flags) > 300 and set(filter(is_unknown, flags)) == errands


def test_perplexity_and_divergence_are_llama_perplexitys(program, models, tmp_path):
    def printed(*command):
        settings = environment(tmp_path, "127.0.0.1:0")
        ran = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
        return json.loads(ran.stdout) if command[0] == program else ran.stdout + ran.stderr

    half, small, text = models / "smollm2-F16.gguf", models / "smollm2-Q4_0.gguf", ROOT / "LICENSE-APACHE"
    theirs, ours, shape = tmp_path / "theirs", tmp_path / "ours", ["-f", text, "-c", "256", "--chunks", "3"]
    log = printed("llama-perplexity", "-m", half, *shape, "--kl-divergence-base", theirs)
    found = printed(program, "perplexity", half, *shape, "--save-reference", ours, "--json")
    assert found["perplexity"] == pytest.approx(float(re.search(r"PPL = ([\d.]+)", log)[1]), rel=0.005)

    # Each reads the other's file. llama.cpp would round the activations of quantised weights.
    printed("llama-quantize", "--allow-requantize", small, tmp_path / "wide.gguf", "F32")
    log = printed(
        "llama-perplexity", "-m", tmp_path / "wide.gguf", *shape, "--kl-divergence-base", ours, "--kl-divergence"
    )
    found = printed(program, "perplexity", small, "--reference", theirs, "--json")
    assert found["mean_divergence"] == pytest.approx(float(re.search(r"Mean +KLD: +([\d.]+)", log)[1]), rel=0.005)
