"""Speculation as a client sees it: the same replies, and its counts."""

import json

import pytest
from harness import FIXTURES, HELLO, SMOLLM, Server, in_parallel, run

DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
QWEN2 = str(FIXTURES / "qwen2")
LINE = "A windlass raises the anchor of a ship by winding its chain round a drum.\n"


def test_a_real_model_copies_in_fewer_steps(smollm):
    steps, accepted = smollm.metric("windlass:steps_total"), smollm.metric(ACCEPTED)
    reply = smollm.complete(LINE * 3, temperature=0, max_tokens=30)
    assert reply["choices"][0]["text"].startswith(LINE)
    assert smollm.metric(ACCEPTED) - accepted >= 10
    assert smollm.metric("windlass:steps_total") - steps < reply["usage"]["completion_tokens"] - 5
    assert smollm.metric("vllm:spec_decode_num_accepted_tokens_per_pos_total") == smollm.metric(ACCEPTED)


def test_a_prediction_is_counted_and_changes_nothing(smollm):
    fields = {"temperature": 0.8, "seed": 3, "max_tokens": 24, "logprobs": True, "stop": ["\n\n"]}
    unpredicted = smollm.chat(**fields)
    assert "completion_tokens_details" not in unpredicted["usage"]
    [plain] = unpredicted["choices"]
    text = plain["message"]["content"]
    for content, is_right in [(text, True), ([{"type": "text", "text": text[:6] + " zebras sing" * 9}], False)]:
        reply = smollm.chat(**fields, prediction={"type": "content", "content": content})
        assert reply["choices"] == [plain]
        details = reply["usage"]["completion_tokens_details"]
        assert details["accepted_prediction_tokens" if is_right else "rejected_prediction_tokens"] > 0
    assert "prediction.content" in smollm.refusal(messages=HELLO, prediction={"content": 5})["message"]


@pytest.mark.parametrize(("family", "device"), [("qwen2", "cpu"), ("gemma3_text", "opencl"), ("qwen3_5", "opencl")])
def test_replies_are_the_same_with_it_on_and_off(family, device):
    def replies(config):
        with Server(family, "--device", device, "--dtype", "float32", "--speculative-config", config) as server:

            def ask(penalty):
                bias = {"logit_bias": {"40": 30, "41": 30}, "repetition_penalty": penalty}
                reply = server.complete(max_tokens=80, temperature=0, return_token_ids=True, **bias)
                return reply["choices"][0]["token_ids"]

            return [ask(1), *in_parallel(ask, [1, 1.05])], server.metric(DRAFTED), server.metric(ACCEPTED)

    plain, *none = replies("off")
    tokens, drafted, accepted = replies(json.dumps({"method": "ngram", "num_speculative_tokens": 5}))
    assert tokens == plain
    assert none == [0, 0] and drafted >= accepted > 0


def test_a_real_model_drafts_under_constraints_and_replies_the_same(smollm):
    boats = json.dumps([{"name": name, "crew": 4} for name in ["Ariel", "Bounty", "Calypso"]])
    boat = {"type": "object", "properties": {"name": {"type": "string"}, "crew": {"type": "integer"}}}
    tool = {
        "type": "function",
        "function": {"name": "note", "parameters": {"properties": {"text": {"enum": [LINE]}}, "required": ["text"]}},
    }
    copy = {"prompt": LINE * 3, "max_tokens": 30}
    requests = [
        {
            "prompt": f"{boats}\n" * 3,
            "max_tokens": 40,
            "structured_outputs": {"json": {"type": "array", "items": boat}},
        },
        copy | {"bad_words": ["its chain"]},
        copy | {"allowed_token_ids": smollm.post("/tokenize", prompt=LINE)["tokens"]},
        {"messages": [{"role": "user", "content": LINE}], "tools": [tool], "tool_choice": "required", "max_tokens": 30},
    ]

    def ask(server, body):
        path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
        reply = server.post(path, **body, temperature=0.3, seed=1, return_token_ids=True)
        return reply["choices"][0]["token_ids"]

    with Server(SMOLLM, "--max-model-len", 2048, "--speculative-config", "off") as plain:
        for body in requests:
            accepted = smollm.metric(ACCEPTED)
            assert ask(smollm, body) == ask(plain, body)
            assert smollm.metric(ACCEPTED) > accepted, body


@pytest.mark.parametrize(
    ("family", "device", "drafter"),
    [
        ("glm4_moe_mtp", "cpu", {}),
        ("qwen3_5_moe_mtp", "cpu", {"method": "mtp"}),
        ("qwen2", "opencl", {"model": QWEN2}),
    ],
)
def test_a_head_or_a_draft_model_changes_no_reply(family, device, drafter):
    def replies(config):
        with Server(family, "--device", device, "--dtype", "float32", "--speculative-config", config) as server:

            def ask(fields):
                reply = server.complete(max_tokens=30, temperature=2, seed=1, return_token_ids=True, **fields)
                return [choice["token_ids"] for choice in reply["choices"]]

            narrow = [{"logit_bias": {"40": 100, "41": 100}, "n": 2}, {"structured_outputs": {"regex": "[ab]{40}"}}]
            return in_parallel(ask, narrow), "Drafting with" in server.log(), server.metric(ACCEPTED)

    # No match is long enough to be looked up.
    settings = drafter | {"num_speculative_tokens": 3, "adaptive": False, "prompt_lookup_min": 1000}
    tokens, is_logged, accepted = replies(json.dumps(settings))
    assert replies("off") == (tokens, False, 0)
    assert is_logged and accepted > 0


def test_a_gpu_drafts_by_default():
    with Server("qwen2", "--device", "opencl", "--dtype", "float32") as server:
        server.complete(max_tokens=60, temperature=0, logit_bias={"40": 100})
        assert server.metric(ACCEPTED) > 0


def test_a_benchmark_sets_the_rate_of_acceptance():
    config = {"method": "synthetic", "acceptance_rate": 0.7, "num_speculative_tokens": 1, "adaptive": False}
    with Server("llama", "--load-format", "dummy", "--speculative-config", json.dumps(config)) as server:
        server.complete(max_tokens=200, n=4, seed=1, temperature=0, logit_bias={"7": 100})
        assert server.metric(ACCEPTED) / server.metric(DRAFTED) == pytest.approx(0.7, abs=0.07)
        assert "synthetic" in server.log()
    result = run(
        "bench", "step", FIXTURES / "gemma3_text", "--device", "cpu", "--decode", 2, "--drafts", "0,4", "--no-limits"
    )
    assert "decode x2 at 1024, checking 4 drafts" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"method": "eagle3"}, "eagle3"),
        ({"method": "mtp"}, "has no MTP head"),
        ({"method": "model"}, "model"),
        ({"method": "ngram", "model": QWEN2}, "only for the method model"),
        ({"model": QWEN2}, "must have the model's tokenizer"),
        ({"model": "/no/such/model"}, "/no/such/model"),
        ({"acceptance_rate": 0.5}, "acceptance_rate"),
        ({"method": "synthetic", "acceptance_rate": 2}, "from 0 to 1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_at_start(config, named):
    result = run("serve", FIXTURES / "llama", "--device", "cpu", "--speculative-config", json.dumps(config))
    assert result.returncode != 0 and named in result.stderr
