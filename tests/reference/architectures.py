"""Regenerates tests/fixtures/architectures: a small seeded model of each, with the answers of two other programs.

usage: architectures.py [NAME...]

Needs tests/requirements.txt, torch, transformers, peft, and llama.cpp on PATH.
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

import convert
import llama_cpp
import peft
import quantised
import safetensors.torch
import seeded
import texts
import torch
import vocabularies
from fixtures import FIXTURES, PROMPTS, STEPS
from tokenizers import Tokenizer

FOLDER = FIXTURES / "architectures"
WINDOW = 40
SQUARE = {"hidden_size": 64, "num_attention_heads": 4, "head_dim": None, "intermediate_size": 40}
DEEP = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 40}
GEMMA = {"sliding_window": WINDOW, "query_pre_attn_scalar": 16}
STRETCHED = {"rope_theta": 1000.0, "original_max_position_embeddings": 128}
DELTA = {
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 20,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "rope_parameters": {"rope_theta": 1000.0, "partial_rotary_factor": 0.25},
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
SHARED = {**EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 20}
LATENT = {
    **EXPERTS,
    "head_dim": None,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "kv_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 12,
    "v_head_dim": 20,
    "intermediate_size": 40,
    "routed_scaling_factor": 1.5,
}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.3, "attention_multiplier": 0.4, "logits_scaling": 0.7}
GRANITE_EXPERTS = {**GRANITE, "num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 20}
NEMOTRON = {"num_hidden_layers": None, "mamba_num_heads": 6, "mamba_head_dim": 12, "n_groups": 2, "ssm_state_size": 24}
GEMMA4 = {
    **DEEP,
    "sliding_window": WINDOW,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": vocabularies.SIZE,
    "final_logit_softcapping": 8.0,
}

MODELS: dict[str, dict] = {
    "mistral": {"sliding_window": WINDOW, "rope_parameters": {"rope_type": "linear", "rope_theta": 1e3, "factor": 2.0}},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32},
    "qwen2": {**SQUARE, "rope_parameters": {"rope_type": "yarn", "factor": 16.0, **STRETCHED}},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24, "norm_topk_prob": True},
    "gemma": {"tie_word_embeddings": True},
    # The epsilon is large enough to matter, since Keel takes the residual's multiplier into it.
    "granite": {**GRANITE, "rms_norm_eps": 0.2},
    "granitemoe": GRANITE_EXPERTS,
    "granitemoehybrid": {
        **GRANITE_EXPERTS,
        "rms_norm_eps": 0.05,
        "layer_types": ["linear_attention", "full_attention"],
        "shared_intermediate_size": 28,
        "mamba_n_heads": 4,
        "mamba_d_state": 12,
    },
    "nemotron_h": {**NEMOTRON, "layers_block_type": ["linear_attention", "mlp", "full_attention"]},
    "nemotron_h-experts": {
        **NEMOTRON,
        **EXPERTS,
        "layers_block_type": ["linear_attention", "moe", "full_attention"],
        "n_routed_experts": 4,
        "routed_scaling_factor": 1.5,
        "moe_shared_expert_intermediate_size": 20,
        "moe_latent_size": 24,
    },
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": {**DELTA, **SHARED},
    "qwen3_next": {**DELTA, **SHARED},
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "intermediate_size": 32,
        "hidden_size": 64,
        "sliding_window": WINDOW,
        "rope_parameters": {"rope_type": "yarn", "factor": 16.0, "truncate": False, **STRETCHED},
    },
    "gemma4_text": {
        **GEMMA4,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 12,
        "use_double_wide_mlp": True,
    },
    "gemma4_text-experts": {
        **GEMMA4,
        "layer_types": ["sliding_attention", "full_attention"],
        "num_key_value_heads": 2,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 12,
    },
    "deepseek_v2": {
        **LATENT,
        "q_lora_rank": 0,
        "n_routed_experts": 4,
        "first_k_dense_replace": 1,
        "rope_parameters": {"rope_type": "yarn", "factor": 16.0, "mscale": 0.7, "mscale_all_dim": 0.7, **STRETCHED},
    },
    "glm4_moe_lite": {**LATENT, "q_lora_rank": 28, "n_routed_experts": 9, "n_group": 3, "topk_group": 2},
    "lfm2_moe": {
        **DEEP,
        **EXPERTS,
        "head_dim": None,
        "num_experts": 4,
        "num_dense_layers": 1,
        "layer_types": ["conv", "full_attention"],
        "rope_parameters": {"rope_theta": 1000.0},
    },
    "glm4": {"rope_parameters": {"rope_theta": 1000.0, "partial_rotary_factor": 0.5}},
    "ministral3": {
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 16.0,
            "mscale": 1.0,
            "mscale_all_dim": 0.7,
            "llama_4_scaling_beta": 0.4,
            **STRETCHED,
        },
    },
    "gemma2": {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 8.0},
    "gemma3_text": {
        **GEMMA,
        **DEEP,
        "num_hidden_layers": 6,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "rope_theta": 1e5, "factor": 8.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    },
    "phi3": {
        **SQUARE,
        "original_max_position_embeddings": 128,
        "rope_parameters": {
            "rope_type": "longrope",
            "partial_rotary_factor": 0.75,
            "short_factor": [1.0, 1.0, 1.1, 1.2, 1.4, 1.7],
            "long_factor": [1.0, 1.5, 3.0, 6.0, 11.0, 16.0],
            **STRETCHED,
        },
    },
    "smollm3": {**DEEP, "num_hidden_layers": 4, "head_dim": None, "rope_parameters": {"rope_theta": 1000.0}},
    "lfm2": {
        **DEEP,
        "num_hidden_layers": 3,
        "head_dim": None,
        "layer_types": ["conv", "full_attention", "conv"],
        "block_auto_adjust_ff_dim": False,
        "rope_parameters": {"rope_theta": 1000.0},
    },
}


def require_agreement(name: str, ours: list[dict], theirs: list[dict]) -> None:
    """Shows that the GGUF is a faithful copy, and so that each program checks the other."""
    for one, other in zip(ours, theirs, strict=True):
        steps = zip(one["tops"], other["tops"], strict=True)
        gaps = [abs(a[1] - b[1]) for step in steps for a, b in zip(*step, strict=True)]
        assert max(gaps) < 0.03, f"llama.cpp and transformers differ on {name} by {max(gaps)}"


class Margins(torch.overrides.TorchFunctionMode):
    """Notes how narrowly the last token made each choice of experts, or of their groups."""

    least = 1.0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function in [torch.topk, torch.Tensor.topk] and arguments[0].ndim == 2:
            count = options["k"] if "k" in options else arguments[1]
            ranked = arguments[0][-1].sort(descending=True).values
            if count < len(ranked):
                # Shares are closer than the scores that they come from.
                self.least = min(
                    self.least, (ranked[count - 1] - ranked[count]).item() * (4 if ranked[-1] > -0.6 else 1)
                )
        return function(*arguments, **options)


def routes_clearly(folder: Path) -> bool:
    """Whether no token that is predicted from has a near tie between experts, which rounding could turn either way."""
    model, tokenizer = seeded.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    for prompt in PROMPTS:
        tokens = tokenizer.encode(prompt).ids
        for _ in range(STEPS):
            with torch.no_grad(), Margins() as margins:
                tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
            if margins.least < 0.1:
                return False
    return True


def about_to_be_long(folder: Path) -> str:
    """A prompt whose answer passes the original context."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    starts = (texts.STORY[:end] for end in range(len(texts.STORY)))
    return next(text for text in starts if len(tokenizer.encode(text).ids) == 127)


def with_rounded_yarn(folder: Path) -> torch.nn.Module:
    return seeded.load(folder, rope_parameters={**MODELS[folder.name]["rope_parameters"], "truncate": True})


def write_model(name: str, settings: dict) -> dict:
    folder, file = FOLDER / name, FOLDER / f"{name}.gguf"
    for seed in itertools.count(3):
        seeded.write(folder, name.split("-")[0], seed=seed, bos_token_id=1, eos_token_id=2, pad_token_id=0, **settings)
        vocabularies.byte_level(folder)
        if routes_clearly(folder):
            break
    convert.convert(folder, file, "gpt-2")
    prompts = [about_to_be_long(folder), *PROMPTS] if name == "phi3" else PROMPTS
    cases = llama_cpp.cases(file, prompts, STEPS)
    answers = seeded.cases(seeded.load(folder), cases)
    # Where they differ by design, transformers is right. llama.cpp gives Mistral no window, so only the shortest
    # prompt can agree. It gives every prompt LongRoPE's long factors, so only the longest can. It rounds YaRN's bounds.
    compared = {"mistral": slice(0, 1), "phi3": slice(-1, None), "gpt_oss": slice(None)}.get(name)
    checked = seeded.cases(with_rounded_yarn(folder), cases) if name == "gpt_oss" else answers
    require_agreement(name, cases[compared or slice(None)], checked[compared or slice(None)])
    return {file.name: answers if compared else cases, name: answers}


def write_mxfp4() -> dict:
    """gpt-oss as it is published, with seeded codes in its experts' blocks. `transformers` decodes them."""
    source, folder = FOLDER / "gpt_oss", FOLDER / "gpt_oss-mxfp4"
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = {**convert.read_json(source / "config.json"), "quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    for seed in itertools.count():
        torch.manual_seed(seed)
        tensors = safetensors.torch.load_file(source / "model.safetensors")
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, columns, rows = tensors.pop(name).shape
            tensors[f"{name}_blocks"] = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(122, 124, (experts, rows, columns // 32), dtype=torch.uint8)
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        if routes_clearly(folder):
            break
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    like = [{"text": text, "tokens": tokenizer.encode(text).ids, "tops": range(STEPS)} for text in PROMPTS]
    return {folder.name: seeded.cases(seeded.load(folder), like)}


def write_adapter() -> dict:
    """Each form of adapter goes with each form of model. The key joins their names with a plus."""
    base, folder, file = FIXTURES / "llama", FOLDER / "lora", FOLDER / "lora.gguf"
    torch.manual_seed(4)
    targets = ["q_proj", "k_proj", "o_proj", "up_proj", "down_proj"]
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(seeded.load(base), config)
    model.peft_config["default"].base_model_name_or_path = "llama"
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    convert.convert_adapter(folder, base, file)
    cases = llama_cpp.cases(FIXTURES / "llama.gguf", PROMPTS, STEPS, "--lora", str(file))
    answers = seeded.cases(model, cases)
    require_agreement("LoRA", cases, answers)
    forms = {"../llama.gguf": cases, "../llama": answers}
    return {f"{model}+{adapter}": found for model, found in forms.items() for adapter in [folder.name, file.name]}


def write_formats() -> dict:
    file = FOLDER / "formats.gguf"
    quantised.write_model(file, ["Q2_K", "IQ4_XS", "Q3_K", "Q5_K", "IQ4_NL", "Q4_1", "Q3_K", "Q5_1", "F16"])
    return {file.name: llama_cpp.cases(file, PROMPTS, STEPS)}


def main(names: list[str]) -> None:
    if names:
        answers = json.loads((FOLDER / "answers.json").read_text())
    else:
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
        answers = write_adapter() | write_formats()
    for name in names or MODELS:
        answers |= write_model(name, MODELS[name]) | (write_mxfp4() if name == "gpt_oss" else {})
    (FOLDER / "answers.json").write_text(json.dumps(answers, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
