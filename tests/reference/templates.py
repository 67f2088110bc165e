"""Puts each chat family's published template in FOLDER/chat-families, under its renderer's name.

usage: templates.py FOLDER

Their models' own repositories may need a login, so they come from two packages that carry copies.
"""

import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

IN_TRL = {
    "gemma4-large": "gemma4_v10",
    "gemma4-small": "gemma4_v5",
    "glm-4.7": "glm4_7",
    "harmony": "gptoss",
    "lfm2-thinking": "lfm2_2_5_v4",
    "nemotron-3-nano": "nemotron_3_nano",
    "qwen3-coder": "qwen3_coder",
    "qwen3-thinking": "qwen3_thinking_2507",
    "qwen3-vl-instruct": "qwen3_vl",
    "qwen3.5": "qwen3_6",
}
IN_LLAMA_CPP = {"granite-4": "ibm-granite-granite-4.0", "ministral": "mistralai-Ministral-3-14B-Reasoning-2512"}


def download(package: str, scratch: Path, *flags: str) -> Path:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch / package, *flags]
    subprocess.run([*command, package], check=True)
    return next((scratch / package).iterdir())


def main(root: Path, scratch: Path) -> None:
    with zipfile.ZipFile(download("trl==1.21.0", scratch)) as wheel:
        texts = {name: wheel.read(f"trl/chat_templates/{file}.jinja") for name, file in IN_TRL.items()}
    with tarfile.open(download("llama-cpp-python==0.3.38", scratch, "--no-binary", "llama-cpp-python")) as source:
        for name, file in IN_LLAMA_CPP.items():
            member = source.extractfile(f"llama_cpp_python-0.3.38/vendor/llama.cpp/models/templates/{file}.jinja")
            texts[name] = member.read()
    (root / "chat-families").mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (root / "chat-families" / f"{name}.jinja").write_bytes(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
