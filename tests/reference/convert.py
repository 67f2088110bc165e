"""Writes a Hugging Face folder as a GGUF with the `gguf` package, so that no reference depends on Keel."""

import json
import math
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor

TYPES = gguf.TokenType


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


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(rope(config)["rope_theta"])


def head_size(config: dict) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rope(config: dict) -> dict:
    return config.get("rope_parameters") or {"rope_theta": config["rope_theta"], **(config.get("rope_scaling") or {})}


def llama3_divisors(config: dict) -> np.ndarray:
    scaling, size = rope(config), head_size(config)
    turns = scaling["original_max_position_embeddings"] * scaling["rope_theta"] ** -(np.arange(0, size, 2) / size)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns / math.tau - low) / (high - low), 0, 1)
    return 1 / (kept + (1 - kept) / scaling["factor"])


def tensors(folder: Path, config: dict) -> dict[str, np.ndarray]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    found = {}
    for shard in sorted(folder.glob("*.safetensors")):
        for name, values in load_file(shard).items():
            name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if ".attn_q." in name or ".attn_k." in name:
                # llama.cpp turns neighbouring values together, where transformers turns halves.
                halves = values.reshape(-1, 2, head_size(config) // 2, *values.shape[1:])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            found[name] = values
    if rope(config).get("rope_type") == "llama3":
        found["rope_freqs.weight"] = llama3_divisors(config)
    return found


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(folder: Path, output: Path, pre: str | None, matrices: type = np.float16) -> None:
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(output, "llama")
    add_settings(writer, config)
    add_vocabulary(writer, folder, pre)
    for name, values in sorted(tensors(folder, config).items()):
        writer.add_tensor(name, values.astype(np.float32).astype(matrices if values.ndim > 1 else np.float32))
    finish(writer)
