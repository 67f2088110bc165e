"""The three official packages show SmolVLM a picture, and get one answer."""

import base64

import anthropic
import ollama
import openai
from programs import FIXTURES, serving

PICTURE = FIXTURES / "vision" / "pictures" / "circle.jpg"
QUESTION = "What color is the circle?"


def test_each_package_gets_the_same_answer(program, models, tmp_path):
    data = base64.b64encode(PICTURE.read_bytes()).decode()
    url = f"data:image/jpeg;base64,{data}"
    text = {"type": "text", "text": QUESTION}
    # One tile is enough for a colour.
    with serving([program, "serve", "--image-max-tokens", "64", models / "smolvlm"], tmp_path) as keel:
        asked = {"model": "smolvlm", "temperature": 0}
        messages = [{"role": "user", "content": QUESTION, "images": [PICTURE]}]
        first = ollama.Client(keel.url).chat("smolvlm", messages, options={"temperature": 0}).message.content

        client = openai.OpenAI(base_url=f"{keel.url}/v1", api_key="none")
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, text]}]
        chat = client.chat.completions.create(messages=messages, **asked).choices[0].message.content
        parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": QUESTION}]
        response = client.responses.create(input=[{"role": "user", "content": parts}], **asked).output_text

        block = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": data}}
        messages = [{"role": "user", "content": [block, text]}]
        client = anthropic.Anthropic(base_url=keel.url, api_key="none")
        message = client.messages.create(model="smolvlm", messages=messages, max_tokens=40, extra_body=asked)

    assert "red" in first.lower()
    assert [chat, response, message.content[0].text] == [first] * 3
