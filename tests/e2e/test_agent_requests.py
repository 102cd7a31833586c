"""Conversations as agents and other servers' clients really send them."""

import json
import re
import shutil

import pytest
from harness import FIXTURES, HELLO, Server, force

TOOLS = [{"type": "function", "function": {"name": name}} for name in ["ebb", "flow", "slack"]]
TURNS = "{% for turn in messages %}[{{ turn.role }}]{{ turn.reasoning_content }}{{ turn.content }}{% endfor %}"


def bias(server, letters, amount=100):
    return {server.post("/tokenize", prompt=letter)["tokens"][0]: amount for letter in letters}


def content(server, **fields):
    return server.chat(**fields)["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def picky():
    """Its template reads a system message only in first place, and opens a think block."""
    turns = TURNS.replace("in messages", "in messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list")
    with Server("qwen2", "--chat-template", turns + "{{ '<think>' if add_generation_prompt }}") as server:
        yield server


def test_half_an_emoji_becomes_the_replacement_character(tiny):
    reply = tiny.http.post("/tokenize", content=json.dumps({"prompt": "a\ud83c"}))
    assert tiny.post("/detokenize", tokens=reply.json()["tokens"])["prompt"] == "a\ufffd"


def test_a_result_with_no_content_is_empty(tiny):
    result = {"role": "tool", "tool_call_id": "1"}
    assert tiny.prompt([*HELLO, result]) == tiny.prompt([*HELLO, result | {"content": ""}])


def test_a_format_with_no_schema_is_any_json(tiny):
    fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer"}}}
    assert json.loads(content(tiny, **fields, logit_bias=bias(tiny, "[", 50) | bias(tiny, "]"))) == []


def test_allowed_tools_narrow_the_choice_but_not_the_prompt(tiny):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    fields = {"parallel_tool_calls": False, "logit_bias": bias(tiny, "e}") | bias(tiny, "s", 50)}
    [call] = tiny.chat(tools=TOOLS, tool_choice=choice, **fields)["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "slack"
    assert tiny.prompt(HELLO, tools=TOOLS, tool_choice=choice) == tiny.prompt(HELLO, tools=TOOLS)

    flat = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "flow"}]}
    [item] = tiny.post("/v1/responses", input="Hello", tools=TOOLS, tool_choice=flat, **fields)["output"]
    assert item["name"] == "flow"
    assert (
        content(tiny, tools=TOOLS, tool_choice=flat | {"mode": "auto"}, logit_bias=bias(tiny, "x"), max_tokens=2)
        == "xx"
    )
    assert "not in 'tools'" in tiny.refusal(messages=HELLO, tools=TOOLS[:1], tool_choice=flat)["message"]


def test_every_system_message_reaches_the_prompt(picky, tiny):
    first, second = (
        {"role": "system", "content": "A"},
        {"role": "developer", "content": [{"type": "text", "text": "B"}]},
    )
    assert picky.prompt([first, second, *HELLO]) == "[system]A\n\nB[user]Hello<think>"
    assert picky.prompt([*HELLO, second]) == "[system]B[user]Hello<think>"
    assert re.search(r"Hello.*\nB", tiny.prompt([first, *HELLO, second]), re.DOTALL)


@pytest.mark.parametrize("thinking", ["Noon.", [{"type": "text", "text": "Noon."}]])
def test_a_thinking_part_is_reasoning(picky, thinking):
    parts = [{"type": "text", "text": "Ebb."}, {"type": "thinking", "thinking": thinking}]
    assert "[assistant]Noon.Ebb." in picky.prompt([*HELLO, {"role": "assistant", "content": parts}, *HELLO])


@pytest.mark.parametrize(("begun", "field"), [("<think>So", "reasoning"), ("<think>So</think>It", "content")])
def test_a_message_continued_inside_its_thought_is_reasoning(picky, begun, field):
    messages = [*HELLO, {"role": "assistant", "content": begun}]
    reply = picky.chat(messages, continue_final_message=True, logit_bias=bias(picky, " "), max_tokens=2)
    assert reply["choices"][0]["message"][field] == "  "


@pytest.mark.parametrize("in_files", [False, True])
def test_the_tool_use_template_is_chosen_for_tools(tmp_path, in_files):
    folder = shutil.copytree(FIXTURES / "qwen2", tmp_path / "model", ignore=shutil.ignore_patterns("chat_template.*"))
    named = {"default": TURNS, "tool_use": "{{ tools | tojson }}<tool_call><parameter=" + TURNS}
    if in_files:
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates" / "tool_use.jinja").write_text(named["tool_use"])
        (folder / "chat_template.jinja").write_text(named["default"])
    else:
        config = json.loads((folder / "tokenizer_config.json").read_text())
        config["chat_template"] = [{"name": name, "template": source} for name, source in named.items()]
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with Server(str(folder)) as server:
        assert server.prompt(HELLO) == "[user]Hello"
        assert server.prompt(HELLO, tools=TOOLS) == json.dumps(TOOLS) + "<tool_call><parameter=[user]Hello"
        [choice] = server.chat(tools=TOOLS, tool_choice=TOOLS[0], return_token_ids=True)["choices"]
        assert "<function=ebb>" in server.post("/detokenize", tokens=choice["token_ids"])["prompt"]


@pytest.mark.parametrize("rule", [r'[^"\\] chars | ""', r'([^"\\] chars)?', r'[^"\\] chars?'])
def test_a_rule_that_ends_in_itself_lasts_a_long_reply(tiny, rule):
    grammar = f'root ::= "\\"" chars "\\""\nchars ::= {rule}'
    assert content(tiny, grammar=grammar, logit_bias=bias(tiny, "x"), max_tokens=1500) == '"' + "x" * 1499
    assert re.fullmatch('".?"', content(tiny, grammar=grammar, logit_bias=bias(tiny, '"') | bias(tiny, "x", 50)))


def test_llama_cpps_fields(tiny):
    grammar = 'root ::= fooBar foo_bar foo-bar\nfooBar ::= "a"\nfoo_bar ::= "b"\nfoo-bar ::= "c"'
    assert content(tiny, grammar=grammar) == "abc"
    assert tiny.complete(json_schema={"const": 7}, grammar="")["choices"][0]["text"].strip() == "7"
    assert "cannot be combined" in tiny.refusal(messages=HELLO, grammar=grammar, **force("a"))["message"]
