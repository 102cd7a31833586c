"""Keys, from wherever they come; and the files that people save."""

import shutil

import pytest
from harness import FIXTURES, HELLO, Server, run

NO_NAME = {"WINDLASS_SERVED_MODEL_NAME": ""}


def admitted(server, *keys):
    return [key for key in keys if server.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).is_success]


def saved(tmp_path, text, name="windlass.toml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def test_vllms_variable_is_the_key_after_ours_and_before_the_file(tmp_path):
    config = saved(tmp_path, 'api-key = "file"')
    keys = ["file", "theirs,too", "theirs", "ours", "flag", "other"]
    env = {"VLLM_API_KEY": "theirs,too"}
    with Server("qwen2", "--config", config, env=env) as server:
        assert admitted(server, *keys) == ["theirs,too"]
    with Server("qwen2", env=env | {"WINDLASS_API_KEY": "ours"}) as server:
        assert admitted(server, *keys) == ["ours"]
    with Server("qwen2", "--api-key", "flag", "other", env=env) as server:
        assert admitted(server, *keys) == ["flag", "other"]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ('api-key = "ab#cd" # a comment', ["ab#cd"]),
        ('api-key = "ab,cd"', ["ab", "cd", "ab,cd"]),
        ('# Ours.\rapi-key = "ab"\r', ["ab"]),
        ('\ufeffapi-key = [\r\n  "ab", # the first\r\n  """cd""",\r\n]\r\n', ["ab", "cd"]),
    ],
)
def test_a_key_in_a_file_is_the_key(tmp_path, text, keys):
    with Server("qwen2", "--config", saved(tmp_path, text)) as server:
        assert admitted(server, "ab", "cd", "ab,cd", "ab#cd", '"ab', "other") == keys
        assert ("has a comma" in server.log()) == ("ab,cd" in keys)
        assert "ab,cd" not in server.log()


def test_an_empty_key_does_not_open_the_server():
    with Server("qwen2", "--api-key", "") as server:
        assert not admitted(server, "any")
        assert "--api-key is empty" in server.log()


def test_the_default_model_yields_to_a_files(tmp_path):
    env = NO_NAME | {"WINDLASS_DEFAULT_MODEL": str(FIXTURES / "qwen2")}
    config = saved(tmp_path, f"model: {FIXTURES / 'qwen3'}", "vllm.yaml")
    for flags, model in [(["serve"], "qwen2"), (["--config", config], "qwen3")]:
        with Server(None, *flags, env=env) as server:
            assert server.client.models.list().data[0].id == str(FIXTURES / model)


def test_a_key_in_yaml_is_only_ever_whole(tmp_path):
    with Server("qwen2", "--config", saved(tmp_path, "api-key: ab,cd#ef", "vllm.yml")) as server:
        assert admitted(server, "ab", "ab,cd", "ab,cd#ef") == ["ab,cd#ef"]


def test_yaml_takes_vllms_flags_and_a_flag_still_wins(tmp_path):
    text = f"""
model: {FIXTURES / "qwen2"}
served_model_name: [a, 1.10]
max-model-len: 1_024
enable-prefix-caching: false
tensor-parallel-size: 1
trust-remote-code: true
override-generation-config:
  max_new_tokens: 3
"""
    config = saved(tmp_path, text, "vllm.yaml")
    for flags, cached in [([], 0), (["--enable-prefix-caching"], 32)]:
        with Server(None, "serve", "--config", config, *flags, env=NO_NAME) as server:
            assert [(model.id, model.max_model_len) for model in server.client.models.list()] == [
                ("a", 1024),
                ("1.10", 1024),
            ]
            usage = [server.complete([5] * 40, ignore_eos=True)["usage"] for _ in range(2)][1]
            assert (usage["completion_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (3, cached)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", 'port = 0\napi-key = "open\n', "a.toml: line 2"),
        ("a.toml", "max-model-length = 5", "did you mean --max-model-len?"),
        ("a.toml", 'api-key = "a"'.encode("utf-16"), "not UTF-8"),
        ("a.yml", "port: 0\napi-key: [a\n", "a.yml: line 3"),
        ("a.yaml", "- api-key", "flag: value"),
        ("a.yaml", "tensor-parallel-size: 2", "one device"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, name, text, message):
    result = run("serve", FIXTURES / "qwen2", "--config", saved(tmp_path, text, name))
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(("start", "line_end"), [("", "\r\n"), ("", "\r"), ("\ufeff", "\r\n")])
def test_a_template_gives_the_same_tokens_however_it_was_saved(tmp_path, start, line_end):
    folder = shutil.copytree(FIXTURES / "qwen3", tmp_path / "model")
    template = "{% for m in messages %}\n<{{ m.role }}>\n{{ m.content + '\n' }}\n{% endfor %}\nReply:\n"
    saved(folder, start + template.replace("\n", line_end), "chat_template.jinja")
    with Server(str(folder)) as server:
        assert server.prompt(HELLO) == "<user>\nHello\n\nReply:"
        assert "a\r\nb" in server.prompt([{"role": "user", "content": "a\r\nb"}])
