"""Trains the small tokenizers that the fixture models use."""

import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from texts import STORY
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

SIZE = 384
WORD_PIECES = 200
CHATML_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INSTRUCT = (
    "{{ bos_token }}{% for message in messages %}{% if message.role == 'user' %}[INST] {{ message.content }} [/INST]"
    "{% elif message.role == 'assistant' %}{{ message.content + eos_token }}"
    "{% else %}{{ raise_exception('Only user and assistant roles are supported') }}{% endif %}{% endfor %}"
)


def write_settings(folder: Path, **settings: object) -> None:
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1))


def byte_level(folder: Path, specials: Sequence[str] = CHATML_TOKENS, texts: Sequence[str] = (STORY,)) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=SIZE, special_tokens=list(specials), initial_alphabet=alphabet)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, bos_token="<|im_start|>", eos_token="<|im_end|>", add_bos_token=False, chat_template=CHATML)


def sentence_piece(folder: Path) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(STORY.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    write_settings(folder, bos_token="<s>", eos_token="</s>", add_bos_token=True, chat_template=INSTRUCT)


def word_piece(folder: Path) -> None:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator([STORY], trainers.WordPieceTrainer(vocab_size=WORD_PIECES, special_tokens=specials))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, tokenizer_class="BertTokenizer", cls_token="[CLS]", sep_token="[SEP]", unk_token="[UNK]")


def unigram(folder: Path) -> None:
    """As XLM-RoBERTa's, with a small character map of its own."""
    rules = {"\n": " ", "\t": " ", "\u00a0": " ", "\ufb01": "fi", "\uff28": "H", "U\u0308": "\u00dc", "\u200b": ""}
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as table:
        for rule in rules.items():
            print(*(" ".join(f"{ord(letter):X}" for letter in side) for side in rule), sep="\t", file=table, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(STORY.splitlines()),
            model_writer=model,
            vocab_size=WORD_PIECES - 1,
            hard_vocab_limit=False,
            normalization_rule_tsv=table.name,
            minloglevel=2,
        )
    trained, specials = ModelProto.FromString(model.getvalue()), ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [(special, 0.0) for special in specials] + [(piece.piece, piece.score) for piece in trained.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.add_special_tokens(specials)
    tokenizer.normalizer = normalizers.Precompiled(trained.normalizer_spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, tokenizer_class="PreTrainedTokenizerFast", pad_token="<pad>", unk_token="<unk>")
