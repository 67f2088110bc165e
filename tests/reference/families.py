"""Regenerates tests/fixtures/families.json: digests of what each chat family's published template writes.

Needs Jinja2, and KEEL_TEST_MODELS with the templates that templates.py fetches.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

FIXTURE = Path(__file__).parent.parent / "fixtures" / "families.json"


def tool(name: str, description: str, properties: dict, **more: Any) -> dict:
    parameters = {"type": "object", "properties": properties, **more}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


PORT = {"type": "string", "default": "Brest", "description": " Where ", "enum": ["Brest", "港口"]}
TIDE = {
    "port": PORT,
    "days": {"type": "array", "description": "When", "items": {"type": "integer"}, "default": None},
    "Depth": {"type": ["number", "string"], "minimum": 1e-05, "maximum": 20.0},
    "metric": {"type": "boolean", "description": "Units", "default": True},
}
PLACE = {"type": "object", "properties": {"y": {"type": "number"}, "x": PORT}, "required": ["x"]}
TOOLS = [
    tool("tide", 'The tide <m> & "when" it\'s high', TIDE, required=["port"], additionalProperties=False),
    tool("now", "The time", {}),
    tool("route", "A way", {"from": PLACE, "via": {"type": "array", "items": PLACE, "nullable": True}}),
]
ARGUMENTS = {"port": "港口 'x\\'\n", "days": [1, "2"], "Depth": 1.0, "metric": False, "none": None, "map": {"b": 1e22}}
CALLS = [
    {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}},
    {"id": "call00002", "type": "function", "function": {"name": "now", "arguments": {}}},
]
RESULTS = [
    {"role": "tool", "name": call["function"]["name"], "tool_call_id": call["id"], "content": f'{{"height": {height}}}'}
    for call, height in zip(CALLS, [4.5, 7], strict=True)
]
SYSTEM = {"role": "system", "content": "Be brief. "}
ASKED = {"role": "user", "content": " Is the tide <high>?\n"}
ANSWERED = {"role": "assistant", "content": "Yes. ", "thinking": "It is."}
CALLING = {"role": "assistant", "content": "", "tool_calls": CALLS[:1]}
BUSY = {"role": "assistant", "content": "Looking.", "thinking": "Which ports?", "tool_calls": CALLS}
CONVERSATIONS: list[list[Any]] = [
    [ASKED],
    [SYSTEM, ASKED, ANSWERED, ASKED, {"role": "assistant", "content": "No."}, ASKED],
    [ASKED, CALLING, RESULTS[0]],
    [SYSTEM, ASKED, BUSY, *RESULTS, {**CALLING, "thinking": "Again."}, RESULTS[0]],
    [ASKED, BUSY, *RESULTS, ANSWERED, ASKED],
]


def shaped(name: str, messages: list, is_built_in: bool) -> list:
    """The messages as the family's template wants to be given them."""
    newest = max(at for at, message in enumerate(messages) if message["role"] == "user")
    result = []
    for at, message in enumerate(dict(message) for message in messages):
        calls = message.get("tool_calls")
        joined = "\n\n".join(filter(None, [message.get("thinking"), message["content"]]))
        if calls and joined and (name == "harmony" or ("gemma" in name and at > newest and not is_built_in)):
            message |= {"thinking": joined, "content": ""}
        if thinking := message.get("thinking"):
            message["reasoning_content"] = thinking
            if name == "ministral":
                text = {"type": "text", "text": message["content"]}
                message["content"] = [{"type": "thinking", "thinking": thinking}, text]
        if name == "harmony" and message["role"] == "tool" and is_built_in:
            # The template quotes a string, which the format itself does not.
            message["content"] = json.loads(message["content"])
        if "gemma" in name and calls and message["content"] and is_built_in:
            # The template puts words after their calls' results, unless they are a message of their own.
            result += [{**message, "tool_calls": []}, {**CALLING, "tool_calls": calls}]
        elif name == "harmony" and message.get("tool_call_id") == CALLS[1]["id"]:
            # The template writes only a message's first call.
            result += [{**CALLING, "tool_calls": CALLS[1:]}, message]
        else:
            result.append(message)
    return result


def digests(path: Path, is_built_in: bool) -> list[str]:
    """The environment is that of `transformers`, but its clock gives the format back."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, ensure_ascii=False: json.dumps(value, ensure_ascii=ensure_ascii)
    source = re.sub(r"(\{%-? *)generation", r"\1if true", path.read_text()).replace("endgeneration", "endif")
    name = path.stem
    bos = "<bos>" if "gemma" in name else "<|startoftext|>" if "lfm" in name else "<s>"
    template = environment.from_string(source, {"strftime_now": str, "bos_token": bos, "eos_token": "</s>"})
    result = []
    for messages in CONVERSATIONS:
        # gpt-oss's template indents nested objects by accident.
        for tools in [None, TOOLS[:2] if name == "harmony" else TOOLS]:
            for thinks in [False, True]:
                text = template.render(
                    messages=shaped(name, messages, is_built_in),
                    tools=tools,
                    add_generation_prompt=True,
                    enable_thinking=thinks,
                    reasoning_effort="medium" if thinks else "low",
                )
                if name == "ministral" and is_built_in:
                    # Only the models that reason have a default system message.
                    text = re.sub(r"(?s)\[SYSTEM_PROMPT]# HOW.*?\[/SYSTEM_PROMPT]", "", text)
                result.append(hashlib.sha256(text.encode()).hexdigest()[:8])
    return result


def main() -> None:
    paths = sorted(Path(os.environ["KEEL_TEST_MODELS"], "chat-families").glob("*.jinja"))
    fixture = {
        "conversations": CONVERSATIONS,
        "tools": TOOLS,
        "published": {path.stem: digests(path, False) for path in paths},
        "built_in": {path.stem: digests(path, True) for path in paths if path.stem != "granite-4"},
    }
    FIXTURE.write_text(json.dumps(fixture, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
