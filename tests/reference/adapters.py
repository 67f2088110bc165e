"""Regenerates tests/fixtures/adapters: LoRAs as PEFT and MLX save them, and as a GGUF, with each program's answers.

Needs tests/requirements.txt, torch, transformers, peft, mlx, mlx-lm, and llama.cpp on PATH.
"""

import json
import shutil

import convert
import gguf
import llama_cpp
import mlx.core as mx
import mlx_lm.tuner.utils
import mlx_lm.utils
import numpy as np
import peft
import seeded
import torch
import vocabularies
from fixtures import FIXTURES, PROMPTS, STEPS
from mlx.utils import tree_flatten, tree_map

FOLDER = FIXTURES / "adapters"
# `llama` ties its embeddings to its output, and `qwen2` does not.
PEFT: dict[str, tuple[list[str], dict]] = {
    "head": (
        ["llama", "llama.gguf"],
        {
            "target_modules": ["q_proj", "down_proj", "lm_head"],
            "use_rslora": True,
            "rank_pattern": {"down_proj": 3},
            "alpha_pattern": {"^model.layers.1.self_attn.q_proj": 9, "down_proj": 1, "proj": 50},
        },
    ),
    "embeddings": (["llama", "llama.gguf"], {"target_modules": ["embed_tokens", "v_proj"]}),
    "saved": (["llama", "llama.gguf"], {"target_modules": ["k_proj"], "modules_to_save": ["embed_tokens"]}),
    "norms": (
        ["architectures/qwen2"],
        {"target_modules": ["q_proj"], "bias": "lora_only", "modules_to_save": ["lm_head", "input_layernorm"]},
    ),
    # The GGUF has its value heads in another order.
    "delta": (
        ["architectures/qwen3_5_text", "architectures/qwen3_5_text.gguf"],
        {"target_modules": ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]},
    ),
}


def prompts_of(model: str) -> list[dict]:
    path = FIXTURES / model
    return json.loads((path.parent / "answers.json").read_text())[path.name][:2]


def write_peft(name: str, models: list[str], settings: dict) -> dict:
    torch.manual_seed(5)
    config = peft.LoraConfig(r=2, lora_alpha=3, init_lora_weights=False, **settings)
    model = peft.get_peft_model(seeded.load(FIXTURES / models[0]), config)
    model.peft_config["default"].base_model_name_or_path = models[0]
    for key, values in model.named_parameters():
        if "lora_embedding" in key:
            values.data = 0.3 * torch.randn_like(values)
        # The table under the head's LoRA is saved too, and differs from the model's, as where tokens were reset.
        elif (values.requires_grad and "lora_" not in key) or (name == "head" and "embed_tokens" in key):
            values.data += 0.3 * values.std() * torch.randn_like(values)
    model.to(torch.bfloat16).save_pretrained(FOLDER / name, save_embedding_layers=name == "head")
    (FOLDER / name / "README.md").unlink()
    loaded = peft.PeftModel.from_pretrained(seeded.load(FIXTURES / models[0]), FOLDER / name)
    answers = seeded.cases(loaded, prompts_of(models[0]))
    return {f"../{each}+{name}": answers for each in models}


def write_mlx() -> dict:
    def load() -> object:
        rope = convert.read_json(FIXTURES / "llama" / "config.json")["rope_parameters"]
        settings = {"rope_theta": rope["rope_theta"], "rope_scaling": rope}
        model, _ = mlx_lm.utils.load_model(FIXTURES / "llama", model_config=settings)
        model.set_dtype(mx.float32)
        model.freeze()
        return model

    mx.random.seed(6)
    keys = ["self_attn.q_proj", "mlp.up_proj", "model.embed_tokens"]
    parameters = {"rank": 2, "scale": 4.0, "dropout": 0.0, "keys": keys}
    model, folder = load(), FOLDER / "mlx"
    mlx_lm.tuner.utils.linear_to_lora_layers(model, 1, parameters)
    trained = tree_map(lambda values: 0.1 * mx.random.normal(values.shape), model.trainable_parameters())
    folder.mkdir()
    mx.save_safetensors(str(folder / "adapters.safetensors"), dict(tree_flatten(trained)))
    config = {"fine_tune_type": "lora", "num_layers": 1, "lora_parameters": parameters}
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    loaded = mlx_lm.tuner.utils.load_adapters(load(), str(folder))

    class AsTorch(torch.nn.Module):
        def forward(self, tokens: torch.Tensor) -> "AsTorch":
            self.logits = torch.tensor(np.array(loaded(mx.array(tokens.tolist()))))
            return self

    answers = seeded.cases(AsTorch(), prompts_of("llama"))
    return {f"../{each}+mlx": answers for each in ["llama", "llama.gguf"]}


def write_gguf() -> dict:
    """It adapts both tables of a quantised model."""
    file, random, rank, width = FOLDER / "tables.gguf", np.random.default_rng(7), 2, 256
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 3)
    factors = {
        "token_embd.weight.lora_a": (0.4, (vocabularies.SIZE, rank)),
        "token_embd.weight.lora_b": (0.4, (width, rank)),
        "output.weight.lora_a": (0.1, (rank, width)),
        "output.weight.lora_b": (0.3, (vocabularies.SIZE, rank)),
    }
    for name, (size, shape) in factors.items():
        writer.add_tensor(name, random.normal(0, size, shape).astype(np.float32))
    convert.finish(writer)
    answers = llama_cpp.cases(FIXTURES / "mixed.gguf", PROMPTS[:2], STEPS, "--lora", str(file))
    return {f"../mixed.gguf+{file.name}": answers}


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    answers = write_mlx() | write_gguf()
    for name, (models, settings) in PEFT.items():
        answers |= write_peft(name, models, settings)
    (FOLDER / "answers.json").write_text(json.dumps(answers, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
