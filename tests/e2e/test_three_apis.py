"""Chat completions, Responses and Anthropic's messages are spellings of one conversation."""

import json
import time
from email.utils import parsedate_to_datetime

import openai
import pytest
from chat_apis import CHAT, COMMAND, MESSAGES, REPLIES, RESPONSES, events, limited, revealed, say, user, validate, whole
from harness import HELLO, Server

APIS = [CHAT, RESPONSES, MESSAGES]
RUN = {"name": "run", "description": "Runs a command.", "parameters": COMMAND}
TOOLS = {
    CHAT: [{"type": "function", "function": RUN}],
    RESPONSES: [{"type": "function"} | RUN],
    MESSAGES: [{"name": "run", "description": "Runs a command.", "input_schema": COMMAND}],
}


def request(path, messages=HELLO, limit=50):
    if path == RESPONSES:
        return {"input": messages, "max_output_tokens": limit}
    return limited(messages=messages, max_tokens=limit)


def text_of(path, reply):
    if path == CHAT:
        return reply["choices"][0]["message"]["content"]
    return (reply["output"][-1] if path == RESPONSES else reply)["content"][-1]["text"]


def test_one_tool_loop_reaches_the_template_alike(scripted):
    """Its last result has no content, as Go's clients send an empty one."""
    arguments = {"command": "ls"}
    function = {"name": "run", "arguments": json.dumps(arguments)}
    chat = [
        {"role": "system", "content": "Be brief"},
        *HELLO,
        {
            "role": "assistant",
            "content": "On it",
            "reasoning": "Look",
            "tool_calls": [{"id": "1", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1"},
    ]
    items = [
        *HELLO,
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
        {"type": "function_call", "call_id": "1"} | function,
        {"type": "function_call_output", "call_id": "1"},
    ]
    blocks = [
        {"type": "thinking", "thinking": "Look", "signature": ""},
        {"type": "text", "text": "On it"},
        {"type": "tool_use", "id": "1", "name": "run", "input": arguments},
    ]
    messages = [*HELLO, {"role": "assistant", "content": blocks}, user([{"type": "tool_result", "tool_use_id": "1"}])]
    seen = revealed(scripted, CHAT, messages=chat, tools=TOOLS[CHAT])
    assert (seen["messages"][2]["reasoning_content"], seen["messages"][3]["content"]) == ("Look", "")
    assert revealed(scripted, RESPONSES, input=items, instructions="Be brief", tools=TOOLS[RESPONSES]) == seen
    assert revealed(scripted, MESSAGES, **limited(messages=messages, system="Be brief", tools=TOOLS[MESSAGES])) == seen


@pytest.mark.parametrize("path", APIS)
def test_every_reply_and_event_has_its_packages_type(scripted, path):
    fields = {"tools": TOOLS[path]}
    if path == CHAT:
        fields |= {"logprobs": True, "top_logprobs": 2, "n": 2, "stream_options": {"include_usage": True}}
    for reply in REPLIES:
        for limit in [1, 3, 50]:
            body = request(path, limit=limit) | fields | say(reply)
            assert whole(scripted, path, **body)["usage"]
            assert events(scripted, path, **body)


def test_a_response_repeats_chats_forms_in_its_own(tiny):
    fields = {"tools": TOOLS[CHAT], "text": {"format": {"type": "json_schema", "json_schema": {"schema": COMMAND}}}}
    for choice in [TOOLS[CHAT][0], {"type": "allowed_tools", "allowed_tools": {"tools": TOOLS[CHAT]}}]:
        response = whole(tiny, RESPONSES, **request(RESPONSES, limit=1), **fields, tool_choice=choice)
        assert (response["tools"], response["text"]["format"]["schema"]) == (TOOLS[RESPONSES], COMMAND)


def test_the_other_replies_have_their_types(tiny):
    fields = {"prompt": "Hello", "max_tokens": 3, "logprobs": 2, "ignore_eos": True}
    validate(openai.types.Completion, tiny.complete(**fields))
    *pieces, last, usage = tiny.stream("/v1/completions", **fields, stream_options={"include_usage": True})
    # OpenAI's own chunks have a null finish_reason until the last, which the package's type forgets.
    for piece in pieces:
        assert piece["choices"][0]["finish_reason"] is None
        piece["choices"][0]["finish_reason"] = "stop"
    for chunk in [*pieces, last, usage]:
        validate(openai.types.Completion, chunk)
    validate(openai.types.Model, tiny.http.get("/v1/models").json()["data"][0])
    validate(openai.types.ErrorObject, tiny.refusal(RESPONSES))


def test_replies_have_a_date(tiny):
    streamed = tiny.http.post(CHAT, json=request(CHAT, limit=1) | {"stream": True})
    for response in [streamed, tiny.http.get("/health"), tiny.http.get("/nowhere")]:
        assert response.headers["date"].endswith(" GMT")
        assert abs(parsedate_to_datetime(response.headers["date"]).timestamp() - time.time()) < 600


AUDIO = {"data": "AAAA", "format": "wav"}
WAV = {"type": "base64", "media_type": "audio/wav", "data": "AAAA"}


@pytest.mark.parametrize(
    ("path", "part"),
    [
        *((path, {"type": "input_audio", "input_audio": AUDIO}) for path in APIS),
        (CHAT, {"type": "audio_url", "audio_url": {"url": "data:audio/wav;base64,AAAA"}}),
        (MESSAGES, {"type": "audio", "source": WAV}),
        (MESSAGES, {"type": "document", "source": WAV}),
    ],
)
def test_audio_is_refused_by_name(vision, path, part):
    message = vision.refusal(path, **request(path, [user([part])]))["message"]
    assert "[0].content[0]" in message
    assert "audio is not supported" in message


def test_audio_is_refused_as_an_item_and_as_output(tiny):
    assert "audio is not supported" in tiny.refusal(RESPONSES, input=[{"type": "input_audio"}])["message"]
    assert "audio is not supported" in tiny.refusal(messages=HELLO, modalities=["text", "audio"])["message"]


@pytest.mark.parametrize("path", APIS)
def test_half_an_emoji(scripted, path):
    body = json.dumps(request(path, [user("a\ud83c")]) | {"chat_template_kwargs": {"reveal": True}})
    assert '"a\ufffd"' in scripted.http.post(path, content=body).json()["error"]["message"]


@pytest.mark.parametrize("path", APIS)
def test_formats_and_grammars(tiny, path):
    no_schema = {"type": "json_schema"}
    own = {CHAT: {"response_format": no_schema}, RESPONSES: {"text": {"format": no_schema}}}
    brackets = {tiny.post("/tokenize", prompt=letter)["tokens"][0]: bias for letter, bias in [("[", 50), ("]", 100)]}
    for fields, expected in [
        (own.get(path, {"output_config": {"format": no_schema}}) | {"logit_bias": brackets}, "[]"),
        ({"grammar": 'root ::= fooBar foo_bar\nfooBar ::= "a"\nfoo_bar ::= "b"'}, "ab"),
        ({"json_schema": {"const": 7}}, "7"),
    ]:
        assert text_of(path, whole(tiny, path, **request(path), **fields)).strip() == expected


def test_a_call_may_end_a_thought_and_have_a_raw_newline(scripted):
    chat, response, message = (
        whole(scripted, path, **request(path), tools=TOOLS[path], **say("blurt")) for path in APIS
    )
    said = chat["choices"][0]["message"]
    thoughts = {said["reasoning"], response["output"][0]["content"][0]["text"], message["content"][0]["thinking"]}
    assert thoughts == {"Quick."}
    for arguments in [said["tool_calls"][0]["function"]["arguments"], response["output"][1]["arguments"]]:
        assert json.loads(arguments) == message["content"][1]["input"] == {"command": "a\nb"}


def test_a_message_continued_inside_its_thought_is_reasoning(scripted):
    begun = [*HELLO, {"role": "assistant", "content": "<think>Noon, "}]
    thought, answer = whole(scripted, MESSAGES, **request(MESSAGES, begun))["content"]
    assert (thought["thinking"], answer["text"]) == ("so ebb.", "It ebbs!")
    items = whole(scripted, RESPONSES, input=begun, continue_final_message=True)["output"]
    assert [(item["type"], item["content"][0]["text"]) for item in items] == [
        ("reasoning", "so ebb."),
        ("message", "It ebbs!"),
    ]


def test_every_system_message_reaches_a_template_that_reads_one():
    template = "{% for turn in messages %}{{ turn.content if loop.first or turn.role != 'system' }}|{% endfor %}"
    with Server("qwen2", "--chat-template", template) as server:
        expected = len(server.post("/tokenize", prompt="A\n\nB|Hello|")["tokens"])
        response = server.post(
            RESPONSES, instructions="A", input=[{"role": "developer", "content": "B"}, *HELLO], max_output_tokens=1
        )
        count = server.post(
            f"{MESSAGES}/count_tokens", system="A", messages=[*HELLO, {"role": "system", "content": "B"}]
        )
        assert response["usage"]["input_tokens"] == count["input_tokens"] == expected
