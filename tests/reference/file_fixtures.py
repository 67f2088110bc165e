"""Regenerates tests/fixtures/files: what llama.cpp's quantiser and splitter make of seeded weights.

Needs tests/requirements.txt, and llama.cpp on PATH.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

FIXTURES = Path(__file__).parent.parent / "fixtures" / "files"
FORMATS = ["F32", "F16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q6_K"]
MIXES = ["F16", "Q8_0", "Q4_0", "Q4_K_M"]


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(tensors: dict[str, np.ndarray], layers: int, kind: str, *flags: str) -> dict[str, gguf.ReaderTensor]:
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "source.gguf"), Path(scratch, "output.gguf")
        writer = gguf.GGUFWriter(source, "llama")
        writer.add_block_count(layers)
        writer.add_context_length(64)
        writer.add_embedding_length(256)
        writer.add_feed_forward_length(256)
        writer.add_head_count(2)
        writer.add_layer_norm_rms_eps(1e-5)
        for name, values in tensors.items():
            writer.add_tensor(name, values.astype(np.float32))
        finish(writer)
        subprocess.run(["llama-quantize", *flags, source, output, kind], check=True, capture_output=True)
        return {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}


def write_rows(path: Path) -> None:
    """Two rows each of ordinary, heavy-tailed, one-sided and sparse weights, in every format."""
    random, shape = np.random.default_rng(1), (2, 256)
    sparse = random.normal(size=shape) * (random.random(shape) < 0.05)
    rows = 0.05 * np.concatenate([random.normal(size=shape), random.standard_t(3, shape), random.random(shape), sparse])
    writer = gguf.GGUFWriter(path, "none")
    for kind in FORMATS:
        (tensor,) = quantized({"blk.0.attn_q.weight": rows}, 1, kind, "--pure").values()
        assert tensor.tensor_type.name == kind
        writer.add_tensor(kind, np.array(tensor.data), raw_dtype=tensor.tensor_type)
    finish(writer)


def mixes(layers: int, width: int, ends: list[str]) -> dict:
    """Each tensor's shape, and then its format in each mix."""
    shapes = {f"{name}.weight": [2, width] for name in ends} | {"output_norm.weight": [width]}
    shapes |= {f"blk.0.{name}.weight": [2, width] for name in ["attn_q", "attn_k", "attn_output", "ffn_up"]}
    for layer in range(layers):
        shapes |= {f"blk.{layer}.attn_v.weight": [2, width], f"blk.{layer}.ffn_down.weight": [2, 256]}
    found = [quantized({name: np.ones(shape) for name, shape in shapes.items()}, layers, mix) for mix in MIXES]
    tensors = {name: [shape, *(mix[name].tensor_type.name for mix in found)] for name, shape in shapes.items()}
    return {"layers": layers, "mixes": MIXES, "tensors": tensors}


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    write_rows(FIXTURES / "rows.gguf")
    split = ["llama-gguf-split", "--split-max-tensors", "3", str(FIXTURES / "rows.gguf"), str(FIXTURES / "rows")]
    subprocess.run(split, check=True, capture_output=True)
    cases = [mixes(18, 256, ["token_embd", "output"]), mixes(6, 512, ["token_embd"]), mixes(9, 96, ["token_embd"])]
    (FIXTURES / "mixes.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
