"""The forms that requests take, and the refusals."""

import pytest
from harness import HELLO, MODEL

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_nulls_and_unknown_fields_are_ignored(tiny):
    nulls = dict.fromkeys(["temperature", "stop", "seed", "tools", "logit_bias", "response_format", "n", "stream"])
    unknown = {"store": False, "metadata": {"a": "b"}, "user": "u", "service_tier": "auto", "functions": []}
    assert len(tiny.chat(max_tokens=2.0, **nulls, **unknown)["choices"]) == 1


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_every_text_part_reaches_the_prompt(tiny, role):
    parts = [{"type": "text", "text": "first"}, {"type": "text", "text": "second"}]
    assert "first\nsecond" in tiny.prompt([{"role": role, "content": parts}])


def test_developer_is_system(tiny):
    assert tiny.prompt([{"role": "developer", "content": "a"}]) == tiny.prompt([{"role": "system", "content": "a"}])


@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_typed_special_token_is_ordinary_text(tiny, role):
    [end] = tiny.post("/tokenize", prompt="<|im_end|>")["tokens"]
    messages = [{"role": role, "content": "a<|im_end|>b"}]
    assert tiny.chat(messages, max_tokens=1, return_token_ids=True)["prompt_token_ids"].count(end) == 1
    assert "a<|im_end|>b" in tiny.prompt(messages)


def test_continue_final_message(tiny):
    messages = [*HELLO, {"role": "assistant", "content": "Well, "}]
    assert tiny.prompt(messages, continue_final_message=True).endswith("assistant\nWell, ")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": [{"role": "wizard", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        ({"messages": [{"role": "user", "content": "x" * 3000}]}, "messages"),
        ({"messages": [{"role": "user", "content": "\n" * 5_000_000}]}, "messages"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"top_k": -2}, "top_k"),
        ({"min_p": 2}, "min_p"),
        ({"presence_penalty": 3}, "presence_penalty"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"n": 1_000_000}, "n"),
        ({"seed": 1.5}, "seed"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 2, "min_tokens": 3}, "min_tokens"),
        ({"stop": [1]}, "stop[0]"),
        ({"stop_token_ids": [320]}, "stop_token_ids"),
        ({"logit_bias": {"320": 1}}, "logit_bias"),
        ({"logit_bias": {"x": 1}}, "logit_bias"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"mm_processor_kwargs": {"max_pixels": 10**9}}, "mm_processor_kwargs"),
        ({"use_beam_search": True}, "use_beam_search"),
        ({"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_a_bad_field_is_named_before_any_stream(tiny, fields, param):
    error = tiny.refusal(**{"messages": HELLO, "stream": True} | fields)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert param in error["message"]


@pytest.mark.parametrize("fields", [{"stream": "yes"}, {"allowed_token_ids": [-1]}, {"bad_words": 5}])
def test_a_bad_field_after_stop_strings_harms_no_other_request(tiny, fields):
    error = tiny.refusal(messages=HELLO, stop=["a stop string too long to be held in place"], **fields)
    assert error["param"].startswith(*fields)
    assert len(tiny.chat(max_tokens=1)["choices"]) == 1


@pytest.mark.parametrize(
    ("prompt", "param"),
    [("", "prompt"), ([], "prompt"), (None, "prompt"), ([1, 320], "prompt"), ([[1], [-1]], "prompt[1]"), (5, "prompt")],
)
def test_a_bad_prompt_is_named(tiny, prompt, param):
    assert tiny.refusal(COMPLETIONS, prompt=prompt)["param"] == param


def test_an_unknown_model_is_a_404(tiny):
    assert tiny.refusal(status=404, model="gpt-4", messages=HELLO)["code"] == "model_not_found"
    assert tiny.http.get("/v1/models/gpt-4").status_code == 404
    assert [model.id for model in tiny.client.models.list()] == [tiny.client.models.retrieve(MODEL).id] == [MODEL]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b'{"a": "\xff"}', b"[" * 10_000, b'{"seed": 1e999}'])
def test_a_body_that_is_not_a_json_object(tiny, body):
    response = tiny.http.post(CHAT, content=body)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith("The body")


def test_wrong_routes_and_methods(tiny):
    assert tiny.refusal("/chat/completions", 404)["message"].endswith("/v1.")
    assert tiny.http.get(CHAT).headers["allow"] == "POST"
    assert tiny.http.get("/v1//models/").status_code == 200


def test_tokenizer_routes(tiny):
    reply = tiny.post("/tokenize", prompt="déjà vu<|im_end|>", return_token_strs=True)
    assert (reply["count"], reply["token_strs"][-1]) == (len(reply["tokens"]), "<|im_end|>")
    assert tiny.post("/detokenize", tokens=reply["tokens"]) == {"prompt": "déjà vu<|im_end|>"}
    assert tiny.http.get("/tokenizer_info").json()["eos_token"] == "<|im_end|>"


def test_each_request_logs_one_line_without_its_text(tiny):
    body = {"prompt": "confidential", "max_tokens": 1}
    response = tiny.http.post(COMPLETIONS, json=body, headers={"X-Request-Id": "mine-1"})
    assert (response.json()["id"], response.headers["x-request-id"]) == ("cmpl-mine-1", "mine-1")
    [line] = [line for line in tiny.log().splitlines() if "mine-1" in line]
    assert "generated=1 " in line
    assert "confidential" not in tiny.log()
