"""Fixtures of seeded blocks in every weight format. Random bytes reach bit patterns that a quantiser rarely makes."""

import tempfile
from pathlib import Path

import convert
import gguf
import numpy as np
import vocabularies

FORMATS = gguf.GGMLQuantizationType
# Where each format's block keeps its f16 scales.
SCALES = {
    **{name: [0] for name in ["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"]},
    **{name: [0, 2] for name in ["Q4_1", "Q5_1", "Q4_K", "Q5_K"]},
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q6_K": [208],
    **{name: [0] for name in ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]},
    "IQ1_M": [48],
}
ALL = [*SCALES, "F16", "BF16", "F32", "MXFP4"]


def matrix(name: str, rows: int, columns: int, random: np.random.Generator, gain: float = 1) -> np.ndarray:
    """Weights whose root mean square is `gain` over the root of `columns`."""
    size = gain / columns**0.5
    if name not in SCALES:
        return gguf.quantize(random.normal(0, size, (rows, columns)).astype(np.float32), FORMATS[name])
    weights, length = gguf.GGML_QUANT_SIZES[FORMATS[name]]
    blocks = random.integers(0, 256, (rows * columns // weights, length), np.uint8)
    signs = random.choice([-1, 1], (len(blocks), 1))
    scales = {at: signs * random.uniform(0.5, 1.5, signs.shape) for at in SCALES[name]}

    def scaled(unit: float) -> np.ndarray:
        for at, scale in scales.items():
            halves = (scale * unit).astype(np.float16)
            if name == "IQ1_M":  # It is spread over the top nibbles of four halves.
                nibbles = halves.view(np.uint16) >> np.array([0, 4, 8, 12]) & 15
                blocks[:, at + 1 :: 2] = blocks[:, at + 1 :: 2] & 15 | nibbles << 4
            else:
                blocks[:, at : at + 2] = halves.view(np.uint8)
        return blocks.reshape(rows, -1)

    return scaled(size / np.sqrt(np.mean(gguf.dequantize(scaled(1), FORMATS[name]) ** 2)))


def write_blocks(path: Path) -> None:
    """A tensor named after each format, beside what the `gguf` package decodes it to."""
    writer, random = gguf.GGUFWriter(path, "none"), np.random.default_rng(1)
    for name in ALL:
        data = matrix(name, 2, 512, random)
        if name == "MXFP4":
            # A quantiser makes no negative zero, and none of the exponents at either end.
            data[0] = random.integers(0, 256, data.shape[1], np.uint8)
            data[0, ::17] = [0, 1, 2, 3, *range(120, 131), 252]
        writer.add_tensor(name, data, raw_dtype=FORMATS[name])
        writer.add_tensor(f"{name}.decoded", gguf.dequantize(data, FORMATS[name]).astype(np.float32))
    convert.finish(writer)


def write_model(path: Path, formats: list[str]) -> None:
    """A one-layer llama with SentencePiece and its own output matrix. Its nine matrices take `formats` in turn."""
    width, heads, size = 256, 8, 32
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(2)
    config = {
        "max_position_embeddings": 2048,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1000.0,
    }
    convert.add_settings(writer, config)
    with tempfile.TemporaryDirectory() as folder:
        vocabularies.sentence_piece(Path(folder))
        convert.add_vocabulary(writer, Path(folder), None)
    shapes = {
        "token_embd": (vocabularies.SIZE, 12),
        "output": (vocabularies.SIZE, 2),
        **{f"blk.0.{part}": (width, 1.5) for part in ["attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]},
        **{f"blk.0.{part}": (size, 1.5) for part in ["attn_k", "attn_v"]},
    }
    for (name, (rows, gain)), kind in zip(shapes.items(), formats, strict=True):
        writer.add_tensor(f"{name}.weight", matrix(kind, rows, width, random, gain), raw_dtype=FORMATS[kind])
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", random.uniform(0.7, 1.3, width).astype(np.float32))
    convert.finish(writer)
