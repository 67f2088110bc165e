"""Regenerates tests/fixtures/text: small tokenizers with their own libraries' answers, and chat templates' digests.

Needs tests/requirements.txt, transformers, and KEEL_CONFORMANCE.
"""

import hashlib
import io
import json
import os
import shutil
from pathlib import Path
from typing import Any

import jinja2
import sentencepiece
import texts
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers.utils.chat_template_utils import render_jinja_template

FIXTURES = Path(__file__).parent.parent / "fixtures" / "text"
MARKED = ["<s>[INST] Hello <tool>\n\n x</s> y", " <|user|>\n  the ship <|end|>\n<s> a", "keel keels a_keel KEEL. [SEP]"]
TEXTS = [*texts.TRICKY, "camelCaseWORDSThe ÜberDem/\n/ x's X'LL", "ΟΔΟΣ İé\x00\x7f\u00ad a▁b ▁ «“.”» $+^", *MARKED]

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
MARKS = r"| ?[^\s\p{L}\p{N}]+"
PATTERNS = {
    "llama3": rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}{MARKS}[\r\n]*{SPACES}",
    "qwen2": rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{MARKS}[\r\n]*{SPACES}",
    "qwen35": rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*{SPACES}",
    "tekken": rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}{MARKS}[\r\n/]*{SPACES}",
    "gpt-4o": rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}{MARKS}[\r\n/]*{SPACES}",
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": 'The height of the tide <m> & "when" it\'s high, à Brest',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": " Where ", "enum": ["Brest", "港口"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "integer"}, "default": None},
                    "depth": {"type": ["number", "string"], "description": "Datum", "minimum": 1e-05, "maximum": 20.0},
                    "metric": {"type": "boolean", "description": "Units", "default": True},
                },
                "required": ["port"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"port": "港口 'x'\n", "days": [1, 2], "depth": 1.0, "metric": False, "far": 1e22, "none": None, "map": {}}
CALLS = [
    {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}},
    {"id": "call00002", "type": "function", "function": {"name": "now", "arguments": {}}},
]
ASKED = {"role": "user", "content": " Is the tide <high> & “rising”?\n"}
SYSTEM = {"role": "system", "content": "Be brief. /no_think "}
CONVERSATIONS: list[list[Any]] = [
    [ASKED],
    [SYSTEM, ASKED],
    [ASKED, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes. "}, {"role": "user", "content": "Why?"}],
    [ASKED, ASKED],
    *(
        [
            SYSTEM,
            ASKED,
            {"role": "assistant", "content": "", "tool_calls": calls},
            *({"role": "tool", "tool_call_id": call["id"], "content": '{"height": 4.5}'} for call in calls),
        ]
        for calls in [CALLS[:1], CALLS]
    ),
]
# Put before each template, so that its output is the same on any day.
CLOCK = "{% macro strftime_now(format) %}{{ format }}{% endmacro %}"


def train(tokenizer: Tokenizer, size: int, **options: Any) -> Tokenizer:
    tokenizer.train_from_iterator(TEXTS[:-4] * 2, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    return tokenizer


def byte_level(name: str) -> Tokenizer:
    """Trained on text that is not split, so that merges cross words and a wrong split shows."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in ["llama3", "tekken"]))
    tokenizer.pre_tokenizer = spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    train(tokenizer, 480, initial_alphabet=spell.alphabet(), special_tokens=["<s>", "</s>"], max_token_length=6)
    patterns = PATTERNS[name] if isinstance(PATTERNS[name], list) else [PATTERNS[name]]
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, spell])
    tokenizer.add_tokens(["<tool>"])
    if name == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer


def characters(name: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = spaces = normalizers.Replace(" ", "▁")
    bytes = [] if name == "no-bytes" else [f"<0x{byte:02X}>" for byte in range(256)]
    train(tokenizer, 200 + len(bytes), special_tokens=["<unk>", "<s>", "</s>", *bytes], limit_alphabet=60)
    file = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps({**file, "added_tokens": file["added_tokens"][:3]}))
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    if name == "mistral":
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.add_special_tokens(["[INST]"])
    elif name == "gemma":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n\n", "\n\n\n", "<tool>"]])
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), spaces])
    if name == "phi3":
        tokenizer.add_special_tokens([AddedToken(text, rstrip=True, special=True) for text in ["<|user|>", "<|end|>"]])
    return tokenizer


def word_piece(name: str) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=name == "bert-uncased")
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator([text for text in TEXTS if "camel" not in text], trainer)
    if name == "bert-uncased":
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        tokenizer.add_tokens([AddedToken("Keel", single_word=True)])
    else:
        framing = [("[CLS]", 2), ("[SEP]", 3)]
        tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=framing)
    return tokenizer


def save(name: str, tokenizer: Tokenizer) -> list[list[int]]:
    tokenizer.save(str(FIXTURES / f"{name}.json"), pretty=False)
    return [tokenizer.encode(text).ids for text in TEXTS]


def sentence_piece() -> list[list[int]]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts.STORY.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        character_coverage=0.98,
        user_defined_symbols=["<tool>", "▁<|end|>"],
        control_symbols=["[CONTROL]"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (FIXTURES / "pieces.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXTS, add_bos=True)


def digest(template: str, messages: list, tools: list | None) -> str | None:
    """None where the template refuses the conversation."""
    try:
        options: dict[str, Any] = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
        text = render_jinja_template([messages], tools, chat_template=CLOCK + template, **options)[0][0]
    except jinja2.TemplateError:
        return None
    except TypeError:
        # A template made for tools alone loops over None. Keel reads that as no tools.
        assert tools is None
        return digest(template, messages, [])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_json(name: str, value: object) -> None:
    (FIXTURES / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    makers = {
        **dict.fromkeys(PATTERNS, byte_level),
        **dict.fromkeys(["llama2", "mistral", "gemma", "phi3", "no-bytes"], characters),
        **dict.fromkeys(["bert-uncased", "bert-cased"], word_piece),
    }
    ids = {f"{name}.json": save(name, make(name)) for name, make in makers.items()}
    write_json("ids.json", {"texts": TEXTS, "ids": {**ids, "pieces.model": sentence_piece()}})

    digests = {
        path.name: [digest(path.read_text(), messages, tools) for messages in CONVERSATIONS for tools in [None, TOOLS]]
        for path in sorted(Path(os.environ["KEEL_CONFORMANCE"], "chat-templates").iterdir())
    }
    write_json("chats.json", {"clock": CLOCK, "conversations": CONVERSATIONS, "tools": TOOLS, "digests": digests})


if __name__ == "__main__":
    main()
