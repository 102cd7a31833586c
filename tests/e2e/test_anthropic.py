"""Anthropic's Messages API, through its own client where that can show the point."""

import base64
import json

import anthropic
import pytest
from chat_apis import COMMAND, MESSAGES, anthropic_client, events, limited, revealed, say, user, validate, whole
from harness import FIXTURES, HELLO, MODEL, Server, data_url
from pydantic import BaseModel

RUN = {"name": "run", "description": "Runs a command.", "input_schema": COMMAND}
COUNT = f"{MESSAGES}/count_tokens"


def text(words):
    return {"type": "text", "text": words}


def image(data):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def without_ids(message):
    return [block.model_dump(exclude={"id", "signature"}, exclude_none=True) for block in message.content]


@pytest.mark.parametrize(
    ("reply", "blocks", "reason"),
    [
        ("greet", [text("Good day, sailor.")], "end_turn"),
        ("silence", [text("")], "end_turn"),
        ("ponder", [{"type": "thinking", "thinking": "Noon, so ebb."}, text("It ebbs!")], "end_turn"),
        ("run", [text("On it."), {"type": "tool_use", "name": "run", "input": {"command": "ls"}}], "tool_use"),
    ],
)
def test_a_reply_is_the_same_streamed_or_not(scripted, reply, blocks, reason):
    messages, request = anthropic_client(scripted).messages, limited(messages=HELLO, tools=[RUN])
    with messages.stream(**request, extra_body=say(reply)) as stream:
        streamed = stream.get_final_message()
    for message in [messages.create(**request, extra_body=say(reply)), streamed]:
        assert (without_ids(message), message.stop_reason) == (blocks, reason)
        assert all(block.signature for block in message.content if block.type == "thinking")

    names = [event["type"] for event in events(scripted, MESSAGES, **request, **say(reply))]
    frame = ["message_start", *["content_block_start", "content_block_stop"] * len(blocks), "message_delta"]
    assert [name for name in names if name != "content_block_delta"] == [*frame, "message_stop"]
    assert whole(scripted, MESSAGES, **request, **say(reply))["usage"]["output_tokens"] == streamed.usage.output_tokens


def test_each_reason_to_stop(scripted, tiny):
    stopped = whole(scripted, MESSAGES, **limited(messages=HELLO, stop_sequences=["never", "y, s"]))
    assert (stopped["content"], stopped["stop_reason"]) == ([text("Good da")], "stop_sequence")
    assert stopped["stop_sequence"] == "y, s"
    cut = whole(scripted, MESSAGES, **limited(messages=HELLO, tools=[RUN], max_tokens=3), **say("run"))
    assert (cut["stop_reason"], cut["stop_sequence"], cut["content"][1]["input"]) == ("max_tokens", None, {})
    full = whole(tiny, MESSAGES, **limited(messages=[user("x" * 1900)], max_tokens=32000, ignore_eos=True))
    assert full["stop_reason"] == "model_context_window_exceeded"


def test_blocks_reach_the_template(scripted):
    document = {
        "type": "document",
        "title": "Log",
        "source": {"type": "text", "media_type": "text/plain", "data": "Calm"},
    }
    system = [
        text("x-anthropic-billing-header: cch=1;"),
        text("A") | {"cache_control": {"type": "ephemeral"}},
        text("B"),
    ]
    calls = [{"type": "tool_use", "id": name, "name": "run", "input": {}} for name in "12"]
    results = [
        {"type": "tool_result", "tool_use_id": "1", "content": [document]},
        {"type": "tool_result", "tool_use_id": "2", "content": "No such file", "is_error": True},
    ]
    turns = [user("Go"), user([text("on")]), {"role": "assistant", "content": [{"type": "redacted_thinking"}, *calls]}]
    seen = revealed(scripted, MESSAGES, **limited(system=system, messages=[*turns, user([*results, text("Well?")])]))
    assert [(turn["role"], turn["content"]) for turn in seen["messages"]] == [
        ("system", "A\n\nB"),
        ("user", "Go\non"),
        ("assistant", ""),
        ("tool", "Log\n\nCalm"),
        ("tool", "The tool failed: \nNo such file"),
        ("user", "Well?"),
    ]


@pytest.mark.parametrize(
    ("fields", "thinking", "effort"),
    [
        ({}, None, None),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, True, None),
        ({"thinking": {"type": "disabled"}}, False, None),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, True, "high"),
    ],
)
def test_thinking_settings_reach_the_template(scripted, fields, thinking, effort):
    seen = revealed(scripted, MESSAGES, **limited(messages=HELLO), **fields)
    assert (seen["thinking"], seen["effort"]) == (thinking, effort)


def test_a_final_assistant_message_is_continued(scripted):
    reply = whole(scripted, MESSAGES, **limited(messages=[*HELLO, {"role": "assistant", "content": "Good day"}]))
    assert reply["content"] == [text(", sailor.")]


def test_tool_choice(tiny, scripted):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ["ebb", "flow"]]
    tools.append({"type": "web_search_20250305", "name": "web_search"})
    closes = {tiny.post("/tokenize", prompt=letter)["tokens"][0]: 100 for letter in "e}<"}

    def called(**choice):
        reply = whole(
            tiny,
            MESSAGES,
            **limited(messages=HELLO, tools=tools, max_tokens=200),
            tool_choice=choice,
            logit_bias=closes,
        )
        return [block["name"] for block in reply["content"] if block["type"] == "tool_use"]

    assert called(type="tool", name="flow") == ["flow"]
    assert called(type="any", disable_parallel_tool_use=True) == ["ebb"]
    assert called(type="any")[:2] == ["ebb", "ebb"]
    request = limited(messages=HELLO, tools=tools)
    assert [tool["function"]["name"] for tool in revealed(scripted, MESSAGES, **request)["tools"]] == ["ebb", "flow"]
    assert revealed(scripted, MESSAGES, **request, tool_choice={"type": "none"})["tools"] is None


def test_parse(tiny):
    class Tide(BaseModel):
        rising: bool

    message = anthropic_client(tiny).messages.parse(**limited(messages=HELLO, max_tokens=200), output_format=Tide)
    assert isinstance(message.parsed_output, Tide)


def test_usage_adds_up_to_the_count_and_shows_the_cache(tiny):
    client, request = (
        anthropic_client(tiny),
        {"model": MODEL, "system": "Tides. " * 40, "messages": HELLO, "tools": [RUN]},
    )
    count = client.messages.count_tokens(**request).input_tokens
    first = client.messages.create(**request, max_tokens=1).usage
    assert (first.input_tokens, first.cache_read_input_tokens, first.cache_creation_input_tokens) == (count, 0, 0)
    start, *_, end, _ = events(tiny, MESSAGES, **request, max_tokens=1)
    for usage in [start["message"]["usage"], end["usage"]]:
        assert usage["input_tokens"] + usage["cache_read_input_tokens"] == count
        assert usage["cache_read_input_tokens"] > count * 0.8


def test_tokens_past_the_context_are_counted(tiny):
    short, long = (tiny.post(COUNT, messages=[user("x" * size)]) for size in [1, 100_001])
    assert validate(anthropic.types.MessageTokensCount, long)["input_tokens"] == short["input_tokens"] + 100_000


def test_images(vision):
    case = json.loads((FIXTURES / "qwen2_5_vl" / "cases.json").read_text())["image"]
    picture = (FIXTURES / "media" / "wide.png").read_bytes()
    for block in [image(picture), {"type": "image", "source": {"type": "url", "url": data_url(picture)}}]:
        messages = [user([block, text("What is this?")])]
        reply = whole(vision, MESSAGES, **limited(messages=messages, max_tokens=8, temperature=0))
        assert reply["content"] == [text(case["text"])]
        assert vision.post(COUNT, messages=messages)["input_tokens"] == len(case["prompt_token_ids"])

    def count_with_result(*content):
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
        result = user([{"type": "tool_result", "tool_use_id": "1", "content": content}])
        return vision.post(COUNT, messages=[*HELLO, call, result])["input_tokens"]

    alone = vision.post(COUNT, messages=[user("What is this?")])["input_tokens"]
    assert count_with_result(image(picture)) - count_with_result() == len(case["prompt_token_ids"]) - alone


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"max_tokens": None}, 400, "'max_tokens' is required"),
        ({"messages": []}, 400, "at least one message"),
        ({"messages": [{"role": "tool", "content": "a"}]}, 400, "'messages[0].role'"),
        ({"messages": [user(7)]}, 400, "'messages[0].content'"),
        ({"messages": [user([image(b"")])]}, 400, "takes no image input"),
        ({"messages": [user([{"type": "document", "source": {"type": "base64"}}])]}, 400, "send a PDF's text"),
        ({"messages": [user("x" * 3000)]}, 400, "prompt is too long"),
        ({"tools": [{"name": "run"}]}, 400, "'tools[0].input_schema' is required"),
        ({"tool_choice": {"type": "tool", "name": "run"}}, 400, "not in 'tools'"),
        ({"model": "another"}, 404, "does not exist"),
    ],
)
def test_errors_are_in_anthropics_shape(tiny, fields, status, words):
    response = tiny.http.post(MESSAGES, json=limited(messages=HELLO, stream=True) | fields)
    error = validate(anthropic.types.ErrorResponse, response.json())["error"]
    assert (response.status_code, error["type"]) == (
        status,
        {400: "invalid_request_error", 404: "not_found_error"}[status],
    )
    assert words in error["message"]


def test_a_failure_in_a_stream_is_an_error_event(tiny):
    only_a = {"grammar": 'root ::= "ab"', "allowed_token_ids": tiny.post("/tokenize", prompt="a")["tokens"]}
    stream = anthropic_client(tiny).messages.create(**limited(messages=HELLO), extra_body=only_a, stream=True)
    with pytest.raises(anthropic.APIStatusError) as raised:
        list(stream)
    assert validate(anthropic.types.ErrorResponse, raised.value.body)["error"]["type"] == "invalid_request_error"


def test_the_key_may_come_in_either_header():
    with Server("qwen2", "--api-key", "right") as server:
        assert anthropic_client(server, "right").messages.create(**limited(messages=HELLO, max_tokens=1))._request_id
        for key, token in [("right", "wrong"), ("wrong", "right")]:
            headers = {"x-api-key": key, "Authorization": f"Bearer {token}"}
            assert server.http.post(COUNT, json={"messages": HELLO}, headers=headers).is_success
        [model] = anthropic_client(server, "right").models.list()
        assert validate(anthropic.types.ModelInfo, model.to_dict(mode="json"))["id"] == MODEL
        wrong = anthropic_client(server, "wrong")
        for attempt in [wrong.models.list, lambda: wrong.messages.create(**limited(messages=HELLO))]:
            with pytest.raises(anthropic.AuthenticationError) as raised:
                attempt()
            assert validate(anthropic.types.ErrorResponse, raised.value.body)["error"]["type"] == "authentication_error"
