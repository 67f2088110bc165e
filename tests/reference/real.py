"""Prepares the folder that KEEL_TEST_MODELS names.

It gets SmolLM2 in five forms, with llama.cpp's answers, 4 encoders, and SmolVLM as a folder and as GGUF.

usage: real.py FOLDER
"""

import json
import sys
from pathlib import Path

import convert
import llama_cpp
import numpy as np
import projectors
import texts
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
ENCODERS = {
    "all-minilm": ("sentence-transformers/all-MiniLM-L6-v2", ["1_Pooling/config.json"]),
    "ms-marco": ("cross-encoder/ms-marco-MiniLM-L6-v2", []),
    "multilingual": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ["1_Pooling/config.json"]),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", ["1_Pooling/config.json"]),
}
PROMPTS = [
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n",
    "The capital of France is",
    texts.long_prompt(5),
]


def write_smolvlm(root: Path) -> None:
    folder, half = root / "smolvlm", root / "smolvlm-F16.gguf"
    for file in [*FILES, "chat_template.json", "preprocessor_config.json", "processor_config.json"]:
        hf_hub_download("HuggingFaceTB/SmolVLM-256M-Instruct", file, local_dir=folder)
    projectors.convert_text(folder, half, "smollm")
    llama_cpp.quantize(half, root / "smolvlm-Q8_0.gguf", "Q8_0")
    projectors.convert_tower(folder, root / "mmproj-smolvlm-F16.gguf")


def main(root: Path) -> None:
    write_smolvlm(root)
    for name, (repository, files) in ENCODERS.items():
        for file in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors", *files]:
            hf_hub_download(repository, file, local_dir=root / name)
    folder, exact, half = root / "smollm2", root / "smollm2-F32.gguf", root / "smollm2-F16.gguf"
    for file in FILES:
        hf_hub_download(REPOSITORY, file, local_dir=folder)
    convert.convert(folder, exact, "smollm", np.float32)
    answers = {folder.name: llama_cpp.cases(exact, PROMPTS, 2)}
    exact.unlink()
    convert.convert(folder, half, "smollm")
    for kind in ["F16", "Q8_0", "Q4_0", "Q4_K_M"]:
        file = root / f"smollm2-{kind}.gguf"
        if file != half:
            llama_cpp.quantize(half, file, kind)
        answers[file.name] = llama_cpp.cases(file, PROMPTS, 2)
    (root / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
