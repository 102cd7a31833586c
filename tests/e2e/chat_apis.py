"""What the tests of the three chat APIs share: checked requests, and a model that says what they ask it to."""

import functools
import json

import anthropic
import openai
from harness import MODEL
from pydantic import TypeAdapter

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
# The packages' own types, for a whole reply and for an event.
TYPES = {
    CHAT: (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    RESPONSES: (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    MESSAGES: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}
REPLIES = {
    "greet": ["Good", " day", ", sail", "or."],
    "ponder": ["<think>", "Noon, ", "so ebb.", "</think>", "\n\n", "It ", "ebbs!"],
    "run": ["On it.\n", '<tool_call>\n{"name": "run", "arguments": ', '{"command": ', '"ls"}', "}\n</tool_call>"],
    "edit": ['<tool_call>{"name": "edit", "arguments": ', '{"input": "+ \\"a\\"\\n', '- b"}}</tool_call>'],
    "moor": ['<tool_call>{"name": "harbour__moor", "arguments": {"command"', ': "tie"}}</tool_call>'],
    "blurt": ["<think>Quick.", '<tool_call>{"name": "run", "arguments": {"command": "a\nb"}}', " </tool_call>"],
    "silence": [],
}
# With `reveal`, it refuses the request with all that it was given.
TEMPLATE = """
{%- if reveal %}{{ raise_exception({
    'messages': messages, 'tools': tools, 'opens': add_generation_prompt,
    'thinking': enable_thinking | default(none), 'effort': reasoning_effort | default(none)} | tojson) }}{% endif %}
{%- if tools %}{{ tools | tojson }}<tool_call>"arguments"{% endif %}{# <think> #}
{%- for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}
{%- if add_generation_prompt %}{cue {{ say | default('greet') }}}{% endif %}"""
COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


def say(name):
    return {"chat_template_kwargs": {"say": name}}


def user(content):
    return {"role": "user", "content": content}


adapter = functools.cache(TypeAdapter)


def validate(kind, value):
    adapter(kind).validate_json(json.dumps(value), strict=True)
    return value


def whole(server, path, **body):
    return validate(TYPES[path][0], server.post(path, **body))


def events(server, path, **body):
    if path == CHAT:
        return [validate(TYPES[path][1], chunk) for chunk in server.stream(**body)]
    response = server.http.post(path, json=body | {"stream": True})
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    found = []
    for text in response.text.removesuffix("\n\n").split("\n\n"):
        if not text.startswith(":"):
            name, data = text.split("\n")
            found.append(validate(TYPES[path][1], json.loads(data.removeprefix("data: "))))
            assert name == f"event: {found[-1]['type']}"
    return found


def revealed(server, path, **body):
    """What reaches the chat template."""
    message = server.refusal(path, **body, chat_template_kwargs={"reveal": True})["message"]
    assert '{"messages"' in message, message
    return json.JSONDecoder().raw_decode(message, message.index('{"messages"'))[0]


def anthropic_client(server, key="unused"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0)


def limited(**fields):
    """With the fields that Anthropic's API requires."""
    return {"model": MODEL, "max_tokens": 50} | fields
