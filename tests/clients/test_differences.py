"""Sends the same requests to Ollama and to Keel, and compares statuses, types and the shapes of replies."""

import httpx
import pytest
from shapes import Comparison, assert_differences

FEW = {"temperature": 0, "num_predict": 4}
HI = [{"role": "user", "content": "Hi"}]
LONG = [{"role": role, "content": "~" * 40} for role in ["user", "assistant"] * 3] + HI
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "a <name>"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Gives it", "parameters": CITY}}]
CALLED = [
    *HI,
    {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}]},
    {"role": "tool", "content": "17"},
]
# Ollama's int8 activations move log-probabilities by tenths. Every token of this answer wins by more.
CLEAR = "What is the capital of Italy? Answer in one sentence."
USUAL = {
    "/api/generate": {"model": "tiny", "prompt": "Hello", "stream": False, "options": FEW},
    "/api/chat": {"model": "tiny", "messages": HI, "stream": False, "options": FEW},
    "/api/embed": {"model": "bert", "input": ["Hello", "a keel"]},
    "/api/embeddings": {"model": "bert", "prompt": "Hello"},
    "/api/show": {"model": "tiny"},
    "/api/copy": {"source": "tiny", "destination": "spare"},
    "/api/create": {"model": "made", "from": "tiny", "stream": False},
    "/api/delete": {},
    "/v1/chat/completions": {"model": "tiny", "messages": HI, "temperature": 0, "max_tokens": 4},
    "/v1/completions": {"model": "tiny", "prompt": "Hello", "temperature": 0, "max_tokens": 4},
    "/v1/embeddings": {"model": "bert", "input": "Hello"},
    "/v1/responses": {"model": "chat", "input": CLEAR, "temperature": 0},
    "/v1/messages": {"model": "tiny", "messages": HI, "temperature": 0, "max_tokens": 4},
}
RENDER = {"_debug_render_only": True}
CHANGES = {
    "/api/generate": {
        "load": {"prompt": ""},
        "unload": {"prompt": "", "keep_alive": 0},
        "raw": {"raw": True},
        "raw with system": {"raw": True, "system": "x"},
        "render": RENDER,
        "render system": {**RENDER, "system": "Own"},
        "render template": {**RENDER, "template": '{{ .System }}{{ .Prompt | printf "%q" }} {{ .Absent }}'},
        "render without system": {**RENDER, "template": "{{ .Prompt }}"},
        "bad template": {"template": "{{ if }}"},
        "logprobs": {"logprobs": True, "top_logprobs": 2},
        "many logprobs": {"logprobs": True, "top_logprobs": 21},
        "suffix": {"suffix": "x"},
        "think": {"think": True},
        "no think": {"think": False},
        "bad think": {"think": "very"},
        "bad format": {"format": "yaml"},
        "bad option": {"options": {"top_k": "x"}},
        "odd options": {"options": {**FEW, "top_p": 7, "mirostat": 1, "top_k": 2.5, "seed": None}},
        "bad keep_alive": {"keep_alive": "300"},
        "bad type": {"prompt": 1},
        "embedder": {"model": "bert"},
    },
    "/api/chat": {
        "load": {"messages": []},
        "render": {**RENDER, "messages": [{"role": "system", "content": "Own"}, *HI, *HI]},
        "render prefill": {**RENDER, "messages": [*HI, {"role": "assistant", "content": "Well"}]},
        "render tools": {**RENDER, "model": "chat", "messages": CALLED, "tools": TOOLS},
        "real": {"model": "chat"},
        "schema": {"model": "chat", "format": {"enum": ["yes"]}, "options": {"num_predict": 12}},
        "no tools": {"tools": TOOLS},
        "too long": {"messages": LONG, "options": {**FEW, "num_ctx": 64}},
        "too long to refuse": {"messages": LONG, "options": {**FEW, "num_ctx": 64}, "truncate": False},
        "embedder": {"model": "bert"},
    },
    "/api/embed": {
        "empty": {"input": []},
        "numbers": {"input": [1]},
        "dimensions": {"dimensions": 4},
        "too long": {"input": "the " * 600},
        "too long to cut": {"input": "the " * 600, "truncate": True},
        "too long to refuse": {"input": "the " * 600, "truncate": False},
        "writer": {"model": "tiny"},
    },
    "/api/embeddings": {"empty": {"prompt": ""}},
    "/api/show": {"embedder": {"model": "bert"}, "by name": {"model": None, "name": "tiny"}},
    "/api/copy": {"absent source": {"source": "absent"}, "bad destination": {"destination": "a b"}},
    "/api/create": {"from nothing": {"from": None}, "bad template": {"template": "{{ if }}"}},
    "/api/delete": {"present": {"model": "spare"}},
    "/v1/chat/completions": {
        "usage": {"stream": True, "stream_options": {"include_usage": True}},
        "logprobs": {"logprobs": True, "top_logprobs": 1},
        "no messages": {"messages": []},
        "bad effort": {"reasoning_effort": "very"},
        "no tools": {"tools": TOOLS},
        "too long": {"messages": [{"role": "user", "content": "~" * 2100}]},
    },
    "/v1/embeddings": {"base64": {"encoding_format": "base64"}, "empty": {"input": []}, "tokens": {"input": [[1]]}},
    "/v1/responses": {"cut short": {"max_output_tokens": 2}},
    "/v1/messages": {"no max_tokens": {"max_tokens": None}, "no messages": {"messages": []}},
}
NAMES = {"absent": {"model": "absent"}, "unnamed": {"model": ""}, "misnamed": {"model": "a b"}}
STREAMED = [
    "/api/generate",
    "/api/chat",
    "/api/create",
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
]
PLAIN = [
    "/",
    "/api/version",
    "/api/status",
    "/api/tags",
    "/api/ps",
    "/api/chat",
    "/absent",
    "/v1/models",
    "/v1/models/tiny",
    "/v1/models/absent",
]
# Fields whose values must be the same too.
COMPARED = {
    *["response", "content", "text", "rendered_template", "done", "done_reason", "finish_reason", "stop_reason"],
    *["prompt_eval_count", "eval_count", "prompt_tokens", "completion_tokens", "object", "type", "role"],
    *["capabilities", "parameters", "template", "system", "license"],
}

# Each is in docs/http-api.md, with its reason.
ADDED = {
    *["device", "keel_version", "truncated_tokens", "truncated_messages", "stop_sequence", "timings"],
    *["prompt_eval_cached_count", "prompt_eval_cache_write_count", "prompt_tokens_details", "cache_write_tokens"],
    *["completion_tokens_details", "cache_read_input_tokens", "cache_creation_input_tokens"],
}
DIFFERENT = {
    "/api/generate bad template": "500 becomes 400",
    "/api/generate bad format": "500 becomes 400",
    "/api/generate bad option": "500 becomes 400",
    "/api/generate render without system": (
        r"+._debug_info.rendered_template='Be brief\n\nHiHoHello' -._debug_info.rendered_template='HiHoHello'"
    ),
    "/api/chat too long": (
        "+.message.content='ull2Leas' +.prompt_eval_count=13 -.message.content='ndndnd' -.prompt_eval_count=56"
    ),
    "/v1/completions usual": (
        r"+.choices.text='sur\\$' +.usage.prompt_tokens=4 -.choices.text='sur.**' -.usage.prompt_tokens=22"
    ),
    "/v1/completions streamed": r"+.choices.text='$' +.choices.text='\\' -.choices.text='*' -.choices.text='.'",
    "/api/chat schema": "+.eval_count=4 -.eval_count=5",
    "/api/embed too long": "200 becomes 400",
    "/api/chat too long to refuse": "+.context_length:number +.prompt_tokens=268",
    "/api/embed too long to refuse": "+.context_length:number +.prompt_tokens=602",
    "/v1/chat/completions no tools": "+.error.code:str -.error.code:NoneType",
    "/api/embed writer": "200 becomes 400",
    "/v1/chat/completions too long": "200 becomes 400",
    "/v1/messages streamed": "+.message.stop_reason=None",
    "/v1/responses cut short": "+.incomplete_details.reason:str +.incomplete_details{} -.incomplete_details:NoneType",
}


def requests():
    for route, usual in USUAL.items():
        changes = {"usual": {}, **CHANGES.get(route, {}), **NAMES}
        if route in STREAMED:
            changes["streamed"] = {"stream": True}
        method = "DELETE" if route == "/api/delete" else "POST"
        for name, change in changes.items():
            yield f"{route} {name}", {"method": method, "url": route, "json": {**usual, **change}}
        for name, content in [("no body", ""), ("bad JSON", "{")]:
            yield f"{route} {name}", {"method": method, "url": route, "content": content}
    for route in PLAIN:
        yield f"GET {route}", {"method": "GET", "url": route}
    for digest in ["0" * 64, "0"]:
        for method in ["HEAD", "POST"]:
            yield f"{method} blob {len(digest)}", {"method": method, "url": f"/api/blobs/sha256:{digest}"}
    for header, value in [("Origin", "http://localhost:1"), ("Origin", "http://other.test"), ("Host", "other.test")]:
        for method in ["GET", "OPTIONS"]:
            yield f"{method} from {value}", {"method": method, "url": "/api/tags", "headers": {header: value}}


def test_replies_differ_only_as_documented(keel, real):
    assert_differences(real, keel, requests(), Comparison(COMPARED, ADDED), DIFFERENT)


def test_embeddings_are_ollamas(keel, real):
    for route, field in [("/api/embed", "embeddings"), ("/api/embeddings", "embedding")]:
        ours, theirs = (
            httpx.post(server.url + route, json=USUAL[route], timeout=120).json()[field] for server in [keel, real]
        )
        if field == "embeddings":
            ours, theirs = ours[1], theirs[1]
        assert ours == pytest.approx(theirs, abs=0.01)
