"""Saves llama.cpp's greedy answer for SmolLM2-135M-Instruct, which every backend must give too.

usage: greedy.py FOLDER     the folder that real.py has filled
"""

import json
import sys
import tempfile
from pathlib import Path

import convert
import llama_cpp
import numpy as np

MESSAGES = [{"role": "user", "content": "What is a keel?"}]
TOKENS = 32
# Twice the tolerance of a log-probability, so that no rung's rounding can choose another token.
LEAST_LEAD = 0.1


def main(root: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        exact = Path(scratch, "exact.gguf")
        convert.convert(root / "smollm2", exact, "smollm", np.float32)
        with llama_cpp.server(exact, "--jinja") as post:
            prompt = post("apply-template", messages=MESSAGES)["prompt"]
            reply = post("completion", prompt=prompt, n_predict=TOKENS, n_probs=2, temperature=0)
    steps = reply["completion_probabilities"]
    leads = [step["top_logprobs"][0]["logprob"] - step["top_logprobs"][1]["logprob"] for step in steps]
    clear = next((at for at, lead in enumerate(leads) if lead < LEAST_LEAD), len(steps))
    answer = {"messages": MESSAGES, "tokens": clear, "text": "".join(step["token"] for step in steps[:clear])}
    Path(__file__).parent.parent.joinpath("fixtures/smollm2.json").write_text(json.dumps(answer, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
