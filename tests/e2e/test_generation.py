"""Streaming, stops and sampling, as seen over HTTP."""

import math

import pytest
from harness import HELLO, MODEL, Server, force, in_parallel

COMPLETIONS = "/v1/completions"
EXACT = {"ignore_eos": True, "return_token_ids": True}


def content(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def tokens(server, **fields):
    return server.complete(**EXACT | fields)["choices"][0]["token_ids"]


def token_id(server, text):
    [token] = server.post("/tokenize", prompt=text)["tokens"]
    return token


def test_official_client_streams_what_it_gets_unstreamed(tiny):
    request = {"model": MODEL, "messages": HELLO, "seed": 3, "max_tokens": 200, "extra_body": {"ignore_eos": True}}
    whole = tiny.client.chat.completions.create(**request)
    chunks = list(tiny.client.chat.completions.create(**request, stream=True))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert [chunk.choices[0].delta.role for chunk in chunks] == ["assistant"] + [None] * 199
    assert (whole.model, whole.usage.completion_tokens) == (MODEL, 200)


def test_a_character_split_over_tokens_arrives_whole(tiny):
    chunks = tiny.stream(messages=HELLO, **force("a🙂b"))
    assert [text for chunk in chunks if (text := content([chunk]))] == ["a", "🙂", "b"]
    assert content(tiny.stream(messages=HELLO, max_tokens=3, **force("a🙂b"))) == "a\ufffd"


@pytest.mark.parametrize(
    ("fields", "text", "stop_reason"),
    [
        ({"stop": "END"}, "Eat the ", "END"),
        ({"stop": ["", "ND!", "the"]}, "Eat ", "the"),
        ({"stop": "END", "include_stop_str_in_output": True}, "Eat the END", "END"),
        ({"stop": "END!?"}, "Eat the END!", None),
    ],
)
def test_stop_strings(tiny, fields, text, stop_reason):
    [choice] = tiny.chat(**force("Eat the END!"), **fields)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
    assert choice.get("stop_reason") == stop_reason
    assert content(tiny.stream(messages=HELLO, **force("Eat the END!"), **fields)) == text


def test_stop_tokens_min_tokens_and_ignore_eos(tiny):
    eos, letter = token_id(tiny, "<|im_end|>"), token_id(tiny, "x")
    assert tokens(tiny, logit_bias={eos: 100}, ignore_eos=False) == [eos]
    assert tokens(tiny, logit_bias={eos: 100}, max_tokens=3) == [eos] * 3
    assert tokens(tiny, logit_bias={eos: 100}, ignore_eos=False, min_tokens=4).index(eos) == 4
    [choice] = tiny.complete(logit_bias={letter: 100}, stop_token_ids=[letter])["choices"]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == ("", "stop", letter)
    assert tiny.complete(logit_bias={letter: 100}, stop="x", min_tokens=3)["choices"][0]["text"] == "xxx"


def test_every_eos_of_the_model_stops_it():
    with Server("glm") as server:
        for text in ["<|user|>", "<|observation|>", "<|endoftext|>"]:
            token = server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"][0]
            assert tokens(server, logit_bias={token: 100}, ignore_eos=False) == [token]
        assert server.prompt(HELLO).count("[gMASK]<sop>") == 1


def test_usage_comes_in_one_last_chunk_and_only_if_asked(tiny):
    request = {"messages": HELLO, "max_tokens": 3, "ignore_eos": True}
    assert all(chunk["choices"] and "usage" not in chunk for chunk in tiny.stream(**request))
    *chunks, last = tiny.stream(**request, stream_options={"include_usage": True})
    assert [chunk["usage"] for chunk in chunks] == [None] * 3
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 3)
    chunks = tiny.stream(**request, stream_options={"include_usage": True, "continuous_usage_stats": True})
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 3]


def test_each_choice_streams_to_its_own_end(tiny):
    request = {"messages": HELLO, "n": 3, "seed": 7, "max_tokens": 8, "ignore_eos": True}
    chunks = tiny.stream(**request)
    texts = [choice["message"]["content"] for choice in tiny.chat(**request)["choices"]]
    assert [content(chunks, index) for index in range(3)] == texts
    assert len(set(texts)) == 3
    for index in range(3):
        reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks if chunk["choices"][0]["index"] == index]
        assert reasons == [None] * 7 + ["length"]


def test_max_completion_tokens_overrides_max_tokens(tiny):
    assert tiny.chat(max_completion_tokens=5, max_tokens=9, ignore_eos=True)["usage"]["completion_tokens"] == 5


def test_a_seed_draws_alike_beside_other_traffic(tiny):
    alone = tokens(tiny, seed=42)
    together = in_parallel(lambda seed: tokens(tiny, seed=seed), [None, 42, None, 42, None, None])
    assert together[1] == together[3] == alone
    assert len({tuple(drawn) for drawn in together}) == 5


@pytest.mark.parametrize(
    "fields", [{"temperature": 1e-5}, {"temperature": 1e-40}, {"top_p": 1e-30}, {"top_k": 1}, {"min_p": 1}]
)
def test_extreme_settings_are_greedy(tiny, fields):
    assert tokens(tiny, **fields) == tokens(tiny, temperature=0)


@pytest.mark.parametrize("fields", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 5}])
def test_penalties_lessen_repetition(tiny, fields):
    greedy = {"temperature": 0, "max_tokens": 100}
    assert len(set(tokens(tiny, **greedy, **fields))) > len(set(tokens(tiny, **greedy)))


def test_logprobs_precede_filtering(tiny):
    [choice] = tiny.chat(top_k=1, logprobs=True, top_logprobs=5, max_tokens=2, ignore_eos=True)["choices"]
    assert len(choice["logprobs"]["content"]) == 2
    for entry in choice["logprobs"]["content"]:
        top = [other["logprob"] for other in entry["top_logprobs"]]
        assert len(top) == 5
        assert entry["logprob"] == top[0]
        assert all(-50 < logprob < 0 for logprob in top)
        assert sum(map(math.exp, top)) < 1


def test_padding_ids_are_never_sampled(tiny):
    assert max(tokens(tiny, temperature=2, max_tokens=300, logit_bias={300: 100})) < 284


def test_batches_of_prompts(tiny):
    texts = ["one", "two two", "three"]
    ids = [tiny.post("/tokenize", prompt=text)["tokens"] for text in texts]
    expected = [tokens(tiny, prompt=text, temperature=0) for text in texts for _ in range(2)]
    for prompts in [texts, ids]:
        reply = tiny.complete(prompts, n=2, temperature=0, **EXACT)
        assert [(choice["index"], choice["token_ids"]) for choice in reply["choices"]] == list(enumerate(expected))
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))


def test_cached_tokens_are_counted_within_a_salt(tiny):
    def cached(salt):
        return tiny.complete(list(range(70)), max_tokens=1, cache_salt=salt)["usage"]["prompt_tokens_details"]

    assert [cached(salt)["cached_tokens"] for salt in ["a", "a", "b"]] == [0, 64, 0]


def test_scoring_gives_the_legacy_arrays_even_for_a_cached_prompt(tiny):
    prompt = list(range(40, 80))
    request = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0, "seed": 1234}
    first, again = (tiny.complete([prompt], **request)["choices"][0] for _ in range(2))
    assert first == again
    scores = first["logprobs"]
    assert [len(column) for column in scores.values()] == [41] * 4
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][-1] == max(scores["top_logprobs"][-1].values())
    assert scores["text_offset"] == list(range(41))
    assert first["text"].startswith("".join(scores["tokens"][:40]))
    chunks = tiny.stream(COMPLETIONS, prompt=prompt, n=2, **request)
    assert [chunk["choices"][0]["logprobs"] for chunk in chunks] == [scores, scores]


def test_echo_with_no_tokens_scores_the_prompt_alone(tiny):
    reply = tiny.complete("é!", echo=True, logprobs=0, max_tokens=0)
    assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == ("é!", 0)
    assert reply["choices"][0]["logprobs"]["tokens"] == ["bytes:\\xc3", "bytes:\\xa9", "!"]


def test_a_tiny_pool_preempts_and_answers_the_same(tiny):
    request = {"temperature": 0, "max_tokens": 150}
    prompts = [[token] * 20 for token in range(4)]
    expected = [tokens(tiny, prompt=prompt, **request) for prompt in prompts]
    with Server("qwen2", "--kv-cache-memory-bytes", "128K") as small:
        context = small.http.get("/v1/models").json()["data"][0]["max_model_len"]
        assert 170 <= context < 600
        assert "context" in small.log().splitlines()[0]
        assert small.refusal(COMPLETIONS, prompt=[1] * context)["code"] == "context_length_exceeded"
        assert [choice["token_ids"] for choice in small.complete(prompts, **request, **EXACT)["choices"]] == expected
        assert small.metric("vllm:num_preemptions_total") > 0
        reply = small.chat(ignore_eos=True)
        assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == ("length", context)


def test_a_failure_after_the_headers_is_an_error_event():
    with Server("overflow", "--dtype", "float16", "--disable-pass", "scale_activations") as server:
        assert "finite" in server.stream(messages=HELLO)[-1]["error"]["message"]
        assert server.refusal(status=500, messages=HELLO)["type"] == "server_error"
        assert server.http.get("/health").status_code == 200
