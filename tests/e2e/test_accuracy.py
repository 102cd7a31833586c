"""Logprobs over HTTP against transformers', for every family on both back ends."""

import json
import re
import statistics
from pathlib import Path

import pytest
from harness import FIXTURES, SMOLLM, Server, data_url, in_parallel

TOLERANCE = 0.005
FAMILIES = ["llama", "qwen2", "qwen3", "glm", "glm4", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "idefics3"]
FAMILIES += ["gemma3_text", "gemma3", "gemma4", "gemma4_e", "smolvlm"]
FAMILIES += ["granite", "granitemoe", "qwen3_moe", "glm4_moe", "qwen3_vl_moe"]
FAMILIES += ["qwen3_5", "qwen3_5_moe", "gpt_oss", "mistral", "mistral3", "phi3"]
# Prompts are then cut into chunks at odd places, inside images too, and share steps with other requests' decoding.
FLAGS = ["--dtype", "float32", "--max-num-batched-tokens", 37]


def with_media(request):
    parts = [
        part for message in request["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    for source in [part[part["type"]] for part in parts if part["type"] != "text"]:
        source["url"] = data_url((FIXTURES / source["url"]).read_bytes())
    return request


def check(server, case, scores_prompt):
    extra = {"prompt_logprobs": 0} if scores_prompt else {}
    reply = server.chat(
        **case["request"], **extra, logprobs=True, top_logprobs=5, return_token_ids=True, ignore_eos=True
    )
    [choice] = reply["choices"]
    entries = choice["logprobs"]["content"]
    assert reply["prompt_token_ids"] == case["prompt_token_ids"]
    assert choice["token_ids"] == case["token_ids"]
    assert choice["message"]["content"] == case["text"]
    assert [entry["logprob"] for entry in entries] == pytest.approx(case["logprobs"], abs=TOLERANCE)
    top = [other["logprob"] for entry in entries for other in entry["top_logprobs"]]
    assert top == pytest.approx([logprob for row in case["top_logprobs"] for _, logprob in row], abs=TOLERANCE)
    if scores_prompt:
        pairs = zip(reply["prompt_logprobs"][1:], case["prompt_token_ids"][1:], strict=True)
        scores = [ranked[str(token)]["logprob"] for ranked, token in pairs]
        assert scores == pytest.approx(case["prompt_logprobs"], abs=TOLERANCE)


def check_all(server, cases_file):
    cases = [case | {"request": with_media(case["request"])} for case in json.loads(cases_file.read_text()).values()]
    in_parallel(lambda job: check(server, *job), [(case, scores) for case in cases for scores in [False, True]])
    in_parallel(lambda case: check(server, case, False), cases)
    assert server.metric("vllm:prefix_cache_hits_total") > 0


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("family", FAMILIES)
def test_random_checkpoint(family, device):
    with Server(family, "--device", device, *FLAGS) as server:
        check_all(server, FIXTURES / family / "cases.json")


def test_an_image_is_refused_where_the_tower_is_not_loaded():
    image = {"type": "image_url", "image_url": {"url": data_url((FIXTURES / "media/tall.png").read_bytes())}}
    with Server("mistral3") as server:
        error = server.refusal(messages=[{"role": "user", "content": [image]}])
        assert "takes no image" in error["message"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
def test_real_smollm(device):
    with Server(SMOLLM, "--device", device, "--max-model-len", 256, "--max-num-seqs", 4, *FLAGS) as server:
        check_all(server, Path(__file__).with_name("smollm_cases.json"))


@pytest.mark.parametrize(
    ("family", "device"), [("llama", "cpu"), ("gemma4", "cpu"), ("gpt_oss", "cpu"), ("llama", "opencl")]
)
def test_an_fp8_cache_holds_twice_the_tokens_and_answers_nearly_alike(family, device):
    case = json.loads((FIXTURES / family / "cases.json").read_text())["conversation"]

    def measure(kind):
        with Server(family, "--device", device, "--kv-cache-dtype", kind, "--kv-cache-memory-bytes", "16M") as server:
            reply = server.complete(case["prompt_token_ids"], max_tokens=0, echo=True, logprobs=0)
            pairs = zip(reply["choices"][0]["logprobs"]["token_logprobs"][1:], case["prompt_logprobs"], strict=True)
            tokens = int(re.search(r"KV cache of ([\d,]+)", server.log())[1].replace(",", ""))
            return tokens, statistics.fmean(abs(own - theirs) for own, theirs in pairs)

    (usual_tokens, usual_error), (tokens, error) = measure("auto"), measure("fp8")
    assert tokens >= 2 * usual_tokens
    assert usual_error < error < 0.1
