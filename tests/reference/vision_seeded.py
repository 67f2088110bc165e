"""Regenerates the small seeded models in tests/fixtures/vision, with the answers of two other programs.

usage: vision_seeded.py [NAME...]

Needs what architectures.py and vision.py need, and Ollama on PATH. llama-server must be of commit f5e6915 or later:
b9222 departs from SmolVLM's processor and from Gemma 4's tower.
"""

import base64
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import convert
import llama_cpp
import numpy as np
import ollama
import projectors
import safetensors.torch
import texts
import torch
import transformers
import vision
import vocabularies
from architectures import Margins
from PIL import Image, ImageDraw
from tokenizers import Tokenizer
from vision_families import FAMILIES, Family

KIND = transformers.AutoModelForImageTextToText
STEPS = 6
QUESTION = "What is it?"
ODD = (101, 67)


def draw(size: tuple[int, int], seed: int) -> str:
    """Overlapping shapes, so that no turn or mirror of the picture is like it."""
    random, picture = np.random.default_rng([seed, *size]), Image.new("RGB", size, ["ivory", "navy"][seed])
    pen = ImageDraw.Draw(picture)
    for shape in [pen.rectangle, pen.ellipse] * 12:
        middle, reach = random.random(2) * size, (0.03 + 0.2 * random.random(2)) * size
        shape([*(middle - reach), *(middle + reach)], tuple(random.integers(256, size=3).tolist()))
    name = f"{size[0]}x{size[1]}-{'ab'[seed]}.png"
    picture.save(vision.PICTURES / name, optimize=True)
    return name


def write_settings(folder: Path, family: Family) -> None:
    # Processors put line ends beside a template's own, and real vocabularies have one token for two.
    vocabularies.byte_level(folder, family.specials, [texts.STORY, *["\n\n"] * 100])
    vocabularies.write_settings(
        folder,
        tokenizer_class="PreTrainedTokenizerFast",
        **dict(zip(["pad_token", "bos_token", "eos_token"], family.specials, strict=False)),
        add_bos_token=False,
        **family.roles,
        extra_special_tokens=family.roles,
    )
    (folder / "chat_template.jinja").write_text(family.template)
    ids = {key: family.specials.index(token) for key, token in family.ids.items()}
    ends = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = {**family.config, **ids, "dtype": "bfloat16", "text_config": {**family.config["text_config"], **ends}}
    for name, value in {**family.files, "config.json": config, "generation_config.json": ends}.items():
        (folder / name).write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def seeded_values(name: str, values: torch.Tensor) -> torch.Tensor:
    noise = torch.randn_like(values)
    if name.endswith(("_min", "_max")):
        # llama.cpp clamps in place, so matrices that read the same values must have the same bounds on them.
        is_shared = re.search(r"\.(q|k|v|gate|up)_proj\.input", name)
        bound = torch.tensor(1.4 if "mlp" in name else 1.7) if is_shared else 1.6 + 0.2 * noise
        return 0.2 - bound if name.endswith("_min") else bound
    if name.endswith("A_log"):
        return torch.linspace(-4.0, 0.5, len(values))
    if name.endswith("dt_bias"):
        return noise - 1
    if name.endswith(("std_bias", "std_scale")):
        return 4 * noise if name.endswith("bias") else 1 + 0.4 * noise
    if "vision_tower" in name and name.endswith(("q_norm.weight", "k_norm.weight")):
        # Gemma 4's tower does not scale its scores.
        return 0.8 + 0.15 * noise
    if name.endswith("_model.norm.weight"):
        # Small embeddings keep a tied model from repeating its last token, and this restores the spread of its logits.
        return values + 1.5 + 0.25 * noise
    if values.ndim == 1:
        return values + 0.25 * noise
    if "position_embedding" in name or "pos_embed" in name:
        return 0.5 * noise
    inputs = values[0].numel() if values.ndim > 3 else values.shape[-1]
    return (0.8 if "embed_tokens" in name or "lm_head" in name else 1.4) * noise / inputs**0.5


def write_weights(folder: Path, family: Family, seed: int) -> None:
    torch.manual_seed(seed)
    model = KIND.from_config(transformers.AutoConfig.from_pretrained(folder), dtype=torch.float32)
    tokenizer, tensors = Tokenizer.from_file(str(folder / "tokenizer.json")), {}
    # Answers are to be plain text: llama-server holds back half a character, and stops at the end of a turn.
    spellings = [tokenizer.decode([id]) for id in range(vocabularies.SIZE)]
    rare = [id for id, text in enumerate(spellings) if not (text and text.isascii() and text.isprintable())]
    is_tied = model.lm_head.weight is model.get_input_embeddings().weight
    for name, values in model.state_dict().items():
        values = seeded_values(name, values)
        if name.endswith("embed_tokens.weight" if is_tied else "lm_head.weight"):
            values[rare] *= 0.4
        if model.config.model_type == "gemma3" and re.search(r"language_model\.layers\.[0-4]\.post_", name):
            # The first five layers would drown the global one. These norms multiply by one more than their weights.
            values = 0.3 * (values + 1) - 1
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            values = values.mT
        if not (is_tied and name == "lm_head.weight"):
            old = next((old for old in family.prefixes if name.startswith(old)), "")
            tensors[family.prefixes.get(old, "") + name.removeprefix(old)] = values.bfloat16().contiguous()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def load(folder: Path, **options: object) -> torch.nn.Module:
    model, report = KIND.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def answer(logprobs: torch.Tensor) -> dict:
    return {"tokens": logprobs.argmax(1).tolist(), "top": [vision.best(step, 5) for step in logprobs]}


def clear_answers(folder: Path, family: Family, prompts: list[transformers.BatchFeature]) -> list[dict] | None:
    """None if rounding could change a token or an expert, the picture matters too little, or answers repeat."""
    model, firsts, answers = load(folder), [], []
    for given in prompts:
        with Margins() as margins:
            steps = vision.greedy(model, given, STEPS)
        found = answer(steps)
        lead = min(top[0][1] - top[1][1] for top in found["top"])
        if lead < 0.05 or margins.least < 0.02 or min(found["tokens"]) < len(family.specials):
            return None
        firsts.append(steps[0])
        answers.append(found)
    pairs = itertools.permutations(firsts, 2)
    moved = min((one - other)[one.topk(5).indices].abs().max().item() for one, other in pairs)
    if moved < 0.6 or len({token for found in answers for token in found["tokens"]}) < family.variety:
        return None
    print(f"{folder.parent.name}: other pictures move the first token's five best by {moved:.2f} or more")
    return answers


def write_folder(folder: Path, family: Family) -> list[dict]:
    folder.mkdir(parents=True)
    write_settings(folder, family)
    first, second, odd = draw(family.sizes[0], 0), draw(family.sizes[1], 1), draw(ODD, 1)
    shown = [[first], [odd], [first, second], [odd, first]]
    processor, tokenizer = vision.load_processor(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts = [vision.inputs(processor, pictures, QUESTION) for pictures in shown]
    for seed in itertools.count():
        write_weights(folder, family, seed)
        if answers := clear_answers(folder, family, prompts):
            break
    cases = []
    for pictures, given, found in zip(shown, prompts, answers, strict=True):
        ids = given["input_ids"][0].tolist()
        assert tokenizer.encode(tokenizer.decode(ids, skip_special_tokens=False)).ids == ids
        cases.append({"pictures": pictures, "text": QUESTION, "prompt": ids, "transformers": found, "llama_cpp": None})
    return cases


def ask_llama_cpp(root: Path, family: Family, cases: list[dict]) -> None:
    processor, marker = vision.load_processor(root / "folder"), "<__media__>"
    os.environ["LLAMA_MEDIA_MARKER"] = marker
    with tempfile.TemporaryDirectory() as scratch:
        tower = Path(scratch, "mmproj.gguf")
        projectors.convert_tower(root / "folder", tower, np.float32)
        flags = ["--mmproj", str(tower), "--no-mmproj-offload", "-c", "2048", "-t", "1", "-ctk", "f32", "-ctv", "f32"]
        with llama_cpp.server(root / "model.gguf", *flags) as post:
            for case in cases:
                text = vision.chat(processor, case["pictures"], case["text"])
                prompt = {
                    "prompt_string": text.replace(family.placeholder, family.around + marker + family.around),
                    "multimodal_data": [
                        base64.b64encode((vision.PICTURES / name).read_bytes()).decode() for name in case["pictures"]
                    ],
                }
                reply = post("completion", prompt=prompt, n_predict=STEPS, n_probs=5, temperature=0, cache_prompt=False)
                steps = reply["completion_probabilities"]
                case["llama_cpp"] = {
                    "tokens": [step["id"] for step in steps],
                    "top": [[[top["id"], round(top["logprob"], 4)] for top in step["top_logprobs"]] for step in steps],
                }
                assert reply["tokens_evaluated"] == len(case["prompt"])


def as_llama_cpp(root: Path, case: dict) -> dict:
    """What `transformers` answers when it is made to depart from the model as llama.cpp does."""
    config = transformers.AutoConfig.from_pretrained(root / "folder")
    given = vision.inputs(vision.load_processor(root / "folder"), case["pictures"], case["text"])
    if config.model_type == "gemma4":
        # It knows the models that only look back by their published widths, so a small one's images attend both ways.
        config.text_config.use_bidirectional_attention = "vision"
    return answer(vision.greedy(load(root / "folder", config=config), given, STEPS))


def require_agreement(root: Path, case: dict) -> None:
    """Shows that the GGUFs are a faithful copy. Where the programs differ, `transformers` is right."""
    left, whole = gap(case["llama_cpp"], as_llama_cpp(root, case)), gap(case["llama_cpp"], case["transformers"])
    print(f"{root.name}: llama.cpp differs by {whole}, of which {left} is unexplained")
    assert left < 0.03
    if whole > 0.03:
        case["llama_cpp"] = None


def gap(one: dict, other: dict) -> float:
    steps = zip(one["top"], other["top"], strict=True)
    return round(max(abs(a[1] - b[1]) for step in steps for a, b in zip(*step, strict=True)), 4)


def write_ollama(root: Path) -> None:
    with tempfile.TemporaryDirectory() as home, ollama.converter(Path(home)) as create:
        folder = shutil.copytree(root / "folder", Path(home, root.name))
        config = convert.read_json(folder / "config.json")
        if config["model_type"] == "gemma3":
            # Ollama knows these only for the published numbers of layers.
            config |= {key: config["text_config"][key] for key in ["num_attention_heads", "num_key_value_heads"]}
        (folder / "config.json").write_text(json.dumps(config))
        ollama.with_tokenizer(create(root.name), root / "folder", root / "ollama.gguf")


def main(names: list[str]) -> None:
    for name in names or FAMILIES:
        root = vision.FOLDER / name
        shutil.rmtree(root, ignore_errors=True)
        cases = write_folder(root / "folder", FAMILIES[name])
        if name != "qwen3vlmoe":
            projectors.convert_text(root / "folder", root / "model.gguf", "gpt-2")
            projectors.convert_tower(root / "folder", root / "mmproj.gguf")
            # llama.cpp is right on each of Gemma 4's pictures alone, but not on two of different shapes in a row.
            asked = cases[:1] if name.startswith("gemma4") else cases[::2]
            ask_llama_cpp(root, FAMILIES[name], asked)
            for case in asked:
                require_agreement(root, case)
        vision.write_json(root / "answers.json", {"cases": cases})
        if name not in ["idefics3", "qwen3vlmoe"]:
            write_ollama(root)


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    main(sys.argv[1:])
