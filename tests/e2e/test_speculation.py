"""Speculation as a client sees it: the same replies, and its counts."""

import json

import pytest
from harness import FIXTURES, HELLO, Server, in_parallel, run

DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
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


def test_other_methods_are_refused_by_name():
    for config in ['{"method": "eagle3"}', '{"model": "someone/small"}']:
        result = run("serve", FIXTURES / "llama", "--speculative-config", config)
        assert result.returncode != 0 and list(json.loads(config).values())[0] in result.stderr
