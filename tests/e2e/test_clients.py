"""Real clients, unchanged, against the real SmolLM2."""

import json
from typing import Literal

import openai
from harness import FIXTURES, MODEL, data_url, in_parallel
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

GREEDY = {"model": MODEL, "temperature": 0}
WEATHER = "What is the weather in Paris?"


class Capital(BaseModel):
    city: str = Field(max_length=20)
    continent: Literal["Europe", "Asia"]


class GetWeather(BaseModel):
    """Gets the weather in a city."""

    city: Literal["Paris", "Tokyo"]


def user(text):
    return [{"role": "user", "content": text}]


def test_sixteen_streamed_chats_at_once(smollm):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}

    def chat(country):
        messages = user(f"What is the capital of {country}?")
        stream = smollm.client.chat.completions.create(**GREEDY, messages=messages, max_tokens=12, stream=True)
        return "".join(chunk.choices[0].delta.content for chunk in stream)

    answers = in_parallel(chat, list(capitals) * 4)
    assert all(capital in answer for capital, answer in zip(capitals.values(), answers, strict=False))
    assert answers == [chat(country) for country in capitals] * 4


def test_parse(smollm):
    messages = user("Give the capital of France as JSON.")
    reply = smollm.client.chat.completions.parse(**GREEDY, messages=messages, response_format=Capital)
    assert reply.choices[0].message.parsed == Capital(city="Paris", continent="Europe")


def test_tool_round_trip(smollm):
    chat, messages, tools = smollm.client.chat.completions, user(WEATHER), [openai.pydantic_function_tool(GetWeather)]
    message = chat.parse(**GREEDY, messages=messages, tools=tools, tool_choice="required").choices[0].message
    call = message.tool_calls[0]
    assert call.function.parsed_arguments == GetWeather(city="Paris")
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees in Paris."}]
    assert chat.create(**GREEDY, messages=messages, tools=tools, max_tokens=12).choices[0].message.content


def test_responses_streamed_or_not(smollm):
    request = GREEDY | {"instructions": "Be brief.", "input": "What is the capital of France?", "max_output_tokens": 30}
    whole = smollm.client.responses.create(**request)
    assert (whole.status, "Paris" in whole.output_text) == ("completed", True)
    with smollm.client.responses.stream(**request) as stream:
        events = list(stream)
        assert stream.get_final_response().output_text == whole.output_text
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == whole.output_text
    assert [event.sequence_number for event in events] == list(range(len(events)))
    cut = smollm.client.responses.create(**request | {"max_output_tokens": 2})
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_responses_with_a_schema_and_a_function(smollm):
    responses = smollm.client.responses
    parsed = responses.parse(**GREEDY, input="Give the capital of France as JSON.", text_format=Capital)
    assert parsed.output_parsed.city == "Paris"

    tools = [{"type": "function", "name": "get_weather", "parameters": GetWeather.model_json_schema()}]
    choice = {"type": "function", "name": "get_weather"}
    with responses.stream(**GREEDY, input=WEATHER, tools=tools, tool_choice=choice) as stream:
        [call] = stream.get_final_response().output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    history = [*user(WEATHER), call, {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}]
    assert responses.create(**GREEDY, input=history, tools=tools, max_output_tokens=4).output_text

    recalled = responses.create(**GREEDY, input="Which city?", previous_response_id=parsed.id, max_output_tokens=20)
    assert "Paris" in recalled.output_text


def test_responses_take_images(vision):
    case = json.loads((FIXTURES / "qwen2_5_vl" / "cases.json").read_text())["image"]
    image = {"type": "input_image", "image_url": data_url((FIXTURES / "media" / "wide.png").read_bytes())}
    content = [image, {"type": "input_text", "text": "What is this?"}]
    response = vision.client.responses.create(**GREEDY, input=user(content), max_output_tokens=8)
    assert (response.usage.input_tokens, response.output_text) == (len(case["prompt_token_ids"]), case["text"])


def test_langchain(smollm):
    model = ChatOpenAI(**GREEDY, base_url=f"{smollm.url}/v1", api_key="unused", max_tokens=100)
    assert model.with_structured_output(Capital).invoke("Give the capital of France as JSON.").city == "Paris"
    first, *rest = model.bind_tools([GetWeather], tool_choice="GetWeather").stream(WEATHER)
    [call] = sum(rest, first).tool_calls
    assert (call["name"], call["args"]) == ("GetWeather", {"city": "Paris"})
