"""Sends the same requests to a peer and to Keel, and compares statuses, types and the shapes of replies."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import httpx
from programs import Server


@dataclass
class Comparison:
    # Fields whose values must be the same too.
    compared: set[str]
    # Fields that only one of the two has.
    skipped: set[str]

    def shape(self, value: object, path: str = "") -> set[str]:
        """Each path in a reply, with its type, or its value where that is compared."""
        if isinstance(value, dict):
            kept = (self.shape(inner, f"{path}.{key}") for key, inner in value.items() if key not in self.skipped)
            return {path + "{}"}.union(*kept)
        if isinstance(value, list):
            return {path + "[]"}.union(*(self.shape(item, path) for item in value))
        if path == ".parameters":  # Ollama lists them in any order.
            value = sorted(str(value).splitlines())
        kind = "number" if type(value) in (int, float) else type(value).__name__
        return {f"{path}={value!r}" if path.rsplit(".")[-1] in self.compared else f"{path}:{kind}"}

    def observe(self, server: Server, request: dict) -> tuple[int, set[str]]:
        with httpx.Client(base_url=server.url, timeout=40) as client:
            response = client.request(**request)
        kind = response.headers.get("content-type", "").split(";")[0] if response.content else ""
        # Keel marks bytes that make no character, where Ollama drops them.
        lines = [line.removeprefix("data: ") for line in response.text.replace("\ufffd", "").split("\n")]
        values = [json.loads(line) for line in lines if line.startswith(("{", "[{"))]
        return response.status_code, {f"as {kind}"}.union(*map(self.shape, values))


def assert_differences(
    peer: Server, keel: Server, requests: Iterable[tuple[str, dict]], comparison: Comparison, expected: dict[str, str]
) -> None:
    found = {}
    for name, request in requests:
        (their_status, theirs), (status, ours) = (comparison.observe(server, request) for server in [peer, keel])
        if status != their_status:
            found[name] = f"{their_status} becomes {status}"
        elif ours != theirs:
            paths = [f"-{path}" for path in theirs - ours] + [f"+{path}" for path in ours - theirs]
            found[name] = " ".join(sorted(paths))
    assert found == expected, "\n".join(f"{name}: {what}" for name, what in found.items() if expected.get(name) != what)
