"""Regenerates tests/fixtures/ollama: some of the seeded folders as Ollama's converter writes them.

Their answers are those of the folders. Needs tests/requirements.txt, torch, transformers, and Ollama on PATH.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import convert
import gguf
import seeded
from fixtures import FIXTURES
from safetensors.numpy import load_file, save_file

FOLDER, SOURCES = FIXTURES / "ollama", FIXTURES / "architectures"
NAMES = [
    "qwen3_5_moe_text",
    "qwen3_next",
    "gemma4_text",
    "gemma4_text-experts",
    "gpt_oss-mxfp4",
    "glm4_moe_lite",
    "ministral3",
    "lfm2_moe",
    "nemotron_h-experts",
]


def as_published(name: str, folder: Path) -> None:
    """Ollama reads the settings and names that these models were released with, and not the latest `transformers`'."""
    shutil.copytree(SOURCES / name, folder)
    config = convert.read_json(folder / "config.json")
    rope = config.get("rope_parameters", {})
    if "rope_theta" in rope:
        config |= {**rope, "rope_scaling": rope}
    if name.startswith("qwen3_5"):
        config["architectures"] = [config["architectures"][0].replace("CausalLM", "ConditionalGeneration")]
    if name.startswith("gpt_oss"):
        config |= {"experts_per_token": config["num_experts_per_tok"], "initial_context_length": 128}
    if name.startswith("nemotron"):
        config |= {"hybrid_override_pattern": "ME*", "num_hidden_layers": 3, "time_step_limit": None}
    if name.startswith("gemma4"):
        wide = next(iter(config["per_layer_config"].values()))
        config |= {"global_head_dim": wide["head_dim"], "num_global_key_value_heads": wide.get("num_key_value_heads")}
        config["text_config"] = dict(config)
        tensors = load_file(folder / "model.safetensors")
        renamed = {name.replace("model.", "model.language_model.", 1): values for name, values in tensors.items()}
        save_file(renamed, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def with_tokenizer(file: Path, source: Path, output: Path) -> None:
    """Ollama takes each family's own tokenizer for granted, which the seeded models do not have."""
    reader = gguf.GGUFReader(file)
    writer = gguf.GGUFWriter(output, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "tokenizer.", "general.architecture")) and field.contents() != []:
            writer.add_key_value(key, field.contents(), *field.types[:2])
    convert.add_vocabulary(writer, source, "gpt-2")
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    convert.finish(writer)


@contextlib.contextmanager
def converter(home: Path) -> Iterator[Callable[[str], Path]]:
    """Gives a function from the name of a folder in `home` to the file that Ollama makes of it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {**os.environ, "HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}

    def create(name: str) -> Path:
        (home / name / "Modelfile").write_text("FROM .")
        subprocess.run(["ollama", "create", name], env=environment, cwd=home / name, check=True, capture_output=True)
        (manifest,) = home.glob(f".ollama/models/manifests/*/library/{name}/latest")
        digest = convert.read_json(manifest)["layers"][0]["digest"]
        return home / ".ollama/models/blobs" / digest.replace(":", "-")

    with subprocess.Popen(
        ["ollama", "serve"], env=environment, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while (
                server.poll() is None
                and subprocess.run(["ollama", "list"], env=environment, capture_output=True, check=False).returncode
            ):
                time.sleep(0.2)
            yield create
        finally:
            server.terminate()


def main(home: Path) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with converter(home) as create:
        for name in NAMES:
            as_published(name, home / name)
            with_tokenizer(create(name), SOURCES / name, FOLDER / f"{name}.gguf")


def write_answers() -> None:
    answers = convert.read_json(SOURCES / "answers.json")
    # Ollama's files have no groups of experts, as the published GLM-4.7-Flash has none.
    ungrouped = seeded.load(SOURCES / "glm4_moe_lite", n_group=1, topk_group=1)
    answers["glm4_moe_lite"] = seeded.cases(ungrouped, answers["glm4_moe_lite"])
    chosen = {f"{name}.gguf": answers[name] for name in NAMES}
    (FOLDER / "answers.json").write_text(json.dumps(chosen, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    write_answers()
