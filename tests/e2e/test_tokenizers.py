"""Ordinary checkpoints' tokenizers and generation settings. The ids that are expected are transformers' own."""

import json
import shutil
import struct

import pytest
from harness import FIXTURES, HELLO, Server, force

SPM = FIXTURES / "tokenizers" / "spm"
DUMMY = ["--load-format", "dummy", "--threads", 1]
SPACE, SPACE_A, SPACE_H, SPACE_BRACE = 259, 354, 355, 356
A, H = 260, 267


def changed(source, folder, **files):
    """A copy of a model, with members of its JSON files replaced. A file given as None is left out."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for name, members in files.items():
        path = folder / f"{name}.json"
        path.unlink() if members is None else path.write_text(json.dumps(json.loads(path.read_text()) | members))
    return str(folder)


def ids(server, text):
    return server.post("/tokenize", prompt=text)["tokens"]


def reply(server, **fields):
    return server.chat(**fields)["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def spm():
    with Server(str(SPM), *DUMMY) as server:
        yield server


def test_no_space_follows_a_special_token(spm):
    assert ids(spm, "a</s>h a") == [1, SPACE_A, 2, H, SPACE_A]


def test_a_reply_opens_with_no_space_but_a_continuation_may(spm):
    fields = {"logit_bias": {SPACE_H: 100}, "max_tokens": 2}
    assert reply(spm, **fields) == "h h"
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in spm.stream(messages=HELLO, **fields)) == "h h"
    assert spm.complete(**fields)["choices"][0]["text"] == " h h"
    begun = [*HELLO, {"role": "assistant", "content": "a"}]
    assert reply(spm, messages=begun, continue_final_message=True, **fields) == " h h"


def takes_grammars(server):
    assert [reply(server, **force(text)) for text in ["a hat", " a"]] == ["a hat", " a"]
    schema = {"type": "object", "properties": {"a h": {"const": "h a"}}, "required": ["a h"]}
    text = reply(server, structured_outputs={"json": schema}, logit_bias={SPACE_BRACE: 100})
    assert (text[0], json.loads(text)) == ("{", {"a h": "h a"})


def test_sentencepiece_takes_grammars(spm):
    takes_grammars(spm)
    assert reply(spm, **force("é\n")) == "é\n"
    tool = {"type": "function", "function": {"name": "ebb"}}
    [call] = spm.chat(tools=[tool], tool_choice=tool)["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("ebb", {})


def test_unigram_takes_grammars(tmp_path):
    vocabulary = json.loads((SPM / "tokenizer.json").read_text())["model"]["vocab"]
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece.replace("<0x", "<"), -1] for piece in vocabulary]}
    stages = {"model": model, "normalizer": None, "pre_tokenizer": marks, "decoder": marks}
    with Server(changed(SPM, tmp_path, tokenizer=stages), *DUMMY) as server:
        assert ids(server, "ha a") == [1, SPACE_H, A, SPACE_A]
        takes_grammars(server)


@pytest.mark.parametrize(
    ("kind", "after"), [("LlamaTokenizer", H), ("PreTrainedTokenizerFast", SPACE_H)], ids=["class", "file"]
)
def test_special_tokens_are_found_however_they_are_listed(tmp_path, kind, after):
    added = [token | {"normalized": True} for token in json.loads((SPM / "tokenizer.json").read_text())["added_tokens"]]
    settings = {"tokenizer_class": kind, "additional_special_tokens": ["<|end|>"]}
    files = {"tokenizer": {"added_tokens": added}, "tokenizer_config": settings, "config": {"vocab_size": 358}}
    with Server(changed(SPM, tmp_path, **files), *DUMMY) as server:
        assert ids(server, "a</s>h<|end|>") == [1, SPACE_A, 2, after, 357]
        assert 357 not in server.post("/tokenize", messages=[{"role": "user", "content": "<|end|>"}])["tokens"]


def test_a_sentencepiece_model_stands_in_for_tokenizer_json(tmp_path, spm):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def piece(index, text):
        kind = 2 if index == 0 else 3 if index < 3 else 6 if index < SPACE else 1
        return field(1, field(1, text.encode()) + b"\x15" + struct.pack("<f", -index) + bytes([0x18, kind]))

    vocabulary = json.loads((SPM / "tokenizer.json").read_text())["model"]["vocab"]
    folder = changed(SPM, tmp_path, tokenizer=None, tokenizer_config={"add_bos_token": True})
    pieces = b"".join(piece(index, text) for index, text in enumerate(vocabulary))
    (tmp_path / "tokenizer.model").write_bytes(pieces + field(2, b"\x18\x02"))
    with Server(folder, *DUMMY) as server:
        assert ids(server, "a hat</s>é {") == ids(spm, "a hat</s>é {")


def test_chat_stops_at_the_templates_end_of_turn(tmp_path, tiny):
    [end], [other] = ids(tiny, "<|im_end|>"), ids(tiny, "<|endoftext|>")
    files = {name: {"eos_token_id": other} for name in ["config", "generation_config"]}
    folder = changed(FIXTURES / "qwen2", tmp_path, tokenizer_config={"eos_token": "<|endoftext|>"}, **files)
    with Server(folder) as server:
        fields = {"logit_bias": {end: 100}, "max_tokens": 3}
        [choice] = server.chat(**fields)["choices"]
        assert (choice["finish_reason"], choice.get("stop_reason")) == ("stop", None)
        assert server.chat(**fields, ignore_eos=True)["choices"][0]["finish_reason"] == "length"
        assert server.complete(**fields)["choices"][0]["finish_reason"] == "length"


def test_the_generation_config_is_honoured_or_logged(tmp_path, tiny):
    [x], [y], [z] = (ids(tiny, letter) for letter in "xyz")
    settings = {"do_sample": False, "temperature": 0.7, "stop_strings": "zz", "suppress_tokens": [x, 10**6]}
    settings |= {"num_beams": 1, "typical_p": 0.5, "no_repeat_ngram_size": 3}
    with Server(changed(FIXTURES / "qwen2", tmp_path, generation_config=settings)) as server:
        assert "have no effect: typical_p, no_repeat_ngram_size\n" in server.log()
        assert reply(server, max_tokens=20) == reply(tiny, max_tokens=20, temperature=0, logit_bias={x: -100})
        assert reply(server, max_tokens=20, temperature=2, seed=1) != reply(server, max_tokens=20)
        assert reply(server, max_tokens=3, logit_bias={x: 100, y: 80}) == "yyy"
        assert reply(server, max_tokens=3, allowed_token_ids=[x, y]) == "yyy"
        assert server.chat(max_tokens=9, logit_bias={z: 100})["choices"][0]["stop_reason"] == "zz"
