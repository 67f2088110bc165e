"""Writes a Hugging Face folder as a GGUF with the `gguf` package, so that no reference depends on Keel."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor

TYPES = gguf.TokenType
# GGUF's name for each `model_type` that it calls something else.
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "nomic_bert": "nomic-bert",
}
WIDE = ["ffn_gate_inp", "position_embd", "token_types", "shortconv.conv"]


def read_json(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, pre: str | None) -> None:
    """Byte-level BPE with the pre-tokenizer `pre`, or SentencePiece if there is none."""
    if pre:
        file = read_json(folder / "tokenizer.json")
        tokens = {id: (text, TYPES.NORMAL) for text, id in file["model"]["vocab"].items()}
        for added in file["added_tokens"]:
            tokens[added["id"]] = (added["content"], TYPES.CONTROL if added["special"] else TYPES.USER_DEFINED)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list([tokens[id][0] for id in range(len(tokens))])
        writer.add_token_types([tokens[id][1] for id in range(len(tokens))])
    else:
        pieces = SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        ids = range(pieces.vocab_size())
        kinds = [(pieces.is_unknown, TYPES.UNKNOWN), (pieces.is_control, TYPES.CONTROL), (pieces.is_byte, TYPES.BYTE)]
        writer.add_tokenizer_model("llama")
        writer.add_token_list([pieces.id_to_piece(id) for id in ids])
        writer.add_token_scores([pieces.get_score(id) for id in ids])
        writer.add_token_types([next((kind for test, kind in kinds if test(id)), TYPES.NORMAL) for id in ids])
    gguf.SpecialVocab(folder, load_merges=bool(pre)).add_to_gguf(writer, quiet=True)


def add_word_pieces(writer: gguf.GGUFWriter, folder: Path) -> None:
    ids = read_json(folder / "tokenizer.json")["model"]["vocab"]
    pieces = sorted(ids, key=ids.__getitem__)
    is_special = [len(piece) > 2 and piece[0] + piece[-1] == "[]" for piece in pieces]
    # GGUF marks the pieces that start a word, where WordPiece marks those that continue one.
    marked = [piece[2:] if piece.startswith("##") else "\u2581" + piece for piece in pieces]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(np.where(is_special, pieces, marked).tolist())
    writer.add_token_types([TYPES.CONTROL if special else TYPES.NORMAL for special in is_special])
    writer.add_token_type_count(2)
    for role, piece in {"bos": "CLS", "seperator": "SEP", "unknown": "UNK", "padding": "PAD", "mask": "MASK"}.items():
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", ids[f"[{piece}]"])


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    if "bert" in writer.arch:
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    else:
        counts = [0 if kind == "conv" else config["num_key_value_heads"] for kind in config.get("layer_types") or []]
        writer.add_head_count_kv(counts if 0 in counts else config["num_key_value_heads"])
        writer.add_key_length(head_size(config))
        writer.add_value_length(head_size(config))
        writer.add_layer_norm_rms_eps(config.get("norm_eps") or config["rms_norm_eps"])
    if writer.arch != "bert":
        add_rope(writer, config)
    optional: dict[str, Callable] = {
        "conv_L_cache": writer.add_shortconv_l_cache,
        "sliding_window": writer.add_sliding_window,
        "num_local_experts": writer.add_expert_count,
        "num_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
    }
    for name, add in optional.items():
        if config.get(name):
            add(config[name])


def add_rope(writer: gguf.GGUFWriter, config: dict) -> None:
    scaling = rope(config)
    writer.add_rope_dimension_count(int(head_size(config) * scaling.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(scaling["rope_theta"])
    kind, original = scaling.get("rope_type"), scaling.get("original_max_position_embeddings", 0)
    if kind in ["linear", "yarn"]:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    if kind in ["yarn", "longrope"]:
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))


def head_size(config: dict) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rope(config: dict) -> dict:
    older = {"rope_theta": config.get("rope_theta"), **(config.get("rope_scaling") or {})}
    parameters = config.get("rope_parameters") or older
    return parameters.get("full_attention", parameters)


def llama3_divisors(config: dict) -> np.ndarray:
    scaling, size = rope(config), head_size(config)
    turns = scaling["original_max_position_embeddings"] * scaling["rope_theta"] ** -(np.arange(0, size, 2) / size)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns / math.tau - low) / (high - low), 0, 1)
    return 1 / (kept + (1 - kept) / scaling["factor"])


def with_neighbours_paired(values: np.ndarray, config: dict) -> np.ndarray:
    """For `llama`, llama.cpp turns neighbouring values of a head together, where transformers turns halves."""
    halves = values.reshape(-1, 2, head_size(config) // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def gguf_names(architecture: str, config: dict) -> Callable[[str], str]:
    (known,) = [known for known, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(known, config["num_hidden_layers"])
    return lambda name: names.get_name(name, try_suffixes=(".weight", ".bias")) or ""


def tensors(folder: Path, architecture: str, config: dict) -> dict[str, np.ndarray]:
    stored = {name: values for shard in folder.glob("*.safetensors") for name, values in load_file(shard).items()}
    renamed, found = gguf_names(architecture, config), {}
    for name, values in stored.items():
        values = values.astype(np.float32)
        if ".experts.0." in name:
            experts = range(config.get("num_local_experts") or config["num_experts"])
            values = np.stack([stored[name.replace(".experts.0.", f".experts.{expert}.")] for expert in experts])
        elif ".experts." in name or "pooler" in name:
            continue
        name = renamed(name.replace(".experts.0.", ".experts."))
        if architecture in ["llama", "smollm3"] and (".attn_q." in name or ".attn_k." in name):
            values = with_neighbours_paired(values, config)
        if "shortconv.conv" in name:
            values = values.squeeze(1)
        found[name] = values + 1 if "gemma" in architecture and "norm" in name else values
    if rope(config).get("rope_type") == "llama3":
        found["rope_freqs.weight"] = llama3_divisors(config)
    if rope(config).get("rope_type") == "longrope":
        found |= {f"rope_factors_{kind}.weight": np.array(rope(config)[f"{kind}_factor"]) for kind in ["long", "short"]}
    return found


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(folder: Path, output: Path, pre: str | None, matrices: type = np.float16) -> None:
    config = read_json(folder / "config.json")
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(output, architecture)
    add_settings(writer, config)
    if "bert" in architecture:
        add_word_pieces(writer, folder)
    else:
        add_vocabulary(writer, folder, pre)
    for name, values in sorted(tensors(folder, architecture, config).items()):
        is_wide = values.ndim == 1 or any(part in name for part in WIDE)
        writer.add_tensor(name, values.astype(np.float32).astype(np.float32 if is_wide else matrices))
    finish(writer)


def convert_adapter(folder: Path, model: Path, output: Path) -> None:
    """A PEFT folder, for the `llama` in the folder `model`."""
    config, writer = read_json(model / "config.json"), gguf.GGUFWriter(output, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, read_json(folder / "adapter_config.json")["lora_alpha"])
    for name, values in sorted(load_file(folder / "adapter_model.safetensors").items()):
        adapted, side = name.removeprefix("base_model.model.").removesuffix(".weight").split(".lora_")
        if side == "B" and adapted.endswith(("q_proj", "k_proj")):
            values = with_neighbours_paired(values, config)
        writer.add_tensor(f"{gguf_names('llama', config)(adapted + '.weight')}.lora_{side.lower()}", values)
    finish(writer)
