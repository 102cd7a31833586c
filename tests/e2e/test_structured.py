"""Grammars, tool calls and reasoning. The models are random, so whatever holds here is enforced."""

import json
import re
import shutil

import pytest
from harness import FIXTURES, HELLO, MODEL, Server

SCHEMA = {
    "type": "object",
    "properties": {"size": {"enum": ["small", "large"]}, "count": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["size", "count"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "order", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "order_all"}},
]
THINK, END_THINK = 284, 285
TURNS = "{% for turn in messages %}<|im_start|>{{ turn.content }}{% endfor %}"
TEMPLATES = {
    "described": TURNS,
    "tagged": TURNS + '{{ tools | tojson }}<tool_call>"arguments"',
    "bare_json": TURNS + '{{ tools | tojson }}"parameters": ',
    "named_line": TURNS + "{% for turn in messages %}{{ turn.metadata }}{{ turn.tools }}{% endfor %}",
}


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def text(server, **fields):
    [choice] = server.chat(**fields)["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


def is_order(value):
    return list(value) == ["size", "count"] and value["size"] in {"small", "large"} and 1 <= value["count"] <= 9


def bias(server, letters, amount):
    return {server.post("/tokenize", prompt=letter)["tokens"][0]: amount for letter in letters}


@pytest.fixture(scope="module", params=TEMPLATES)
def with_tools(request):
    with Server("qwen2", "--chat-template", TEMPLATES[request.param]) as server:
        yield server


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """Its tokenizer has the think tags, in the room that the wider output head leaves."""
    folder = shutil.copytree(FIXTURES / "qwen2", tmp_path_factory.mktemp("thinker"), dirs_exist_ok=True)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, tag in [(THINK, "<think>"), (END_THINK, "</think>")]:
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": token, "content": tag, "special": False})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(str(folder), "--chat-template", TURNS + "{{ '<think>' if enable_thinking else '?' }}") as server:
        yield server


def test_every_choice_follows_the_schema(tiny):
    choices = tiny.chat(response_format=as_format(SCHEMA), n=8, ignore_eos=True)["choices"]
    assert all(is_order(json.loads(choice["message"]["content"])) for choice in choices)
    assert is_order(
        json.loads(tiny.complete(max_tokens=500, structured_outputs={"json": SCHEMA})["choices"][0]["text"])
    )


def test_whitespace_is_capped(tiny):
    assert is_order(json.loads(text(tiny, response_format=as_format(SCHEMA), logit_bias=bias(tiny, " \n\t", 100))))


def test_json_object(tiny):
    assert json.loads(text(tiny, response_format={"type": "json_object"}, logit_bias=bias(tiny, "}", 100))) == {}


@pytest.mark.parametrize(
    ("outputs", "pattern"),
    [
        ({"choice": ['a "b"', "<|im_end|>\n"]}, r'a "b"|<\|im_end\|>\n'),
        ({"regex": r"\d{2}/[a-c]{3}"}, r"\d{2}/[a-c]{3}"),
        ({"grammar": 'start: "(" WORD ")"\nWORD: /[xy]{2}/'}, r"\([xy]{2}\)"),
        ({"grammar": 'root ::= a-b ("," a-b){1,2}\na-b ::= [0-9/]\n  | "no"'}, r"([0-9/]|no)(,([0-9/]|no)){1,2}"),
    ],
)
def test_structured_outputs(tiny, outputs, pattern):
    for seed in range(5):
        assert re.fullmatch(pattern, text(tiny, structured_outputs=outputs, seed=seed))


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"$ref": "#"}, "cannot be enforced"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"$ref": "other.json"}, "other.json"),
        ({"type": "string", "pattern": "(["}, "regex"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "text"}, "text"),
    ],
)
def test_an_impossible_schema_is_named(tiny, schema, problem):
    error = tiny.refusal(messages=HELLO, response_format=as_format(schema))
    assert error["param"] == "response_format.json_schema.schema"
    assert problem in error["message"]


@pytest.mark.parametrize(
    "outputs",
    [{"regex": "(" * 10_000}, {"grammar": "start: " + "(" * 10_000}, {"grammar": "start: start"}, {"choice": []}],
    ids=["regex", "nested", "endless", "empty"],
)
def test_a_malformed_grammar_is_named(tiny, outputs):
    assert tiny.refusal(messages=HELLO, structured_outputs=outputs)["param"].startswith("structured_outputs.")


def test_a_named_call_is_enforced(with_tools):
    def call(name):
        choice = {"type": "function", "function": {"name": name}}
        fields = {"tools": TOOLS, "tool_choice": choice, "logit_bias": bias(with_tools, "}", 100)}
        [reply] = with_tools.chat(**fields, seed=1)["choices"]
        [made] = reply["message"]["tool_calls"]
        assert (reply["finish_reason"], reply["message"]["content"], made["function"]["name"]) == (
            "tool_calls",
            None,
            name,
        )
        return made["function"]["arguments"]

    assert is_order(json.loads(call("order")))
    assert call("order_all") == "{}"


def test_streamed_calls_equal_unstreamed_ones_and_can_be_sent_back(with_tools):
    chat = with_tools.client.chat.completions
    request = {"model": MODEL, "messages": HELLO, "tools": TOOLS, "tool_choice": "required", "seed": 1}
    message = chat.create(**request).choices[0].message
    with chat.stream(**request) as stream:
        streamed = stream.get_final_completion().choices[0].message
    made = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert [(call.function.name, call.function.arguments) for call in streamed.tool_calls] == made
    results = [{"role": "tool", "tool_call_id": call.id, "content": "done"} for call in message.tool_calls]
    assert chat.create(model=MODEL, messages=[*HELLO, message, *results], tools=TOOLS, max_tokens=1).choices


def test_a_strict_tool_leaves_text_possible(with_tools):
    tools = [{"type": "function", "function": {"name": "order", "parameters": SCHEMA, "strict": True}}]
    fields = {"logit_bias": bias(with_tools, "x\n", 100), "frequency_penalty": 2, "temperature": 0}
    [choice] = with_tools.chat(tools=tools, max_tokens=30, **fields)["choices"]
    assert "x" in choice["message"]["content"]


def test_parallel_calls_have_their_own_index_and_id(tiny):
    request = {"messages": HELLO, "tools": TOOLS[1:], "tool_choice": "required"}
    request["logit_bias"] = bias(tiny, "}", 100) | bias(tiny, "<", 50)
    chunks = [chunk["choices"][0] for chunk in tiny.stream(**request)]
    deltas = [call for chunk in chunks for call in chunk["delta"].get("tool_calls", [])]
    opened = [call for call in deltas if "id" in call]
    assert [call["index"] for call in opened] == list(range(16))
    assert len({call["id"] for call in opened}) == 16
    assert all("index" in call and "function" in call for call in deltas)
    assert chunks[-1]["finish_reason"] == "tool_calls"
    assert len(tiny.chat(**request, parallel_tool_calls=False)["choices"][0]["message"]["tool_calls"]) == 1


def test_a_call_cut_short_keeps_its_text_and_says_length(tiny):
    def cut(limit):
        return tiny.chat(tools=TOOLS[:1], tool_choice="required", max_tokens=limit, seed=1)["choices"][0]

    assert (cut(14)["finish_reason"], cut(14)["message"]["content"][:11]) == ("length", "<tool_call>")
    assert cut(48)["finish_reason"] == "length"
    assert cut(48)["message"]["tool_calls"][0]["function"]["arguments"].startswith("{")


def test_history_arguments_are_encoded_once(tiny):
    call = {"id": "1", "type": "function", "function": {"name": "order", "arguments": '{"size": "small"}'}}
    messages = [*HELLO, {"role": "assistant", "content": None, "tool_calls": [call]}]
    assert '"arguments": {"size":"small"}' in tiny.prompt(messages)
    assert "order_all" in tiny.prompt(HELLO, tools=TOOLS)
    assert "order_all" not in tiny.prompt(HELLO, tools=TOOLS, tool_choice="none")


def test_reasoning_arrives_under_both_names(thinker):
    request = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": True}}
    request |= {"logit_bias": bias(thinker, "x", 100), "max_tokens": 3}
    message = thinker.chat(**request)["choices"][0]["message"]
    assert (message["reasoning"], message["reasoning_content"], message["content"]) == ("xxx", "xxx", "")
    assert [chunk["choices"][0]["delta"]["reasoning"] for chunk in thinker.stream(**request)] == ["x"] * 3


@pytest.mark.parametrize("opened_by_prompt", [False, True])
def test_a_schema_applies_after_the_think_block(thinker, opened_by_prompt):
    # The penalties let each favoured token lead once: the opening tag, a letter, the closing tag.
    order = bias(thinker, "x", 99) | {END_THINK: 60} | ({} if opened_by_prompt else {THINK: 100})
    fields = {"logit_bias": order, "repetition_penalty": 100, "temperature": 0}
    fields["chat_template_kwargs"] = {"enable_thinking": opened_by_prompt}
    message = thinker.chat(response_format=as_format(SCHEMA), **fields)["choices"][0]["message"]
    assert message["reasoning"] == "x"
    assert is_order(json.loads(message["content"]))

    response = thinker.post(
        "/v1/responses", input="Hello", text={"format": {"type": "json_schema", "schema": SCHEMA}}, **fields
    )
    assert [item["content"][0]["text"] for item in response["output"]] == ["x", message["content"]]
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == (2 if opened_by_prompt else 3)
