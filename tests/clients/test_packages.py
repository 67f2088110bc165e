"""The official client packages and LangChain, against SmolLM2 and MiniLM."""

import json
from typing import Literal

import anthropic
import httpx
import ollama
import openai
import openapi_spec_validator
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama, OllamaEmbeddings
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from programs import FIXTURES
from pydantic import BaseModel, Field

# With its own template, which knows no tools.
MODEL = "smollm2-Q8_0"
OPENING = {"role": "user", "content": "My name is Quentin. Say hello."}
QUESTION = {"role": "user", "content": "What is my name?"}
CAPITAL = {"role": "user", "content": "What is the capital of France?"}
WEATHER = {"role": "user", "content": "What is the weather in Paris?"}
# From transformers.
ENCODED = json.loads((FIXTURES / "encoders" / "real.json").read_text())
TEXTS = ENCODED["all-minilm"]["texts"]


class City(BaseModel):
    """Gives the weather in a city."""

    name: str = Field(max_length=20)
    unit: Literal["celsius", "fahrenheit"]


SCHEMA = City.model_json_schema()


def converse(stream):
    pieces = stream([OPENING])
    assert len(pieces) > 3
    assert "Quentin" in "".join(stream([OPENING, {"role": "assistant", "content": "".join(pieces)}, QUESTION]))


def assert_embedded(vectors):
    for found, expected in zip(vectors, ENCODED["all-minilm"]["vectors"], strict=True):
        assert list(found) == pytest.approx(expected, abs=0.003)


def test_ollama(keel):
    client, options = ollama.Client(keel.url), {"temperature": 0, "num_predict": 40}
    assert f"{MODEL}:latest" in [model.model for model in client.list().models]

    def stream(messages):
        parts = list(client.chat(MODEL, messages, stream=True, options=options))
        assert parts[-1].done and parts[-1].eval_count >= len(parts) - 1
        return [part.message.content for part in parts]

    converse(stream)
    assert "Paris" in client.generate(MODEL, CAPITAL["content"], options=options).response
    assert client.ps().models[0].context_length == 8192  # All that SmolLM2 was trained for
    assert client.show(MODEL).modelinfo["llama.block_count"] == 30
    City.model_validate_json(client.chat(MODEL, [CAPITAL], format=SCHEMA, options=options).message.content)
    assert_embedded(client.embed("all-minilm", TEXTS).embeddings)
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.chat("absent", [OPENING])


def test_ollama_tools(keel):
    """The package cannot require a call, so the model is shown one and asked for another."""

    def weather(city: str) -> str:
        """Gives the weather in a city."""
        return f"It is 17 degrees in {city}."

    written = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
    messages = []
    for city in ["Oslo", "Lima", "Cork"]:
        messages += [
            {"role": "user", "content": f"Weather in {city}?"},
            {"role": "assistant", "content": written % city},
        ]
    messages.append({"role": "user", "content": "Weather in Paris?"})
    message = ollama.Client(keel.url).chat("chat", messages, tools=[weather], options={"num_predict": 40}).message
    assert [(call.function.name, call.function.arguments) for call in message.tool_calls] == [
        ("weather", {"city": "Paris"})
    ]


def test_openai(keel):
    client, asked = openai.OpenAI(base_url=f"{keel.url}/v1", api_key="unused"), {"model": MODEL, "temperature": 0}
    assert f"{MODEL}:latest" in [model.id for model in client.models.list()]

    def stream(messages, **more):
        with client.chat.completions.stream(messages=messages, max_tokens=200, **asked, **more) as events:
            pieces = [event.delta for event in events if event.type == "content.delta"]
            message = events.get_final_completion().choices[0].message
        assert message.content == "".join(pieces)
        return pieces, message

    converse(lambda messages: stream(messages)[0])
    parsed = client.chat.completions.parse(messages=[CAPITAL], response_format=City, **asked).choices[0].message.parsed
    assert isinstance(parsed, City)

    tools = [openai.pydantic_function_tool(City)]
    message = stream([WEATHER], tools=tools, tool_choice="required", parallel_tool_calls=False)[1]
    (call,) = message.tool_calls
    assert call.function.parsed_arguments.name == "Paris"
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees in Paris."}
    answer = client.chat.completions.create(messages=[WEATHER, message, result], max_tokens=40, **asked)
    assert "17" in answer.choices[0].message.content

    assert (
        "Paris" in client.completions.create(prompt="The capital of France is", max_tokens=12, **asked).choices[0].text
    )
    assert_embedded(item.embedding for item in client.embeddings.create(model="all-minilm", input=TEXTS).data)
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="absent", messages=[OPENING])


def test_openai_responses(keel):
    client, asked = openai.OpenAI(base_url=f"{keel.url}/v1", api_key="unused"), {"model": MODEL, "temperature": 0}

    def stream(messages):
        with client.responses.stream(input=messages, **asked) as events:
            pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
            assert events.get_final_response().output_text == "".join(pieces)
        return pieces

    converse(stream)
    assert isinstance(client.responses.parse(input=[CAPITAL], text_format=City, **asked).output_parsed, City)
    tool = {"type": "function", "name": "City", "parameters": SCHEMA}
    response = client.responses.create(input=[WEATHER], tools=[tool], tool_choice=tool, **asked)
    assert [City.model_validate_json(call.arguments).name for call in response.output] == ["Paris"]


def test_anthropic(keel):
    client = anthropic.Anthropic(base_url=keel.url, api_key="unused")
    asked = {"model": MODEL, "max_tokens": 60, "extra_body": {"temperature": 0}}

    def stream(messages):
        with client.messages.stream(messages=messages, **asked) as events:
            pieces = list(events.text_stream)
            assert events.get_final_text() == "".join(pieces)
        return pieces

    converse(stream)
    assert isinstance(client.messages.parse(messages=[CAPITAL], output_format=City, **asked).parsed_output, City)
    forced = {"tools": [{"name": "City", "input_schema": SCHEMA}], "tool_choice": {"type": "tool", "name": "City"}}
    with client.messages.stream(messages=[WEATHER], **forced, **asked) as events:
        message = events.get_final_message()
    assert (message.stop_reason, City(**message.content[0].input).name) == ("tool_use", "Paris")
    with pytest.raises(anthropic.NotFoundError):
        client.messages.create(model="absent", messages=[OPENING], max_tokens=1)


@pytest.mark.parametrize("protocol", ["ollama", "openai", "anthropic"])
def test_langchain(keel, protocol):
    asked = {"model": MODEL, "api_key": "unused", "max_tokens": 60}
    model = {
        "ollama": lambda: ChatOllama(base_url=keel.url, model=MODEL, temperature=0, num_predict=60),
        "openai": lambda: ChatOpenAI(base_url=f"{keel.url}/v1", temperature=0, **asked),
        "anthropic": lambda: ChatAnthropic(base_url=keel.url, model_kwargs={"extra_body": {"temperature": 0}}, **asked),
    }[protocol]()
    converse(lambda messages: [chunk.text for chunk in model.stream(messages)])
    assert isinstance(model.with_structured_output(City).invoke([WEATHER]), City)
    if protocol != "ollama":  # That one drops tool_choice.
        (call,) = model.bind_tools([City], tool_choice="City").invoke([WEATHER]).tool_calls
        assert City(**call["args"]).name == "Paris"


def test_langchain_embeddings(keel):
    assert_embedded(OllamaEmbeddings(base_url=keel.url, model="all-minilm").embed_documents(TEXTS))
    settings = {"base_url": f"{keel.url}/v1", "api_key": "unused", "check_embedding_ctx_length": False}
    assert_embedded(OpenAIEmbeddings(model="all-minilm", **settings).embed_documents(TEXTS))


def test_a_real_reranker(keel):
    case = ENCODED["ms-marco"]
    request = {"model": "ms-marco", "query": case["query"], "documents": case["texts"]}
    results = httpx.post(f"{keel.url}/v1/rerank", json=request, timeout=60).json()["results"]
    assert [case["scores"][result["index"]] for result in results] == sorted(case["scores"], reverse=True)


def test_the_description_is_valid_openapi(keel):
    openapi_spec_validator.validate(httpx.get(f"{keel.url}/openapi.json").json())
