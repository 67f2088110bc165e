"""The servers that several tests share. `run` installs what they need."""

import os
from pathlib import Path

import pytest
from programs import FIXTURES, serving

# ChatML, with tools as Qwen's templates describe them.
TEMPLATE = """{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ .Function.Name }}: {{ .Function.Parameters.Properties | json }}
{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}
{{- if .ToolCalls }}<tool_call>
{{- range .ToolCalls }}{{ .Function.Name }}{{ .Function.Arguments }}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def outside(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def program():
    return outside("KEEL_TEST_PROGRAM")


@pytest.fixture(scope="session")
def models():
    return outside("KEEL_TEST_MODELS")


def stock(server, models):
    """The real `ollama create` makes every model."""
    # Ollama 0.24 penalises repeats unless it is told not to.
    greedy = "PARAMETER temperature 0\nPARAMETER repeat_penalty 1"
    server.create("chat", f'FROM {models}/smollm2-Q8_0.gguf\nTEMPLATE """{TEMPLATE}"""\n{greedy}')
    legacy = "{{ if .System }}[{{ .System }}]{{ end }}<{{ .Prompt }}>{{ .Response }};"
    rest = "SYSTEM Be brief\nMESSAGE user Hi\nMESSAGE assistant Ho\nPARAMETER stop @@\nLICENSE MIT"
    server.create("tiny", f"FROM {FIXTURES}/llama.gguf\nTEMPLATE {legacy}\n{rest}\n{greedy}")
    server.create("bert", f"FROM {FIXTURES}/encoders/bert.gguf")
    return server


@pytest.fixture(scope="session")
def keel(program, models, tmp_path_factory):
    given = [models / name for name in ["smollm2-Q8_0.gguf", "all-minilm", "ms-marco"]]
    with serving([program, "serve", *given], tmp_path_factory.mktemp("keel")) as server:
        yield stock(server, models)


@pytest.fixture(scope="session")
def real(models, tmp_path_factory):
    with serving(["ollama", "serve"], tmp_path_factory.mktemp("ollama")) as server:
        yield stock(server, models)
