"""Flags, variables and config files."""

import json
import shutil

import pytest
from harness import FIXTURES, HELLO, Server, run


def test_a_flag_beats_a_variable_which_beats_the_config_file(tmp_path):
    config = tmp_path / "windlass.toml"
    config.write_text('# Small.\nmax-model-len = 100\nmax_n = 2\nserved-model-name = ["a", "b"]\napi-key = "file"\n')
    env = {"WINDLASS_MAX_MODEL_LEN": "200", "WINDLASS_API_KEY": "variable", "WINDLASS_SERVED_MODEL_NAME": ""}
    with Server("qwen2", "--config", config, "--max-model-len", "1k", env=env, key="variable") as server:
        assert [(model.id, model.max_model_len) for model in server.client.models.list()] == [("a", 1000), ("b", 1000)]
        assert server.chat(model="b", max_tokens=1)["model"] == "b"
        assert server.refusal(messages=HELLO, n=3)["param"] == "n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dtype", "int3"], "--dtype: 'int3' is not one of"),
        (["--max-model-len", "many"], "--max-model-len: 'many' is not a whole number"),
        (["--gpu-memory-utilization", "90"], "90 is above 1"),
        (["--device", "tpu"], "'tpu' is not auto"),
        (["--device", "gpu:99"], "`windlass devices`"),
        (["--chat-template", "{% if %}"], "the chat template does not compile"),
        (["--chat-template", "/dev/null"], "--chat-template: /dev/null is empty"),
        (["--no-enable-prefix-caching=perhaps"], "'perhaps' is neither true nor false"),
        (["--gpu-memory-utilization", "0.9x"], "'0.9x' is not a number"),
        (["--config", FIXTURES / "qwen2" / "config.json"], "is not a flag"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    result = run("serve", FIXTURES / "qwen2", "--port", 0, *flags)
    assert result.returncode != 0
    assert message in result.stderr
    assert not result.stdout


def test_sampling_defaults_come_from_the_generation_config(tmp_path):
    folder = shutil.copytree(FIXTURES / "qwen2", tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    with Server(str(folder)) as server:
        assert server.complete()["choices"] == server.complete(temperature=0)["choices"]
        assert server.complete(top_k=0, seed=1)["choices"] != server.complete()["choices"]


def test_dummy_weights_need_only_a_config(tmp_path):
    shutil.copy(FIXTURES / "qwen2" / "config.json", tmp_path)
    with Server(str(tmp_path), "--load-format", "dummy") as server:
        [choice] = server.complete([1, 2, 3], ignore_eos=True, return_token_ids=True)["choices"]
        assert list(map(int, choice["text"].split())) == choice["token_ids"]
        assert "no tokenizer" in server.refusal("/v1/completions", prompt="Hello")["message"]
        assert "no chat template" in server.refusal(messages=HELLO)["message"]
    with Server(str(tmp_path), "--load-format", "dummy", "--tokenizer", FIXTURES / "qwen2") as server:
        assert server.chat(max_tokens=1)["choices"]


def test_the_depth_of_a_body_or_a_schema_in_a_string_is_a_flag(tiny):
    schema = {"type": "integer"}
    for _ in range(10):
        schema = {"type": "array", "items": schema}
    with Server("qwen2", "--max-json-depth", 10) as shallow:
        for form in [schema, json.dumps(schema)]:
            assert tiny.complete(max_tokens=1, guided_json=form)["choices"]
            assert "10 levels of nesting" in shallow.refusal("/v1/completions", prompt="a", guided_json=form)["message"]
