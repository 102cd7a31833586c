"""Each family's tool calls, from its template to the reply. The model is random, so what holds is enforced."""

import json
import re
import shutil

import pytest
from harness import FIXTURES, HELLO, Server, force
from scripted_model import write_scripted_model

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
HARMONY = ("<|channel|>", " to=functions.order<|channel|>commentary json<|message|>{")
END = 286  # harmony's <|end|>
# What the template says of tools, the tags that are special tokens, and how a call opens.
FAMILIES = {
    "qwen_xml": ("<tool_call><function=><parameter=>", "", "<tool_call>\n<function=order>\n<parameter=code>\n"),
    "glm_4_5": ("<tool_call><arg_key>", "", "<tool_call>order\n<arg_key>code</arg_key>\n<arg_value>"),
    "glm_4_5_special": ("<tool_call><arg_key>", PAIRS, "<tool_call>order\n<arg_key>code</arg_key>\n<arg_value>"),
    "glm_4_0414": ("{# observation #}", "", "order\n{"),
    "gemma_4": ("<|tool_call>", '<|tool_call> <tool_call|> <|"|>', '<|tool_call>call:order{code:<|"|>'),
    "harmony": ("<|channel|><|message|>", "<|channel|> <|message|> <|end|> <|call|>", HARMONY),
    "mistral_list": (
        "[TOOL_CALLS]",
        "[TOOL_CALLS]",
        ('[TOOL_CALLS][{"name": "order"', '[TOOL_CALLS] [{"name": "order"'),
    ),
    "mistral_ids": ("[TOOL_CALLS][CALL_ID][ARGS]", "[TOOL_CALLS] [CALL_ID] [ARGS]", "[TOOL_CALLS]order[CALL_ID]"),
    "phi_4": ("<|/tool|>", "<|tool_call|> <|/tool_call|>", '<|tool_call|>[{"name": "order", "arguments": {'),
    "granite": ("<|tool_call|>", "<|tool_call|>", '<|tool_call|>[{"name": "order", "arguments": {'),
}


def serve(name, folder):
    instructions, specials, _ = FAMILIES[name]
    shutil.copytree(FIXTURES / "qwen2", folder, dirs_exist_ok=True)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, tag in enumerate(specials.split(), 284):
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": token, "content": tag, "special": True})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = "{% if tools %}OWN {{ tools[0].function.name }}" + instructions + "{% endif %}" + TURNS
    return Server(str(folder), "--chat-template", template)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    with serve(request.param, tmp_path_factory.mktemp("family")) as server:
        yield server, FAMILIES[request.param][2]


def test_the_template_describes_the_tools(family):
    prompt = family[0].prompt(HELLO, tools=TOOLS)
    assert prompt.startswith("OWN order")
    assert prompt.endswith("[user]Hello")
    assert "[system]" not in prompt


@pytest.mark.parametrize("seed", range(3))
def test_a_forced_call_is_in_the_familys_form_and_fits_the_schema(family, seed):
    server, opening = family
    request = {"messages": HELLO, "tools": TOOLS, "tool_choice": TOOLS[0], "seed": seed}
    if opening == HARMONY:
        request["logit_bias"] = {END: 100}  # or a thought may never end
    [choice] = server.chat(**request, return_token_ids=True)["choices"]
    assert server.post("/detokenize", tokens=choice["token_ids"])["prompt"].startswith(opening)
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    [call] = choice["message"]["tool_calls"]
    order = json.loads(call["function"]["arguments"])
    assert list(order) == (sorted if "call:" in opening else list)(PARAMETERS["required"])
    assert re.fullmatch("[a-zA-Z0-9]{9}" if "TOOL_CALLS" in str(opening) else "call_.+", call["id"])
    assert 2 <= len(order["code"]) <= 4
    assert order["size"] in {"1", "large", None}
    assert order["count"] in range(1, 10)
    assert {type(flag) for flag in order["flags"]} == {bool}

    deltas = [
        delta for chunk in server.stream(**request) for delta in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert "".join(delta["function"]["arguments"] for delta in deltas) == call["function"]["arguments"]


def test_a_strict_tool_leaves_text_possible(family):
    server, opening = family
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    favoured = {server.post("/tokenize", prompt=letter)["tokens"][0]: 100 for letter in "x\n"}
    if opening == HARMONY:
        favoured |= {284: 100, server.post("/tokenize", prompt="f")["tokens"][0]: 50}  # for the final channel
    [choice] = server.chat(tools=tools, max_tokens=30, logit_bias=favoured, frequency_penalty=2, temperature=0)[
        "choices"
    ]
    assert "x" in choice["message"]["content"]


# What the template has, and a reply's tokens with a bar between them. Those that are a tag alone are special.
SCRIPTS = {
    "gemma_4": (
        "<|tool_call> <channel|>",
        '<|channel> | thought\nSo. | <channel|> | <|tool_call> | call:order{code: | <|"|> | 12<|"|>} | <tool_call|>'
        " | <|tool_response> | never",
    ),
    "harmony": (
        "<|channel|> <|message|>",
        "<|channel|> | analysis<|message|>So. | <|end|> | <|start|> | assistant to=functions.order | <|message|>"
        ' | {"code": "12"} | <|call|> | never',
    ),
    "mistral": (
        "[TOOL_CALLS] [ARGS] [THINK]",
        '[THINK] | So. | [/THINK] | [TOOL_CALLS] | order | [ARGS] | {"code": "12"}',
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_model_thinks_and_calls_by_itself_in_every_api(tmp_path, name):
    signs, script = SCRIPTS[name]
    template = "{# " + signs + " #}{{ tools[0].function.name if tools }}{cue call}"
    write_scripted_model(tmp_path, {"call": script.split(" | ")}, template)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token["special"] = bool(re.fullmatch(r"<[^<>]+>|\[[^[\]]+]", token["content"]))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Server(str(tmp_path), "--threads", 1) as server:
        request = {"messages": HELLO, "tools": TOOLS, "temperature": 0}
        message = server.chat(**request)["choices"][0]["message"]
        assert (message["reasoning"], message["content"]) == ("So.", None)
        assert [call["function"] for call in message["tool_calls"]] == [
            {"name": "order", "arguments": '{"code": "12"}'}
        ]
        assert server.stream(**request)[-1]["choices"][0]["finish_reason"] == "tool_calls"

        thought, call = server.post("/v1/responses", input="Hello", tools=TOOLS, temperature=0)["output"]
        assert (thought["content"][0]["text"], call["arguments"]) == ("So.", '{"code": "12"}')
        request |= {"tools": [{"name": "order", "input_schema": PARAMETERS}], "max_tokens": 20}
        use = server.post("/v1/messages", **request)["content"][-1]
        assert use["input"] == {"code": "12"}
        assert (len(call["call_id"]) == len(use["id"]) == 9) == (name == "mistral")


def test_a_forced_answer_of_harmony_follows_its_thought(tmp_path):
    with serve("harmony", tmp_path) as server:
        [a], [x] = (server.post("/tokenize", prompt=letter)["tokens"] for letter in "ax")
        # The penalty lets each favoured token lead once: the a of `analysis`, then x, then the thought's end.
        fields = {"logit_bias": {a: 99, x: 100, END: 60}, "repetition_penalty": 100, "temperature": 0}
        messages = [{"role": "user", "content": "Hi"}]
        [choice] = server.chat(messages, **force("Yes"), **fields)["choices"]
        assert (choice["message"]["reasoning"], choice["message"]["content"]) == ("x", "Yes")


def test_a_pattern_on_an_unquoted_string_is_refused_only_if_strict():
    function = {"name": "find", "parameters": {"properties": {"code": {"type": "string", "pattern": "^a$"}}}}
    with Server("qwen2", "--tool-call-parser", "qwen3_xml") as server:
        assert server.chat(tools=[function], tool_choice="required", max_tokens=1)["choices"]
        assert "'pattern'" in server.refusal(messages=HELLO, tools=[function | {"strict": True}])["message"]
