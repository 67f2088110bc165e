"""Writes a folder that reads images as llama.cpp's two files: the text model, and the `mmproj` that has the tower."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import convert
import gguf
import numpy as np
from layouts import Tensors
from safetensors.numpy import save_file

TEXT = re.compile(r"^(model\.text_model|model\.language_model|language_model\.model)\.|^(language_model\.)?(?=lm_head)")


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
        (alone / "config.json").write_text(json.dumps(config["text_config"]))
        save_file(tensors, alone / "model.safetensors")
        convert.convert(alone, output, pre, matrices)


def idefics3(writer: gguf.GGUFWriter, config: dict, processor: dict, tensors: Tensors) -> Tensors:
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_attention_layernorm_eps(config["vision_config"]["layer_norm_eps"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_preproc_image_size(processor["size"]["longest_edge"])
    return tensors


# By `model_type`. Each sets its keys, and gives the tower's tensors under GGUF's names or names that `gguf` knows.
TOWERS: dict[str, Callable[[gguf.GGUFWriter, dict, dict, Tensors], Tensors]] = {"idefics3": idefics3}


def convert_tower(folder: Path, output: Path, matrices: type = np.float16) -> None:
    config = convert.read_json(folder / "config.json")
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
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, layers)
    for name, values in sorted(found.items()):
        if not TEXT.match(name):
            name = name if name.startswith(("v.", "mm.")) else names.get_name(name, (".weight", ".bias")) or name
            is_wide = values.ndim == 1 or name.startswith(("v.patch_embd", "v.position_embd"))
            writer.add_tensor(name, np.ascontiguousarray(values, np.float32 if is_wide else matrices))
    convert.finish(writer)
