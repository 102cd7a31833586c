"""`suffix`, as editors send it."""

import pytest
from harness import Server
from scripted_model import write_scripted_model

COMPLETIONS = "/v1/completions"


@pytest.fixture(scope="module", params=["<fim_{}>", "<|fim_{}|>"])
def coder(request, tmp_path_factory):
    """After the token that opens the middle it writes a sum, the padding token, and more."""
    prefix, suffix, middle, pad = map(request.param.format, ["prefix", "suffix", "middle", "pad"])
    replies = {"fill": [middle, "a + ", "b  # sum", pad, "overrun"]}
    folder = write_scripted_model(tmp_path_factory.mktemp("coder"), replies, "", [prefix, suffix])
    with Server(folder, "--threads", 1) as server:
        yield server, [server.post("/tokenize", prompt=text)["tokens"][0] for text in [prefix, suffix, middle]], middle


def test_the_middle_comes_from_both_sides(coder):
    server, (prefix, suffix, middle), _ = coder
    before, after = (server.post("/tokenize", prompt=text)["tokens"] for text in ["return ", "\n}"])
    for prompt, tokens in [("return ", before), (before, before), ("", [])]:
        [choice] = server.complete(prompt, suffix="\n}", return_token_ids=True)["choices"]
        assert choice["prompt_token_ids"] == [prefix, *tokens, suffix, *after, middle]
        assert (choice["text"], choice["finish_reason"]) == ("a + b  # sum", "stop")
    assert server.refusal(COMPLETIONS, prompt="a", suffix="b", echo=True)["param"] == "suffix"


def test_a_file_that_mentions_the_tokens_stays_text(coder):
    server, (_, _, middle), text = coder
    tokens = server.complete(text, suffix=text, return_token_ids=True)["choices"][0]["prompt_token_ids"]
    assert tokens.count(middle) == 1
    assert server.post("/detokenize", tokens=tokens)["prompt"].count(text) == 3


def test_other_models_refuse_a_suffix(tiny):
    error = tiny.refusal(COMPLETIONS, prompt="a", suffix="b")
    assert (error["param"], "no fill-in-the-middle tokens" in error["message"]) == ("suffix", True)
    assert tiny.complete(suffix="", max_tokens=1)["choices"]
