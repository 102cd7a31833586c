"""A PEFT folder, or its name on a mock of the hub, as MODEL."""

import json
import shutil

import pytest
from harness import FIXTURES, HELLO, Server, run
from test_accuracy import FLAGS, check_all
from test_hub import NAME, hub, replace_files  # noqa: F401


def configured(folder, **changes):
    config = json.loads((FIXTURES / "lora" / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = str(FIXTURES / "qwen2_5_vl")
    (folder / "adapter_config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.fixture
def adapter(tmp_path):
    return configured(shutil.copytree(FIXTURES / "lora", tmp_path / "adapter"))


def test_a_folder_answers_as_peft_does(adapter):
    with Server(str(adapter), *FLAGS) as server:
        check_all(server, adapter / "cases.json")


def test_an_adapter_is_fetched_once(hub, adapter):  # noqa: F811
    replace_files(hub, {path.name: path.read_bytes() for path in adapter.iterdir()})
    with Server(NAME, *FLAGS, env=hub.env) as server:
        check_all(server, adapter / "cases.json")
    hub.requests.clear()
    with Server(NAME, env=hub.env):
        assert not hub.requests


def test_its_base_is_fetched_and_its_own_template_is_used(hub, adapter):  # noqa: F811
    shutil.copy(FIXTURES / "qwen2_5_vl" / "tokenizer.json", adapter)
    (adapter / "chat_template.jinja").write_text("Tuned: {{ messages[0].content }}")
    with Server(str(configured(adapter, base_model_name_or_path=NAME)), env=hub.env) as server:
        assert server.prompt(HELLO) == "Tuned: Hello"


def test_a_merged_model_ignores_the_adapter_that_lies_beside_it(adapter):
    shutil.copytree(FIXTURES / "qwen2", adapter, dirs_exist_ok=True)
    with Server(str(adapter), *FLAGS) as server:
        check_all(server, adapter / "cases.json")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("use_dora", True),
        ("bias", "all"),
        ("lora_bias", True),
        ("modules_to_save", ["lm_head"]),
        ("target_parameters", ["mlp.experts.down_proj"]),
        ("trainable_token_indices", [1]),
        ("alora_invocation_tokens", [1]),
        ("layer_replication", [[0, 1]]),
        ("fan_in_fan_out", True),
        ("init_lora_weights", "pissa_niter_4"),
        ("arrow_config", {"top_k": 2}),
        ("alpha_pattern", {"(": 1}),
        ("base_model_name_or_path", "./no/such/folder"),
    ],
)
def test_what_is_more_than_a_sum_is_refused_by_name(adapter, key, value):
    result = run("serve", configured(adapter, **{key: value}), "--device", "cpu", "--port", 0)
    assert result.returncode == 1
    assert "adapter_config.json" in result.stderr
    assert key in result.stderr
