"""Small seeded models made by `transformers`, and what it predicts with them."""

from pathlib import Path

import torch
import transformers
import vocabularies

SIZES = {
    "vocab_size": vocabularies.SIZE,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
}


def write(
    folder: Path, model_type: str, kind: type = transformers.AutoModelForCausalLM, seed: int = 3, **settings: object
) -> None:
    torch.manual_seed(seed)
    chosen = {name: value for name, value in {**SIZES, **settings}.items() if value is not None}
    chosen |= {"q_lora_rank": None} if chosen.get("q_lora_rank") == 0 else {}
    model = kind.from_config(transformers.AutoConfig.for_model(model_type, **chosen))
    fill(model)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="64KB" if model_type == "llama" else "1GB")


def fill(model: torch.nn.Module) -> None:
    """Weights are large enough that attention is sharp, so that a wrong turn, mask or scale shows."""
    for name, values in model.named_parameters():
        if name.endswith(("A_log", "dt_bias")):
            # Some heads remember for hundreds of tokens, and some for a few.
            values.data = torch.linspace(-4.0, 0.5, len(values)) if "A_log" in name else torch.randn_like(values) - 1
        elif name.endswith("sinks"):
            values.data = 2 + 2 * torch.randn_like(values)
        elif values.ndim == 1:
            values.data += 0.25 * torch.randn_like(values)
        else:
            gain = 2 if "embed" in name or "lm_head" in name else 1.4
            values.data = gain * torch.randn_like(values) / values.shape[-1] ** 0.5
    for name, values in model.named_buffers():
        if name.endswith(("_bias", "layer_scalar")):
            values += 0.2 * torch.randn_like(values)


def load(folder: Path | str, kind: type = transformers.AutoModelForCausalLM, **settings: object) -> torch.nn.Module:
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager", **settings).float()


def cases(model: torch.nn.Module, like: list[dict]) -> list[dict]:
    """The top five at each step of the greedy continuation of the same tokens as in `like`."""
    found = []
    for case in like:
        tops = []
        for _ in case["tops"]:
            with torch.no_grad():
                logits = model(torch.tensor([case["tokens"] + [top[0][0] for top in tops]])).logits
            values, ids = logits[0, -1].log_softmax(0).topk(5)
            tops.append([[id, round(value, 4)] for id, value in zip(ids.tolist(), values.tolist(), strict=True)])
        found.append({**case, "tops": tops})
    return found
