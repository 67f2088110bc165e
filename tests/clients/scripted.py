"""A model that works through a list of calls. Its template counts the results, and each token predicts the next."""

import json
import struct
from array import array
from pathlib import Path

from programs import FIXTURES

WIDTH, HEAD, END = 64, 16, 2
DONE, FAILED, ASIDE = "The task is done.", "A result was missing.", "Tides"
# Like Qwen 3.5's, it takes only one system message.
TEMPLATE = """{% set seen = namespace(results=0, text="") %}{# It thinks between <think> and </think>. #}
{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
{% if message.role == "system" and not loop.first %}{{ raise_exception("The system message comes first") }}{% endif %}
{% if message.role == "tool" %}
{% set seen.results = seen.results + 1 %}{% set seen.text = seen.text + message.content %}
{% endif %}
<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
<|im_end|>
{% endfor %}
<|im_start|>assistant
{% if not tools %}<|aside|>
{%- elif seen.results < STEPS %}<|step{{ seen.results }}|>
{%- elif AWAITED | reject("in", seen.text) | list %}<|failed|>
{%- else %}<|done|>
{%- endif %}"""


def pieces(step: int, name: str, arguments: dict[str, object]) -> list[str]:
    """The call in JSON or in Qwen3-Coder's tags by turns, cut before the end of its last value."""
    if step % 2:
        text = "<tool_call>\n" + json.dumps({"name": name, "arguments": arguments}) + "\n</tool_call>"
        cut = text.rindex('"')
    else:
        values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
        listed = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        text = f"<tool_call>\n<function={name}>\n{listed}</function>\n</tool_call>"
        cut = text.rindex("\n</parameter>")
    return [f"<think>Step {step}.</think>" + text[:cut], text[cut:]]


def write(folder: Path, calls: list[tuple[str, dict[str, object]]], awaited: list[str], is_whole: bool = True) -> None:
    """It ends with DONE if the results held each text in `awaited`. Unless `is_whole`, calls stop in a value."""
    chains = [[f"<|step{step}|>", *pieces(step, *call)[: 2 if is_whole else 1]] for step, call in enumerate(calls)]
    chains += [["<|done|>", DONE], ["<|failed|>", FAILED], ["<|aside|>", ASIDE]]
    tokenizer = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    following = {}
    for chain in chains:
        spelled = [piece.replace(" ", "Ġ").replace("\n", "Ċ") for piece in chain]
        ids = [vocabulary.setdefault(piece, len(vocabulary)) for piece in spelled]
        tokenizer["added_tokens"].append({"id": ids[0], "content": chain[0], "special": True})
        following.update(zip(ids, [*ids[1:], END], strict=True))

    embedding, head = (array("f", [0]) * (len(vocabulary) * WIDTH) for _ in range(2))
    states = {token: state for state, token in enumerate(dict.fromkeys([END, *following.values()]))}
    for token in range(len(vocabulary)):
        embedding[token * WIDTH + states[following.get(token, END)]] = 1
    for token, state in states.items():
        head[token * WIDTH + state] = 8
    tensors = {"model.embed_tokens": ([len(vocabulary), WIDTH], embedding), "lm_head": ([len(vocabulary), WIDTH], head)}
    for name in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        tensors[f"model.{name}"] = [WIDTH], array("f", [1]) * WIDTH
    shapes = {f"self_attn.{name}": [HEAD, WIDTH] for name in "qkv"} | {"self_attn.o": [WIDTH, HEAD]}
    for name, shape in (shapes | {f"mlp.{name}": [WIDTH, WIDTH] for name in ["gate", "up", "down"]}).items():
        tensors[f"model.layers.0.{name}_proj"] = shape, array("f", [0]) * (shape[0] * shape[1])

    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        offsets = [len(data), len(data) + 4 * len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "head_dim": HEAD,
        "max_position_embeddings": 1 << 18,
        "rms_norm_eps": 1e-5,
        "vocab_size": len(vocabulary),
        "eos_token_id": END,
    }
    template = TEMPLATE.replace("STEPS", str(len(calls))).replace("AWAITED", json.dumps(awaited))
    settings = {"eos_token": "<|im_end|>", "chat_template": template}
    for name, contents in [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", settings)]:
        (folder / f"{name}.json").write_text(json.dumps(contents))
