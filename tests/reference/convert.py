"""Writes a Hugging Face folder as a GGUF with the `gguf` package, so that no reference depends on Keel."""

import base64
import json
import math
import re
from collections.abc import Callable
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from layouts import LAYOUTS, respelt
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor

TYPES = gguf.TokenType
# GGUF's name for each `model_type` that it calls something else.
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "ministral3": "mistral3",
    "qwen3_vl_text": "qwen3vl",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_next": "qwen3next",
    "gemma4_text": "gemma4",
    "gpt_oss": "gpt-oss",
    "deepseek_v2": "deepseek2",
    "glm4_moe_lite": "deepseek2",
    "lfm2_moe": "lfm2moe",
    "granitemoehybrid": "granitehybrid",
    "nomic_bert": "nomic-bert",
    "xlm-roberta": "bert",
}
REORDERED = ["llama", "smollm3", "mistral3", "granite", "granitemoe", "granitehybrid"]
HYBRID_QWENS = ["qwen35", "qwen35moe", "qwen3next"]
WIDE = [
    "ffn_gate_inp",
    "position_embd",
    "token_types",
    "shortconv.conv",
    "ssm_conv1d",
    "ssm_a",
    "ssm_d",
    "norm",
    "bias",
]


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


def add_unigram(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    file = read_json(folder / "tokenizer.json")
    pieces = file["model"]["vocab"]
    pieces += [[f"[PAD{id}]", 0.0] for id in range(len(pieces), config["vocab_size"])]
    kinds = [TYPES.UNUSED if piece.startswith("[PAD") else TYPES.NORMAL for piece, _ in pieces]
    for added in file["added_tokens"]:
        kinds[added["id"]] = TYPES.UNKNOWN if added["id"] == file["model"]["unk_id"] else TYPES.CONTROL
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece for piece, _ in pieces])
    writer.add_token_scores([score for _, score in pieces])
    writer.add_token_types(kinds)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_precompiled_charsmap(base64.b64decode(file["normalizer"]["precompiled_charsmap"]))
    for role, id in {"bos": 0, "padding": 1, "eos": 2, "seperator": 2, "unknown": 3}.items():
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", id)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    unused = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
    writer.add_context_length(config["max_position_embeddings"] - unused)
    writer.add_embedding_length(config["hidden_size"])
    kinds = config.get("layers_block_type") or config.get("layer_types") or []
    widths = {"mlp": config.get("intermediate_size"), "moe": config.get("moe_intermediate_size")}
    width = widths["mlp"] or widths["moe"]
    writer.add_feed_forward_length([widths.get(kind, 0) for kind in kinds] if "nemotron" in writer.arch else width)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    if "bert" in writer.arch:
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    else:
        counts = [config["num_key_value_heads"] * (kind in ["full_attention", "sliding_attention"]) for kind in kinds]
        writer.add_head_count_kv(counts if 0 in counts and "qwen" not in writer.arch else config["num_key_value_heads"])
        writer.add_key_length(head_size(config))
        writer.add_value_length(head_size(config))
        writer.add_layer_norm_rms_eps(config.get("norm_eps") or config["rms_norm_eps"])
    if writer.arch not in ["bert", "nemotron_h", "nemotron_h_moe"]:
        add_rope(writer, config)
    optional: dict[str, Callable] = {
        "conv_L_cache": writer.add_shortconv_l_cache,
        "sliding_window": writer.add_sliding_window,
        "num_local_experts": writer.add_expert_count,
        "num_experts": writer.add_expert_count,
        "n_routed_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "top_k_experts": writer.add_expert_used_count,
        "n_shared_experts": writer.add_expert_shared_count,
        "shared_expert_intermediate_size": writer.add_expert_shared_feed_forward_length,
        "routed_scaling_factor": writer.add_expert_weights_scale,
        "n_group": writer.add_expert_group_count,
        "topk_group": writer.add_expert_group_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "attention_multiplier": writer.add_attention_scale,
        "logits_scaling": writer.add_logit_scale,
        "deepstack_layers": writer.add_num_deepstack_layers,
    }
    for name, add in optional.items():
        if config.get(name):
            add(config[name])
    if config.get("n_routed_experts"):
        writer.add_expert_weights_norm(config["norm_topk_prob"])
    if writer.arch == "gpt-oss":
        writer.add_expert_feed_forward_length(width)


def add_rope(writer: gguf.GGUFWriter, config: dict) -> None:
    scaling = rope(config)
    writer.add_rope_dimension_count(int(head_size(config) * scaling.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(scaling["rope_theta"])
    if "mrope_section" in scaling:
        writer.add_rope_dimension_sections([*scaling["mrope_section"], 0])
    kind, original = scaling.get("rope_type"), scaling.get("original_max_position_embeddings", 0)
    if kind in ["linear", "yarn"]:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    if kind in ["yarn", "longrope"]:
        writer.add_rope_scaling_orig_ctx_len(original)
    if "llama_4_scaling_beta" in scaling:
        writer.add_attn_temperature_scale(scaling["llama_4_scaling_beta"])
        writer.add_rope_scaling_yarn_log_mul(scaling["mscale_all_dim"])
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
    names = gguf.get_tensor_name_map(known, config["num_hidden_layers"] + 1)
    return lambda name: names.get_name(name, try_suffixes=(".weight", ".bias")) or ""


def stacked(folder: Path) -> dict[str, np.ndarray]:
    """A folder's tensors, with those of a layer's experts as one."""
    stored = {name: values for shard in folder.glob("*.safetensors") for name, values in load_file(shard).items()}
    groups: dict[str, list[np.ndarray]] = {}
    for name in sorted(stored, key=lambda name: (len(name), name)):
        groups.setdefault(re.sub(r"experts\.\d+\.", "experts.", name), []).append(stored[name].astype(np.float32))
    return {name: np.stack(each) if len(each) > 1 else each[0] for name, each in groups.items() if "pooler" not in name}


def with_draft_head_last(writer: gguf.GGUFWriter, config: dict, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """GGUF counts a multi-token-prediction head as one more layer."""
    last = f"model.layers.{config['num_hidden_layers']}."
    parts = {"layers.0.": "", "fc": "eh_proj", "pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm"}
    if "nemotron" in writer.arch:
        last = last.replace("model.", "backbone.")
        parts |= {"layers.1.norm": "@post_attention_norm", "layers.1.final_layernorm": "shared_head.norm"}
        parts |= {"layers.1.": ""}
    stored = respelt(stored, {f"mtp.{old}": last + new for old, new in {**parts, "norm": "shared_head.norm"}.items()})
    if f"{last}eh_proj.weight" not in stored:
        return stored
    writer.add_block_count(config["num_hidden_layers"] + 1)
    writer.add_nextn_predict_layers(1)
    if "nemotron" in writer.arch:
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    for setting, own in [("feed_forward_length", "moe_intermediate_size"), ("head_count_kv", "num_key_value_heads")]:
        for key, entry in writer.kv_data[0].items():
            if key.endswith(f".{setting}") and isinstance(entry.value, list):
                entry.value.append(config[own])
    own = ["eh_proj", "enorm", "hnorm", "shared_head.norm"]
    return respelt(stored, {last + part: f"{last}@nextn.{part.replace('.', '_')}" for part in own})


def tensors(writer: gguf.GGUFWriter, folder: Path, config: dict) -> dict[str, np.ndarray]:
    architecture, stored = writer.arch, with_draft_head_last(writer, config, stacked(folder))
    renamed, found = gguf_names(architecture, config), {}
    for name, values in (LAYOUTS[architecture](writer, config, stored) if architecture in LAYOUTS else stored).items():
        name = re.sub(r"\w+\.layers\.(\d+)\.@", r"blk.\1.", name).replace("correction_bias", "correction.bias")
        name = name if name.startswith(("blk.", "rope_freqs")) else renamed(name.removeprefix("roberta.")) or name
        name = name.replace("ffn_norm", "post_attention_norm") if architecture in HYBRID_QWENS else name
        if architecture in REORDERED and (".attn_q." in name or ".attn_k." in name):
            values = with_neighbours_paired(values, config)
        if config["model_type"] == "xlm-roberta" and "position_embd" in name:
            values = values[config["pad_token_id"] + 1 :]
        if "shortconv.conv" in name:
            values = values.squeeze(1)
        is_offset = "gemma" in architecture and architecture != "gemma4" and "norm" in name
        found[name] = values + 1 if is_offset else values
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
    config.setdefault("num_hidden_layers", len(config.get("layers_block_type", [])))
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    if "moe" in config.get("layers_block_type", []):
        architecture += "_moe"
    elif architecture == "nemotron_h":
        config = {name: value for name, value in config.items() if not re.search("expert|_group$|routed", name)}
    if config.get("use_bidirectional_attention") is True:
        architecture = "gemma-embedding"
    writer = gguf.GGUFWriter(output, architecture)
    add_settings(writer, config)
    if read_json(folder / "tokenizer.json").get("model", {}).get("type") == "Unigram":
        add_unigram(writer, folder, config)
    elif "bert" in architecture:
        add_word_pieces(writer, folder)
    else:
        add_vocabulary(writer, folder, pre)
    found = tensors(writer, folder, config)
    if architecture == "gemma-embedding":
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_causal_attention(False)
        for module in [2, 3]:
            values = load_file(folder / f"{module}_Dense/model.safetensors")["linear.weight"]
            writer.add_dense_features_dims(f"dense_{module}", values.shape[1], values.shape[0])
            found[f"dense_{module}.weight"] = values
    for name, values in sorted(found.items()):
        is_wide = values.ndim == 1 or any(part in name for part in WIDE)
        writer.add_tensor(name, np.ascontiguousarray(values, np.float32 if is_wide else matrices))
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
