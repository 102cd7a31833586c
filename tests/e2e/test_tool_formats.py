"""Each family's tool calls, from its template to the reply. The model is random, so what holds is enforced."""

import json
import shutil

import pytest
from harness import FIXTURES, HELLO, Server

PARAMETERS = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "minLength": 2, "maxLength": 4},
        "size": {"anyOf": [{"enum": ["1", "large"]}, {"type": "null"}]},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "flags": {"type": "array", "items": {"$ref": "#/$defs/flag"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["code", "size", "count", "flags"],
    "$defs": {"flag": {"type": "boolean"}},
}
TOOLS = [{"type": "function", "function": {"name": "order", "parameters": PARAMETERS}}]
TURNS = "{% for turn in messages %}[{{ turn.role }}]{{ turn.metadata }}{{ turn.content }}{% endfor %}"
PAIRS = "<arg_key> </arg_key> <arg_value> </arg_value>"
# What the template says of tools, the tags that are special tokens, and how a call opens.
FAMILIES = {
    "qwen_xml": ("<tool_call><function=><parameter=>", "", "<tool_call>\n<function=order>\n<parameter=code>\n"),
    "glm_4_5": ("<tool_call><arg_key>", "", "<tool_call>order\n<arg_key>code</arg_key>\n<arg_value>"),
    "glm_4_5_special": ("<tool_call><arg_key>", PAIRS, "<tool_call>order\n<arg_key>code</arg_key>\n<arg_value>"),
    "glm_4_0414": ("{# observation #}", "", "order\n{"),
    "granite": ("<|tool_call|>", "<|tool_call|>", '<|tool_call|>[{"name": "order", "arguments": {'),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    instructions, specials, opening = FAMILIES[request.param]
    folder = shutil.copytree(FIXTURES / "qwen2", tmp_path_factory.mktemp("family"), dirs_exist_ok=True)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, tag in enumerate(specials.split(), 284):
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": token, "content": tag, "special": True})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = "{% if tools %}OWN {{ tools[0].function.name }}" + instructions + "{% endif %}" + TURNS
    with Server(str(folder), "--chat-template", template) as server:
        yield server, opening


def test_the_template_describes_the_tools(family):
    prompt = family[0].prompt(HELLO, tools=TOOLS)
    assert prompt.startswith("OWN order")
    assert prompt.endswith("[user]Hello")
    assert "[system]" not in prompt


@pytest.mark.parametrize("seed", range(3))
def test_a_forced_call_is_in_the_familys_form_and_fits_the_schema(family, seed):
    server, opening = family
    request = {"messages": HELLO, "tools": TOOLS, "tool_choice": TOOLS[0], "seed": seed}
    [choice] = server.chat(**request, return_token_ids=True)["choices"]
    assert server.post("/detokenize", tokens=choice["token_ids"])["prompt"].startswith(opening)
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    [call] = choice["message"]["tool_calls"]
    order = json.loads(call["function"]["arguments"])
    assert list(order) == PARAMETERS["required"]
    assert 2 <= len(order["code"]) <= 4
    assert order["size"] in {"1", "large", None}
    assert order["count"] in range(1, 10)
    assert {type(flag) for flag in order["flags"]} == {bool}

    deltas = [
        delta for chunk in server.stream(**request) for delta in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert "".join(delta["function"]["arguments"] for delta in deltas) == call["function"]["arguments"]


def test_a_strict_tool_leaves_text_possible(family):
    server, _ = family
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    favoured = {server.post("/tokenize", prompt=letter)["tokens"][0]: 100 for letter in "x\n"}
    [choice] = server.chat(tools=tools, max_tokens=30, logit_bias=favoured, frequency_penalty=2, temperature=0)[
        "choices"
    ]
    assert "x" in choice["message"]["content"]


def test_a_pattern_on_an_unquoted_string_is_refused_only_if_strict():
    function = {"name": "find", "parameters": {"properties": {"code": {"type": "string", "pattern": "^a$"}}}}
    with Server("qwen2", "--tool-call-parser", "qwen3_xml") as server:
        assert server.chat(tools=[function], tool_choice="required", max_tokens=1)["choices"]
        assert "'pattern'" in server.refusal(messages=HELLO, tools=[function | {"strict": True}])["message"]
