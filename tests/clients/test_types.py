"""Replies and events, checked strictly against the types of OpenAI's and Anthropic's own packages."""

import anthropic
import openai
import pytest
import scripted
from programs import serving

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"type": "function", "name": "tide", "parameters": PORT, "strict": False}
NOTE = {"type": "custom", "name": "note"}
ASKED = {"role": "user", "content": "When?"}


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    home = tmp_path_factory.mktemp("types")
    calls = [("harbour__tide", {"port": "Brest"}), ("note", {"input": 'At "noon"'})]
    scripted.write(home / "scripted", calls, ["12:00"])
    with serving([program, "serve", home / "scripted"], home, KEEL_HEARTBEAT="1ms") as server:
        yield server


def test_responses(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", _strict_response_validation=True)
    namespace = {"type": "namespace", "name": "harbour", "description": "Ports", "tools": [TIDE]}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "tide"}, NOTE]}
    asked = {"model": "scripted", "tools": [namespace, NOTE], "tool_choice": allowed}

    def stream(**fields):
        with client.responses.stream(**asked, **fields) as events:
            return events.get_final_response()

    first = stream(input=[ASKED])
    call = first.output[1]
    assert (call.namespace, call.name, call.arguments) == ("harbour", "tide", '{"port":"Brest"}')
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "12:00"}
    second = stream(input=[result], previous_response_id=first.id)
    assert second.output[1].input == 'At "noon"' and second.usage.input_tokens_details.cached_tokens > 0
    named = [[{"type": "item_reference", "id": item.id} for item in it.output] for it in [first, second]]
    noted = {"type": "custom_tool_call_output", "call_id": second.output[1].call_id, "output": "Noted"}
    last = client.responses.create(input=[ASKED, *named[0], result, *named[1], noted], **asked)
    assert client.responses.retrieve(last.id).output_text == scripted.DONE
    client.responses.delete(last.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(last.id)


def test_chat_completions(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", _strict_response_validation=True)
    tide = {"type": "function", "function": {"name": "harbour__tide", "parameters": PORT, "strict": True}}
    with client.chat.completions.stream(model="scripted", messages=[ASKED], tools=[tide]) as events:
        [call] = events.get_final_completion().choices[0].message.tool_calls
    assert call.function.parsed_arguments == {"port": "Brest"}
    messages = [ASKED, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "12:00"}]
    tools = [tide, {"type": "custom", "custom": {"name": "note"}}]
    reply = client.chat.completions.create(model="scripted", messages=messages, tools=tools)
    assert reply.choices[0].message.tool_calls[0].custom.input == 'At "noon"'
    assert reply.usage.prompt_tokens_details.cached_tokens > 0


def test_messages(server):
    client = anthropic.Anthropic(base_url=server.url, api_key="none", _strict_response_validation=True)
    messages = [ASKED, {"role": "system", "content": "Use the harbour's table."}]
    asked = {"model": "scripted", "max_tokens": 99, "tools": [{"name": "harbour__tide", "input_schema": PORT}]}
    whole = client.messages.create(messages=messages, **asked)
    with client.messages.stream(messages=messages, **asked) as events:
        streamed = events.get_final_message()
    assert streamed.content[1].input == whole.content[1].input == {"port": "Brest"}
    kept = whole.usage.cache_read_input_tokens + whole.usage.cache_creation_input_tokens
    assert streamed.usage.cache_read_input_tokens == kept > 0
