"""Writes a folder that reads images as llama.cpp's two files: the text model, and the `mmproj` that has the tower."""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import convert
import gguf
import numpy as np
from layouts import Tensors, respelt
from safetensors.numpy import save_file

SUFFIXES = (".weight", ".bias", ".input_min", ".input_max", ".output_min", ".output_max")
TEXT = re.compile(r"^(model\.text_model|model\.language_model|language_model\.model)\.|^(language_model\.)?(?=lm_head)")


def text_settings(config: dict) -> dict:
    """With what the published files leave to `transformers`."""
    text = dict(config["text_config"])
    if config["model_type"] == "gemma3":
        text = {"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e6, **text}
    if config["model_type"] == "gemma4":
        text["per_layer_config"] = {"global": {"head_dim": text["global_head_dim"]}}
    if config["model_type"] == "qwen3_vl":
        text["deepstack_layers"] = len(config["vision_config"]["deepstack_visual_indexes"])
    return text


def convert_text(folder: Path, output: Path, pre: str | None, matrices: type = np.float16) -> None:
    config = convert.read_json(folder / "config.json")
    tensors = {
        TEXT.sub("" if "lm_head" in name else "model.", name): values
        for name, values in convert.stacked(folder).items()
        if TEXT.match(name)
    }
    with tempfile.TemporaryDirectory() as scratch:
        alone = Path(scratch)
        for file in [*folder.glob("tokenizer*"), *folder.glob("chat_template*")]:
            shutil.copy(file, alone)
        (alone / "config.json").write_text(json.dumps(text_settings(config)))
        save_file(tensors, alone / "model.safetensors")
        convert.convert(alone, output, pre, matrices)


def idefics3(writer: gguf.GGUFWriter, config: dict, processor: dict, tensors: Tensors) -> Tensors:
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_attention_layernorm_eps(config["vision_config"]["layer_norm_eps"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_preproc_image_size(processor["size"]["longest_edge"])
    return tensors


def gemma3(writer: gguf.GGUFWriter, config: dict, processor: dict, tensors: Tensors) -> Tensors:
    vision = config["vision_config"]
    writer.add_clip_projector_type("gemma3")
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    pooled = vision["image_size"] // vision["patch_size"] // math.isqrt(processor["image_seq_length"])
    if pooled != 4:
        writer.add_vision_projector_scale_factor(pooled)
    found = respelt(tensors, {"multi_modal_projector.mm_": "mm."})
    found["mm.input_projection.weight"] = found.pop("mm.input_projection_weight")
    found["mm.soft_emb_norm.weight"] += 1
    return found


def gemma4(writer: gguf.GGUFWriter, config: dict, _processor: dict, tensors: Tensors) -> Tensors:
    writer.add_vision_image_size(224)
    writer.add_clip_vision_projector_type("gemma4v")
    writer.add_vision_use_gelu(True)
    writer.add_vision_attention_layernorm_eps(1e-6)
    found = respelt(tensors, {".linear.weight": ".weight", "_embedding_table": "_embedding_table.weight"})
    found = respelt(found, {".post_attention_layernorm": ".attn_post_norm"})
    side, kernel = config["vision_config"]["patch_size"], "model.vision_tower.patch_embedder.input_proj.weight"
    found[kernel] = found[kernel].reshape(-1, side, side, 3).transpose(0, 3, 1, 2)
    renamed = {}
    for name, values in found.items():
        layers = "v.blk." if "attn_post_norm" in name else "vision_model.model.layers."
        renamed[name.replace("model.vision_tower.encoder.layers.", layers)] = np.atleast_1d(values)
    return renamed


def qwen3vl(writer: gguf.GGUFWriter, config: dict, _processor: dict, tensors: Tensors) -> Tensors:
    vision = config["vision_config"]
    tapped = vision["deepstack_visual_indexes"]
    writer.add_vision_image_size(math.isqrt(vision["num_position_embeddings"]) * vision["patch_size"])
    writer.add_clip_projector_type("qwen3vl_merger")
    writer.add_vision_use_gelu(True)
    writer.add_vision_spatial_merge_size(vision["spatial_merge_size"])
    writer.add_vision_attention_layernorm_eps(config["text_config"]["rms_norm_eps"])
    writer.add_vision_is_deepstack_layers([layer in tapped for layer in range(vision["depth"])])
    own = {"merger.norm": "v.post_ln", "merger.linear_fc1": "mm.0", "merger.linear_fc2": "mm.2"}
    for at, layer in enumerate(tapped):
        own |= {f"deepstack_merger_list.{at}.{rest}": f"v.deepstack.{layer}." for rest in ["linear_", ""]}
    found = respelt(tensors, {**{f"model.visual.{old}": new for old, new in own.items()}, "model.visual": "visual"})
    kernels = found.pop("visual.patch_embed.proj.weight")
    return found | {"v.patch_embd.weight": kernels[:, :, 0], "v.patch_embd.weight.1": kernels[:, :, 1]}


def pixtral(writer: gguf.GGUFWriter, config: dict, _processor: dict, tensors: Tensors) -> Tensors:
    vision = config["vision_config"]
    writer.add_clip_projector_type("pixtral")
    writer.add_vision_attention_layernorm_eps(1e-5)
    writer.add_bool(f"clip.use_{vision['hidden_act']}", True)
    writer.add_vision_spatial_merge_size(config["spatial_merge_size"])
    turned = [name for name in tensors if re.search(r"\.attention\.[qk]_proj", name)]
    found = tensors | {name: convert.with_neighbours_paired(tensors[name], vision) for name in turned}
    row = tensors["language_model.model.embed_tokens.weight"][config["added_ids"]["[IMG_BREAK]"]]
    return found | {"v.token_embd.img_break": row}


# By `model_type`. Each sets its keys, and gives the tower's tensors under GGUF's names or names that `gguf` knows.
TOWERS: dict[str, Callable[[gguf.GGUFWriter, dict, dict, Tensors], Tensors]] = {
    "idefics3": idefics3,
    "gemma3": gemma3,
    "gemma4": gemma4,
    "qwen3_vl": qwen3vl,
    "qwen3_5": qwen3vl,
    "mistral3": pixtral,
}


def convert_tower(folder: Path, output: Path, matrices: type = np.float16) -> None:
    config = convert.read_json(folder / "config.json")
    added = convert.read_json(folder / "tokenizer.json")["added_tokens"]
    config["added_ids"] = {token["content"]: token["id"] for token in added}
    processor = convert.read_json(folder / "preprocessor_config.json")
    processor = processor or convert.read_json(folder / "processor_config.json")["image_processor"]
    vision, writer = config["vision_config"], gguf.GGUFWriter(output, "clip")
    layers = vision.get("depth") or vision["num_hidden_layers"]
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if matrices == np.float16 else gguf.LlamaFileType.ALL_F32)
    writer.add_clip_has_vision_encoder(True)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    if "image_size" in vision:
        writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(layers)
    writer.add_vision_head_count(vision.get("num_heads") or vision["num_attention_heads"])
    writer.add_vision_image_mean(processor["image_mean"])
    writer.add_vision_image_std(processor["image_std"])
    found = TOWERS[config["model_type"]](writer, config, processor, convert.stacked(folder))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    # The projector's matrices are numbered as layers are, up to 2.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, max(layers, 3))
    for name, values in sorted(found.items()):
        if not TEXT.match(name):
            name = name if name.startswith(("v.", "mm.")) else names.get_name(name, SUFFIXES) or name
            is_wide = values.ndim == 1 or name.startswith(("v.patch_embd", "v.position_embd"))
            writer.add_tensor(name, np.ascontiguousarray(values, np.float32 if is_wide else matrices))
    convert.finish(writer)
