"""The official client packages hold a conversation with `keel serve`.

KEEL_TEST_PROGRAM names the `keel` program, and KEEL_TEST_MODELS the folder that reference/real.py fills.
"""

import os
import subprocess
from pathlib import Path

import ollama
import openai
import pytest

MODEL = "smollm2-Q8_0"
OPENING = {"role": "user", "content": "My name is Quentin. Say hello."}
QUESTION = {"role": "user", "content": "What is my name?"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not {"KEEL_TEST_PROGRAM", "KEEL_TEST_MODELS"} <= os.environ.keys():
        pytest.skip("KEEL_TEST_PROGRAM or KEEL_TEST_MODELS is not set")
    model = Path(os.environ["KEEL_TEST_MODELS"], f"{MODEL}.gguf")
    settings = {**os.environ, "KEEL_HOST": "127.0.0.1:0", "KEEL_HOME": str(tmp_path_factory.mktemp("home"))}
    command = [os.environ["KEEL_TEST_PROGRAM"], "serve", model]
    with subprocess.Popen(command, env=settings, stderr=subprocess.PIPE, text=True) as server:
        yield next(line.split()[-1] for line in server.stderr if "listening on" in line)
        server.terminate()


def converse(stream):
    pieces = stream([OPENING])
    assert len(pieces) > 3
    assert "Quentin" in "".join(stream([OPENING, {"role": "assistant", "content": "".join(pieces)}, QUESTION]))


def test_ollama(url):
    client = ollama.Client(url)
    assert [model.model for model in client.list().models] == [f"{MODEL}:latest"]

    def stream(messages):
        parts = list(client.chat(MODEL, messages, stream=True, options={"temperature": 0, "num_predict": 60}))
        assert parts[-1].done and parts[-1].eval_count >= len(parts) - 1
        return [part.message.content for part in parts]

    converse(stream)
    assert "Paris" in client.generate(MODEL, "What is the capital of France?", options={"temperature": 0}).response
    assert client.ps().models[0].context_length == 4096
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.chat("absent", [OPENING])


def test_openai(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    assert [model.id for model in client.models.list()] == [f"{MODEL}:latest"]

    def stream(messages):
        with client.chat.completions.stream(model=MODEL, messages=messages, temperature=0, max_tokens=200) as events:
            pieces = [event.delta for event in events if event.type == "content.delta"]
            assert events.get_final_completion().choices[0].message.content == "".join(pieces)
        return pieces

    converse(stream)
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="absent", messages=[OPENING])
