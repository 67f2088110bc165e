"""Regenerates tests/fixtures/encoders: small seeded encoders, and what they and four real ones make of some texts.

Needs tests/requirements.txt, torch, transformers, sentence-transformers, and llama.cpp on PATH.
"""

import json
import shutil
import tempfile
from pathlib import Path

import convert
import llama_cpp
import seeded
import sentence_transformers
import texts
import torch
import transformers
import vocabularies
from fixtures import FIXTURES
from real import ENCODERS
from sentence_transformers.sentence_transformer import modules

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
# The seeded vocabulary's unknown token has the id of MPNet's padding, so these have none.
MPNET_TEXTS = ["Who measured the ships", TEXTS[3]]
UNTIDY = [" \uff28ello,\n\n the\u00a0\ufb01rst  ke\u200bel ", "U\u0308ber 船船 and 船"]
SIX_SCRIPTS = [
    "The ship left the harbour at dawn.",
    "Корабль вышел из гавани на рассвете.",
    "船在黎明时分驶离了港口。",
    "غادرت السفينة الميناء عند الفجر.",
    "जहाज़ भोर में बंदरगाह से रवाना हुआ।",
    "เรือออกจากท่าเมื่อรุ่งสาง",
]


def rounded(values: list[float]) -> list[float]:
    return [round(value, 5) for value in values]


def embeddings(folder: Path | str, texts: list[str] = TEXTS) -> dict:
    model, tokenizer = seeded.load(folder, transformers.AutoModel), transformers.AutoTokenizer.from_pretrained(folder)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    return {"texts": texts, "vectors": [rounded((mean / mean.norm()).tolist()) for mean in means]}


def sentence_embeddings(folder: Path | str, texts: list[str]) -> dict:
    model = sentence_transformers.SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
    vectors = model.encode(texts, normalize_embeddings=True)
    return {"texts": texts, "vectors": [rounded(vector.tolist()) for vector in vectors]}


def write_dense(folder: Path) -> dict:
    """The seeded XLM-RoBERTa under two Dense layers, with its first token as the pooling."""
    layers = [
        modules.Transformer(str(FOLDER / "xlm-roberta"), max_seq_length=300),
        modules.Pooling(seeded.SIZES["hidden_size"], "cls"),
        modules.Dense(seeded.SIZES["hidden_size"], 70),
        modules.Dense(70, 27, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    sentence_transformers.SentenceTransformer(modules=layers).save(str(folder), create_model_card=False)
    (folder / "too_long.json").write_text(json.dumps(sentence_embeddings(folder, [texts.STORY])))
    return sentence_embeddings(folder, TEXTS)


def write_gemma(folder: Path, file: Path) -> dict:
    """EmbeddingGemma, with a window that the last text is longer than."""
    plain = torch.nn.Identity()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 40}
        settings = {"num_hidden_layers": 6, "query_pre_attn_scalar": 16, "sliding_window": 40, **sizes}
        seeded.write(Path(scratch), "gemma3_text", transformers.AutoModel, use_bidirectional_attention=True, **settings)
        vocabularies.byte_level(Path(scratch))
        vocabularies.write_settings(Path(scratch), tokenizer_class="PreTrainedTokenizerFast", pad_token="<|endoftext|>")
        denses = [modules.Dense(*sides, bias=False, activation_function=plain) for sides in [(32, 72), (72, 32)]]
        layers = [modules.Transformer(scratch), modules.Pooling(32, "mean"), *denses, modules.Normalize()]
        sentence_transformers.SentenceTransformer(modules=layers).save(str(folder), create_model_card=False)
    convert.convert(folder, file, "gpt-2")
    return {folder.name: sentence_embeddings(folder, TEXTS), file.name: served(file, TEXTS)}


def served(file: Path, inputs: list[str]) -> dict:
    with llama_cpp.server(file, "--embeddings") as post:
        return {
            "texts": inputs,
            "vectors": [rounded(post("v1/embeddings", input=text)["data"][0]["embedding"]) for text in inputs],
        }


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
    roberta = {"type_vocab_size": 1, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    kinds = {
        "bert": (vocabularies.word_piece, {}, TEXTS),
        "nomic_bert": (vocabularies.word_piece, {}, TEXTS),
        "xlm-roberta": (vocabularies.unigram, roberta, TEXTS + UNTIDY),
    }
    for name, (write_vocabulary, settings, inputs) in kinds.items():
        folder, file = FOLDER / name, FOLDER / f"{name}.gguf"
        seeded.write(folder, name, transformers.AutoModel, **SIZES, **settings)
        write_vocabulary(folder)
        convert.convert(folder, file, None)
        answers |= {name: embeddings(folder, inputs), file.name: served(file, inputs)}
    # It has no form in GGUF.
    seeded.write(FOLDER / "mpnet", "mpnet", transformers.AutoModel, **SIZES)
    vocabularies.word_piece(FOLDER / "mpnet")
    answers["mpnet"] = sentence_embeddings(FOLDER / "mpnet", MPNET_TEXTS)
    answers |= write_gemma(FOLDER / "gemma", FOLDER / "gemma.gguf")
    for name, kind in {"reranker": "bert", "xlm-reranker": "xlm-roberta"}.items():
        write_vocabulary, settings, _ = kinds[kind]
        classifier = transformers.AutoModelForSequenceClassification
        seeded.write(FOLDER / name, kind, classifier, num_labels=1, **SIZES, **settings)
        write_vocabulary(FOLDER / name)
        answers[name] = scores(FOLDER / name)
    write("answers.json", {**answers, "dense": write_dense(FOLDER / "dense")})
    real = {
        "all-minilm": embeddings(ENCODERS["all-minilm"][0]),
        "ms-marco": scores(ENCODERS["ms-marco"][0]),
        "multilingual": sentence_embeddings(ENCODERS["multilingual"][0], SIX_SCRIPTS + UNTIDY),
        "mpnet": sentence_embeddings(ENCODERS["mpnet"][0], SIX_SCRIPTS + TEXTS),
    }
    write("real.json", real)


if __name__ == "__main__":
    main()
