"""Regenerates tests/fixtures/long: seeded models made for 32,768 tokens, with llama.cpp's answers after 16,000.

Needs what architectures.py does.
"""

import json
import tempfile
from pathlib import Path

import convert
import llama_cpp
import seeded
import texts
import vocabularies
from architectures import MODELS
from fixtures import FIXTURES

FOLDER = FIXTURES / "long"
# Gemma 3's own window. Between them, the two keep every kind of cache.
CHANGES = {"gemma3_text": {"sliding_window": 1024}, "lfm2": {}}
PARAGRAPHS = 53
STEPS = 4


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    prompt, answers = texts.long_prompt(PARAGRAPHS), {}
    for name, changes in CHANGES.items():
        file, settings = FOLDER / f"{name}.gguf", {**MODELS[name], **changes, "max_position_embeddings": 32768}
        with tempfile.TemporaryDirectory() as scratch:
            seeded.write(Path(scratch), name, bos_token_id=1, eos_token_id=2, pad_token_id=0, **settings)
            vocabularies.byte_level(Path(scratch))
            convert.convert(Path(scratch), file, "gpt-2")
        (case,) = llama_cpp.cases(file, [prompt], STEPS, "-c", "32768")
        assert len(case["tokens"]) >= 16000, len(case["tokens"])
        answers[name] = {"prompt_tokens": len(case["tokens"]), "tops": case["tops"]}
    (FOLDER / "prompt.txt").write_text(prompt)
    (FOLDER / "answers.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
