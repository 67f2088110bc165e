"""Regenerates tests/fixtures/draft_heads: multi-token-prediction heads for some of the seeded models.

Each is `transformers`' own layer, trained until it knows its model's answer to one prompt.
Needs what architectures.py does, with a llama.cpp that has `--spec-type draft-mtp`, and Ollama.
"""

import copy
import json
import re
import shutil
import tempfile
from pathlib import Path

import convert
import llama_cpp
import ollama
import safetensors.torch
import seeded
import texts
import torch
import transformers
from fixtures import FIXTURES
from tokenizers import Tokenizer
from transformers.modeling_layers import MtpLayer

FOLDER = FIXTURES / "draft_heads"
KNOWN, UNSEEN = texts.STORY[:60], texts.STORY[100:220]
ANSWER_TOKENS = 48
# What a folder calls the parts that only a head has, and how its layer's names start.
QWEN = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "post_norm": "norm"}
DEEPSEEK = {"eh_proj": "eh_proj", "enorm": "enorm", "hnorm": "hnorm", "post_norm": "shared_head.norm"}
NEMOTRON = {own: f"0.{own}" for own in ["eh_proj", "enorm", "hnorm"]} | {"post_norm": "1.final_layernorm"}
MODELS = {
    "qwen3_5_text": ({own: f"mtp.{name}" for own, name in QWEN.items()}, ["mtp.layers.0."]),
    "qwen3_5_moe_text": ({own: f"mtp.{name}" for own, name in QWEN.items()}, ["mtp.layers.0."]),
    "glm4_moe_lite": ({own: f"model.layers.2.{name}" for own, name in DEEPSEEK.items()}, ["model.layers.2."]),
    "nemotron_h-experts": (
        {own: f"mtp.layers.{name}" for own, name in NEMOTRON.items()},
        ["mtp.layers.0.", "mtp.layers.1."],
    ),
}
# Its GGUF is written by Ollama, which has names of its own for a head.
BY_OLLAMA = "qwen3_5_moe_text"


class Blocks(torch.nn.Sequential):
    """The layers of a head, of which Nemotron's has two."""

    def forward(self, hidden: torch.Tensor, **arguments: object) -> torch.Tensor:
        for block in self:
            hidden = block(hidden, **arguments)
        return hidden


def with_head_layers(config: transformers.PreTrainedConfig) -> transformers.PreTrainedConfig:
    config = copy.deepcopy(config)
    if config.model_type == "nemotron_h":
        config.layers_block_type = [*config.layers_block_type, *config.mtp_layers_block_type]
        return config
    config.num_hidden_layers += 1
    for kinds in ["layer_types", "mlp_layer_types"]:
        if getattr(config, kinds, None):
            setattr(config, kinds, [*getattr(config, kinds), getattr(config, kinds)[-1]])
    return config


def head_logits(model: torch.nn.Module, head: MtpLayer, tokens: list[int]) -> torch.Tensor:
    """For the token after each but the first."""
    ids, count = torch.tensor([tokens]), len(tokens) - 1
    with torch.no_grad():
        hidden, embedded = model.model(ids).last_hidden_state[:, :-1], model.get_input_embeddings()(ids[:, 1:])
    positions = torch.arange(1, count + 1)[None]
    mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
    turns = model.model.rotary_emb(embedded, positions) if hasattr(model.model, "rotary_emb") else None
    return model.lm_head(head(embedded, hidden, turns, mask, positions, None))[0]


def continued(model: torch.nn.Module, tokens: list[int], count: int) -> list[int]:
    for _ in range(count):
        tokens = [*tokens, model(torch.tensor([tokens])).logits[0, -1].argmax().item()]
    return tokens


def trained_head(model: torch.nn.Module, tokens: list[int]) -> MtpLayer:
    torch.manual_seed(5)
    config, layer = with_head_layers(model.config), type(model.model.layers[-1])
    numbers = range(model.config.num_hidden_layers, config.num_hidden_layers)
    norm = type(getattr(model.model, "norm", None) or model.model.norm_f)
    head = MtpLayer(config, lambda *_: Blocks(*(layer(config, number) for number in numbers)), norm, numbers[0])
    seeded.fill(head)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head_logits(model, head, tokens)[:-1], torch.tensor(tokens[2:])).backward()
        optimizer.step()
    return head.to(torch.bfloat16).float()


def tensors_of(
    model: torch.nn.Module, head: MtpLayer, names: dict[str, str], starts: list[str]
) -> dict[str, torch.Tensor]:
    """`transformers` saves a layer in its published form, so the head's are saved as further ones."""
    deeper = transformers.AutoModelForCausalLM.from_config(with_head_layers(model.config))
    for number, block in enumerate(head.mtp_block, model.config.num_hidden_layers):
        deeper.model.layers[number] = copy.deepcopy(block)
    with tempfile.TemporaryDirectory() as scratch:
        deeper.to(torch.bfloat16).save_pretrained(scratch)
        saved = safetensors.torch.load_file(Path(scratch, "model.safetensors"))
    found = {}
    for number, start in enumerate(starts, model.config.num_hidden_layers):
        own = re.compile(rf".*layers\.{number}\.")
        found |= {own.sub(start, name): values for name, values in saved.items() if own.match(name)}
    return found | {f"{name}.weight": getattr(head, own).weight.to(torch.bfloat16) for own, name in names.items()}


def convert_by_ollama(name: str, home: Path) -> None:
    ollama.as_published(name, home / name)
    shutil.copy(FOLDER / f"{name}.safetensors", home / name / "model-head.safetensors")
    with ollama.converter(home) as create:
        ollama.with_tokenizer(create(name), home / name, FOLDER / f"{name}.gguf")


def convert_for_llama_cpp(name: str, scratch: Path, known: list[int]) -> None:
    folder = shutil.copytree(FIXTURES / "architectures" / name, scratch / name)
    shutil.copy(FOLDER / f"{name}.safetensors", folder)
    convert.convert(folder, FOLDER / f"{name}.gguf", "gpt-2")
    # This shows that the GGUF has the head as llama.cpp expects it.
    with llama_cpp.server(FOLDER / f"{name}.gguf", "--spec-type", "draft-mtp", "--spec-draft-n-max", "1") as post:
        timings = post("completion", prompt=known, n_predict=ANSWER_TOKENS, temperature=0)["timings"]
    assert timings["draft_n_accepted"] > ANSWER_TOKENS / 3, timings


def write_head(name: str) -> dict:
    source = FIXTURES / "architectures" / name
    model, tokenizer = seeded.load(source).requires_grad_(False), Tokenizer.from_file(str(source / "tokenizer.json"))
    known = tokenizer.encode(KNOWN).ids
    head = trained_head(model, continued(model, known, ANSWER_TOKENS))
    safetensors.torch.save_file(tensors_of(model, head, *MODELS[name]), FOLDER / f"{name}.safetensors")
    with tempfile.TemporaryDirectory() as scratch:
        if name == BY_OLLAMA:
            convert_by_ollama(name, Path(scratch))
        else:
            convert_for_llama_cpp(name, Path(scratch), known)
    last = head_logits(model, head, continued(model, tokenizer.encode(UNSEEN).ids, 4))[-4:].topk(5)
    pairs = zip(last.indices.tolist(), last.values.tolist(), strict=True)
    guesses = [[[id, round(logit, 4)] for id, logit in zip(*pair, strict=True)] for pair in pairs]
    return {"known": KNOWN, "answer_tokens": ANSWER_TOKENS, "unseen": UNSEEN, "guesses": guesses}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "guesses.json").write_text(json.dumps({name: write_head(name) for name in MODELS}) + "\n")
