"""Clients that abuse a server on loopback. Each is a generator that yields once its abuse is under way."""

import contextlib
import hashlib
import http.client
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# The model that the normal client asks, and one that is fast enough to outrun a reader.
MODEL, TINY = "model", "llama"

Abuser = Callable[[int], Iterator[None]]


def head(route: str, length: int) -> bytes:
    return f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def request(route: str, fields: dict[str, Any]) -> bytes:
    body = json.dumps(fields, separators=(",", ":")).encode()
    return head(route, len(body)) + body


def chat(text: str = "Hello", **fields: Any) -> dict[str, Any]:
    return {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": 1, **fields}


def call(port: int, route: str, fields: dict[str, Any] | None = None, timeout: float = 60) -> str:
    """The whole reply to a POST of `fields`, or to a GET."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        connection.request("POST" if fields else "GET", route, json.dumps(fields) if fields else None)
        return connection.getresponse().read().decode()


def hold(port: int, count: int, start: bytes) -> Iterator[None]:
    """Opens connections that send `start`, and then neither send nor read."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            # A server that takes no more has been abused enough.
            try:
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=5))
                with contextlib.suppress(ConnectionError):
                    connection.sendall(start)
            except OSError:
                break
        yield


def repeat(port: int, clients: int, message: bytes) -> Iterator[None]:
    """Each client sends `message`, reads the reply, and starts again."""

    def send() -> None:
        while True:
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                socket.create_connection(("127.0.0.1", port)) as connection,
            ):
                connection.sendall(message)
                reply = http.client.HTTPResponse(connection)
                reply.begin()
                reply.read()
            time.sleep(0.1)

    for _ in range(clients):
        threading.Thread(target=send, daemon=True).start()
    time.sleep(1)
    yield


def idle_connections(port: int) -> Iterator[None]:
    return hold(port, 2000, b"")


def unfinished_bodies(port: int) -> Iterator[None]:
    return hold(port, 200, head("/api/chat", 30_000_000) + b" " * 10_000_000)


def bodies_of_values(port: int) -> Iterator[None]:
    return repeat(port, 8, request("/v1/chat/completions", chat(other=[{"abc": 0}] * 990_000)))


def bodies_within_the_limits(port: int) -> Iterator[None]:
    return repeat(port, 8, request("/v1/chat/completions", chat("word " * 1_500_000, other=[{"abc": 0}] * 250_000)))


def prompts_of_one_word(port: int) -> Iterator[None]:
    return repeat(port, 8, request("/v1/chat/completions", chat("a" * 4_000_000)))


def stalled_readers(port: int) -> Iterator[None]:
    # The bias keeps each choice from ending early.
    fields = {"model": TINY, "prompt": "Hi", "n": 8, "max_tokens": 1000, "logprobs": 20, "logit_bias": {"67": 100}}
    for _ in hold(port, 8, request("/v1/completions", {**fields, "stream": True})):
        time.sleep(1)
        while "keel_answers_in_flight 0" not in call(port, "/metrics"):
            time.sleep(0.2)
        yield


def constrained(properties: int, are_required: bool, choices: int) -> bytes:
    listed = {f"field{at}": {"type": "string", "pattern": f"^[a-z]{{1,{at % 50 + 1}}}$"} for at in range(properties)}
    schema = {"type": "object", "properties": listed, "required": list(listed) if are_required else []}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    # With one token in and one out, the cost is the schema's and not the model's ordinary work.
    fields = {"model": MODEL, "prompt": "A", "max_tokens": 1, "n": choices, "response_format": form}
    return request("/v1/completions", fields)


def schemas_with_many_choices(port: int) -> Iterator[None]:
    return repeat(port, 1, constrained(3000, True, 128))


def chats_with_many_choices(port: int) -> Iterator[None]:
    fields = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "n": 128}
    return repeat(port, 1, request("/v1/chat/completions", fields))


def optional_properties(port: int) -> Iterator[None]:
    return repeat(port, 1, constrained(600, False, 1))


def many_branches(port: int) -> Iterator[None]:
    template = "{{ if .System }}" + "{{ else if .Suffix }}" * 200 + "{{ end }}{{ .Prompt }}"
    fields = {"model": MODEL, "prompt": "Hello", "template": template, "options": {"num_predict": 1}}
    return repeat(port, 1, request("/api/generate", fields))


def unread_log(port: int) -> Iterator[None]:
    """Nobody reads the log of any server here. This fills it."""
    with contextlib.suppress(OSError):
        for _ in range(20_000):
            call(port, "/absent", timeout=5)
    yield


def abandoned_uploads(port: int) -> Iterator[None]:
    route = f"/api/blobs/sha256:{hashlib.sha256(b'never sent').hexdigest()}"
    return hold(port, 600, head(route, 10**10) + bytes(100_000))


def stored_models(port: int) -> Iterator[None]:
    for at in range(2000):
        if refusal := call(port, "/api/copy", {"source": MODEL, "destination": f"copy{at}"}):
            raise RuntimeError(refusal)
    yield


ABUSERS: dict[str, tuple[str, Abuser]] = {
    "idle": ("2,000 idle connections", idle_connections),
    "unfinished": ("200 bodies that stop after 10 MB", unfinished_bodies),
    "values": ("8 clients send 10 MB of small objects", bodies_of_values),
    "bodies": ("8 clients send 10 MB of text and objects", bodies_within_the_limits),
    "word": ("8 clients send a word of 4 MB", prompts_of_one_word),
    "readers": ("8 stalled readers of long answers", stalled_readers),
    "choices": ("A schema of 200 KB with `n` of 128", schemas_with_many_choices),
    "chats": ("A short chat with `n` of 128", chats_with_many_choices),
    "optional": ("A schema with 600 optional properties", optional_properties),
    "branches": ("A template with 200 `else if`", many_branches),
    "log": ("A full log pipe", unread_log),
    "uploads": ("600 abandoned uploads", abandoned_uploads),
    "models": ("2,000 stored models", stored_models),
}
