"""Regenerates tests/fixtures. Needs tests/requirements.txt, torch, transformers and llama.cpp on PATH."""

import json
import shutil
from pathlib import Path

import convert
import llama_cpp
import quantised
import seeded
import texts
import vocabularies
from tokenizers import Tokenizer

FIXTURES = Path(__file__).parent.parent / "fixtures"
PROMPTS = [*texts.SHORT[1:], texts.long_prompt(3)]
STEPS = 3
MADE_BY_OTHERS = ["adapters", "architectures", "encoders", "files", "long", "store", "text"]

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}


def write_json(name: str, value: object) -> None:
    (FIXTURES / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def write_pair(name: str, model_type: str, **settings: object) -> dict:
    """One model as safetensors and as GGUF, with the answers of transformers and of llama.cpp."""
    folder, file = FIXTURES / name, FIXTURES / f"{name}.gguf"
    seeded.write(folder, model_type, bos_token_id=1, eos_token_id=2, **settings)
    vocabularies.byte_level(folder)
    convert.convert(folder, file, "gpt-2")
    cases = llama_cpp.cases(file, PROMPTS, STEPS)
    return {file.name: cases, name: seeded.cases(seeded.load(folder), cases)}


def write_rarer() -> None:
    """Its answers are listed apart, since each format takes its own kernels, and every rung runs the others."""
    file = FIXTURES / "rarer.gguf"
    mix = ["IQ2_S", "IQ3_S", "IQ2_XXS", "IQ2_XS", "IQ1_S", "IQ1_M", "IQ3_XXS", "MXFP4", "MXFP4"]
    quantised.write_model(file, mix)
    write_json("rarer.json", {file.name: llama_cpp.cases(file, PROMPTS, STEPS)})


def tokenized() -> dict:
    tokenizer = Tokenizer.from_file(str(FIXTURES / "llama" / "tokenizer.json"))
    found = {"llama": [[text, tokenizer.encode(text).ids] for text in texts.TRICKY]}
    for name in ["llama.gguf", "mixed.gguf"]:
        with llama_cpp.server(FIXTURES / name) as post:
            found[name] = [[text, post("tokenize", content=text)["tokens"]] for text in texts.TRICKY]
    return found


def main() -> None:
    for old in FIXTURES.iterdir():
        if old.is_file():
            old.unlink()
        elif old.name not in MADE_BY_OTHERS:
            shutil.rmtree(old)
    quantised.write_blocks(FIXTURES / "blocks.gguf")
    answers = write_pair("llama", "llama", tie_word_embeddings=True, rope_parameters=LLAMA3_ROPE)
    mix = ["Q4_K", "Q6_K", "Q8_0", "Q5_0", "Q4_0", "Q4_0", "Q4_K", "BF16", "F32"]
    quantised.write_model(FIXTURES / "mixed.gguf", mix)
    answers["mixed.gguf"] = llama_cpp.cases(FIXTURES / "mixed.gguf", PROMPTS, STEPS)
    write_json("answers.json", answers)
    write_rarer()
    write_json("tokens.json", tokenized())


if __name__ == "__main__":
    main()
