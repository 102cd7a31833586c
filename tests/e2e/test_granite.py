"""The real Granite chooses a tool by itself, reads its result and answers, through each API's own client."""

import json

import pytest
from chat_apis import anthropic_client, user
from harness import MODEL, Server

pytestmark = pytest.mark.slow

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Gets the current weather in a city."}
QUESTION = [user("What is the weather in Paris right now?")]
RESULT = '{"city": "Paris", "temperature_celsius": 17, "sky": "cloudy"}'


@pytest.fixture(scope="module")
def granite():
    flags = ["--max-model-len", 2048, "--override-generation-config", '{"temperature": 0, "max_new_tokens": 60}']
    with Server("ibm-granite/granite-3.1-1b-a400m-instruct", *flags) as server:
        yield server


def test_chat_completions(granite):
    def ask(*more):
        tools = [{"type": "function", "function": WEATHER | {"parameters": CITY}}]
        return (
            granite.client.chat.completions.create(model=MODEL, messages=[*QUESTION, *more], tools=tools)
            .choices[0]
            .message
        )

    message = ask()
    [call] = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})
    assert "17" in ask(message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}).content


def test_responses(granite):
    request = {"model": MODEL, "tools": [{"type": "function"} | WEATHER | {"parameters": CITY}]}
    first = granite.client.responses.create(**request, input=QUESTION)
    [call] = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    assert "17" in granite.client.responses.create(**request, previous_response_id=first.id, input=[result]).output_text


def test_messages(granite):
    def ask(*more):
        request = {"model": MODEL, "max_tokens": 60, "tools": [WEATHER | {"input_schema": CITY}]}
        with anthropic_client(granite).messages.stream(**request, messages=[*QUESTION, *more]) as stream:
            return stream.get_final_message().content

    [call] = ask()
    assert (call.name, call.input) == ("get_weather", {"city": "Paris"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    assert "17" in ask({"role": "assistant", "content": [call]}, user([result]))[0].text


def test_a_suffix_gives_the_prompt_and_opening_that_transformers_does(granite):
    before, after = "def area(width, height):\n    ", "\n    return product\n"
    [choice] = granite.complete(before, suffix=after, return_token_ids=True)["choices"]
    written = granite.post("/tokenize", prompt=f"<fim_prefix>{before}<fim_suffix>{after}<fim_middle>")
    assert choice["prompt_token_ids"] == written["tokens"]
    assert choice["text"].startswith("\n\ndef area(width, height):\n")
