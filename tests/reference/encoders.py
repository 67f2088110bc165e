"""Regenerates tests/fixtures/encoders: small seeded BERTs, and what they and two real ones make of some texts.

Needs tests/requirements.txt, torch, transformers, and llama.cpp on PATH.
"""

import json
import shutil
from pathlib import Path

import convert
import llama_cpp
import seeded
import texts
import torch
import transformers
import vocabularies
from fixtures import FIXTURES
from real import ENCODERS

FOLDER = FIXTURES / "encoders"
SIZES = {
    "vocab_size": vocabularies.WORD_PIECES,
    "num_attention_heads": 3,
    "max_position_embeddings": 512,
    "layer_norm_eps": 1e-5,
    **dict.fromkeys(["num_key_value_heads", "head_dim", "rms_norm_eps"]),
}
QUERY = "Who measured the ships?"
TEXTS = [QUERY, "Hello", "She measured each keel at dawn, in Über-green ink.", texts.STORY.split("\n\n")[0]]


def rounded(values: list[float]) -> list[float]:
    return [round(value, 5) for value in values]


def embeddings(folder: Path | str) -> dict:
    model, tokenizer = seeded.load(folder, transformers.AutoModel), transformers.AutoTokenizer.from_pretrained(folder)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    return {"texts": TEXTS, "vectors": [rounded((mean / mean.norm()).tolist()) for mean in means]}


def scores(folder: Path | str) -> dict:
    model = seeded.load(folder, transformers.AutoModelForSequenceClassification)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [tokenizer(QUERY, text, return_tensors="pt", return_token_type_ids=True) for text in TEXTS]
    return {"query": QUERY, "texts": TEXTS, "scores": rounded([model(**pair).logits.item() for pair in pairs])}


def write(name: str, value: dict) -> None:
    (FOLDER / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.set_grad_enabled(False)
    answers = {}
    for name in ["bert", "nomic_bert"]:
        folder, file = FOLDER / name, FOLDER / f"{name}.gguf"
        seeded.write(folder, name, transformers.AutoModel, **SIZES)
        vocabularies.word_piece(folder)
        convert.convert(folder, file, None)
        with llama_cpp.server(file, "--embeddings") as post:
            vectors = [rounded(post("v1/embeddings", input=text)["data"][0]["embedding"]) for text in TEXTS]
        answers |= {name: embeddings(folder), file.name: {"texts": TEXTS, "vectors": vectors}}
    seeded.write(FOLDER / "reranker", "bert", transformers.AutoModelForSequenceClassification, num_labels=1, **SIZES)
    vocabularies.word_piece(FOLDER / "reranker")
    write("answers.json", {**answers, "reranker": scores(FOLDER / "reranker")})
    write(
        "real.json", {"all-minilm": embeddings(ENCODERS["all-minilm"][0]), "ms-marco": scores(ENCODERS["ms-marco"][0])}
    )


if __name__ == "__main__":
    main()
