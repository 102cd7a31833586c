"""vLLM's command lines, request fields and metrics."""

import re
import shlex

import pytest
from harness import FIXTURES, HELLO, Server, force, run
from test_media import CLIP, ask, cells, picture, save

TINY = FIXTURES / "qwen2"
TOOLS = [{"type": "function", "function": {"name": "get", "parameters": {"type": "object"}}}]
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def tokens(server, prompt="Hello", **fields):
    return server.complete(prompt, **GREEDY | fields)["choices"][0]["token_ids"]


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("serve {} --dtype half --max-model-len auto --trust-remote-code", "--trust-remote-code"),
        (
            "serve -tp 1 --model {} --max_model_len=1.5k --no-enable-chunked-prefill",
            "--enable-chunked-prefill --tensor-parallel-size",
        ),
        ("--model {} --enable-auto-tool-choice --tool-call-parser hermes", "--enable-auto-tool-choice"),
        ("{} --enforce-eager --swap-space 4 -O3", "--enforce-eager --swap-space --optimization-level"),
        (
            "--model={} --disable-log-requests -cc.mode=0 --kv-cache-dtype auto",
            "--disable-log-requests --compilation-config",
        ),
        (
            "serve --enforce_eager {} --gpu-memory 0.8 --hf-token --limit-mm-per-prompt image=2,video=0",
            "--enforce-eager",
        ),
    ],
)
def test_a_command_line_starts_and_names_what_changes_nothing(line, unused):
    with Server(None, *shlex.split(line.format(TINY))) as server:
        assert server.chat(max_tokens=1)["choices"]
        assert re.findall("change nothing here: (.*)", server.log()) == [unused]
        assert (", f16)" in server.log()) == ("half" in line)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tp 2", "--tensor-parallel-size: only 1 is supported: a model runs on one device"),
        ("--enable-lora", "LoRA adapters are not loaded"),
        ("--ssl-keyfile a.pem", "put a proxy that does TLS"),
        ("--max-model-lem 100", "did you mean --max-model-len?"),
        ("--trust-remote-cod", "did you mean --trust-remote-code?"),
        ("--tool-call-parser pythonic", "is not one of qwen3_coder"),
        ("--hf-overrides [1]", "not a JSON object"),
        ("--hf-overrides.hidden_size 0", "with --hf-overrides: hidden_size = 0"),
        ("--limit-mm-per-prompt.images 1", "'images' is not one of"),
        ("--override-generation-config.top_p 2", "'--override-generation-config.top_p' must be"),
        ("--generation-config nowhere", "nowhere/generation_config.json"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(flags, message):
    result = run("serve", TINY, "--port", 0, *flags.split())
    assert result.returncode != 0
    assert message in result.stderr


def test_the_table_is_outside_the_help():
    assert "--enforce-eager" in run("vllm-flags").stdout
    assert "--enforce-eager" not in run("serve", "--help").stdout


def test_lists_may_be_json():
    with Server(
        "qwen2", "--allowed-origins", '["https://a.example", "https://b.example"]', "--allow-credentials"
    ) as server:
        assert (
            server.http.get("/health", headers={"Origin": "https://a.example"}).headers[
                "access-control-allow-credentials"
            ]
            == "true"
        )
        origins = ["https://a.example", "https://b.example", "https://c.example"]
        answers = [server.http.options("/v1/models", headers={"Origin": origin}).status_code for origin in origins]
        assert answers == [200, 200, 403]


def test_a_seed_repeats_a_run_but_not_a_request():
    def replies(seed):
        with Server("qwen2", "--seed", seed) as server:
            return [tokens(server, temperature=2) for _ in range(2)]

    first = replies(1)
    assert first == replies(1) != replies(2)
    assert first[0] != first[1]


def test_generation_configs(tiny, tmp_path):
    greedy, drawn = tokens(tiny), tokens(tiny, temperature=1, top_k=0, top_p=1, repetition_penalty=1, seed=1)
    (tmp_path / "generation_config.json").write_text('{"top_k": 1, "max_new_tokens": 5}')
    for flags, expected in [
        (["--generation-config", tmp_path], greedy[:5]),
        (["--generation-config", tmp_path, "--override-generation-config", '{"top_k": 0}'], drawn[:5]),
        (["--generation-config", "vllm"], drawn),
    ]:
        with Server("qwen2", *flags) as server:
            assert tokens(server, temperature=None, seed=1, max_tokens=16) == expected


def test_hf_overrides_reach_the_model(tiny):
    with Server("qwen2", "--hf-overrides", '{"max_position_embeddings": 100, "rms_norm_eps": 10}') as server:
        assert server.client.models.list().data[0].max_model_len == 100
        assert tokens(server) != tokens(tiny)


def test_template_defaults_yield_to_the_request():
    flags = ["--chat-template", "{{ a }} {{ enable_thinking }}", "--default-chat-template-kwargs"]
    with Server("qwen2", *flags, '{"a": "x", "enable_thinking": false}') as server:
        assert server.prompt(HELLO).lower() == "x false"
        assert server.prompt(HELLO, chat_template_kwargs={"a": "y"}, reasoning_effort="low").lower() == "y true"


@pytest.mark.parametrize(
    ("parser", "opening"),
    [
        ("hermes", '<tool_call>\n{"name": "get", "arguments"'),
        ("llama3_json", '{"name": "get", "parameters"'),
        ("glm4", "get\n{"),
        ("glm45", "<tool_call>get\n"),
        ("qwen3_coder", "<tool_call>\n<function=get>\n"),
        ("granite", '<|tool_call|>[{"name": "get", "arguments"'),
    ],
)
def test_a_tool_parser_outranks_the_template(parser, opening):
    with Server("qwen2", "--chat-template", "{{ messages[0].content }}", "--tool-call-parser", parser) as server:
        assert opening.replace("get", "function_name") in server.prompt(HELLO, tools=TOOLS)
        [choice] = server.chat(tools=TOOLS, tool_choice=TOOLS[0], **GREEDY)["choices"]
        assert server.post("/detokenize", tokens=choice["token_ids"])["prompt"].startswith(opening)
        assert [call["function"]["name"] for call in choice["message"]["tool_calls"]] == ["get"]


@pytest.mark.parametrize("flags", [[], ["--reasoning-parser", "qwen3"]])
def test_a_reasoning_parser_reads_what_the_template_does_not_show(flags):
    with Server("qwen2", "--chat-template", "{{ '<thi' + 'nk>' }}", *flags) as server:
        [letter] = server.post("/tokenize", prompt="a")["tokens"]
        message = server.chat(max_tokens=3, allowed_token_ids=[letter])["choices"][0]["message"]
        assert message["reasoning_content" if flags else "content"] == "aaa"


def test_media_counts():
    image = save(picture())
    with Server("qwen2_5_vl", "--limit-mm-per-prompt.image", 2, "--limit-mm-per-prompt.video=0") as server:
        assert cells(server, ask(image) * 2) == 12
        assert server.refusal(messages=ask(image) * 3)["param"].startswith("messages[2]")
        assert "--limit-mm-per-prompt" in server.refusal(messages=ask(CLIP, kind="video_url"))["message"]


def test_a_request_may_lower_the_pixel_limits_but_not_raise_them():
    messages = ask(save(picture((280, 280))))
    with Server("qwen2_5_vl", "--mm-processor-kwargs", '{"max_pixels": 19600, "fps": 1}') as server:
        assert cells(server, messages) == 25
        assert server.prompt(messages, mm_processor_kwargs={"max_pixels": 7056}).count("_pad|>") == 9
        for kwargs in [{"max_pixels": 19601}, {"min_pixels": 20000}, {"size": {"longest_edge": 20000}}, {"a": 1}]:
            assert server.refusal(messages=messages, mm_processor_kwargs=kwargs)["param"].startswith("mm_processor")
    with Server("idefics3") as server:
        whole = server.prompt(messages, mm_processor_kwargs={"do_image_splitting": False})
        assert "<row_1_col_1>" in server.prompt(messages)
        assert "<row_1_col_1>" not in whole


def test_a_prompt_is_truncated(tiny, vision):
    def kept(prompt, **fields):
        return tiny.complete(prompt, **GREEDY, **fields)["choices"][0]["prompt_token_ids"]

    assert kept([1, 2, 3, 4], truncate_prompt_tokens=3) == [2, 3, 4]
    assert kept([1, 2, 3, 4], truncate_prompt_tokens=3, truncation_side="right") == [1, 2, 3]
    context = tiny.client.models.list().data[0].max_model_len
    assert len(kept("so long " * 20_000, truncate_prompt_tokens=-1, max_tokens=2)) == context - 2

    messages = ask(save(picture())) + ask(save(picture(seed=1)))
    whole = vision.chat(messages, max_tokens=1, **GREEDY)["prompt_token_ids"]
    [pad] = vision.post("/tokenize", prompt="<|image_pad|>")["tokens"]
    after_first = len(whole) - whole.index(pad) - 6
    cut = vision.chat(messages, max_tokens=1, truncate_prompt_tokens=after_first, **GREEDY)
    assert cut["prompt_token_ids"] == whole[-after_first:]
    assert "cut through" in vision.refusal(messages=messages, truncate_prompt_tokens=after_first + 1)["message"]


def test_allowed_tokens_and_bad_words(tiny):
    a, b = (tiny.post("/tokenize", prompt=letter)["tokens"][0] for letter in "~^")
    fields = {"allowed_token_ids": [a, b], "temperature": 2, "seed": 1, "max_tokens": 200, "repetition_penalty": 9}
    assert set(tokens(tiny, **fields)) == {a, b}
    assert set(tokens(tiny, **fields, bad_words=["~"])) == {b}
    assert "~^" in tiny.complete(**fields)["choices"][0]["text"]
    assert "~^" not in tiny.complete(**fields, bad_words=["~^"])["choices"][0]["text"]
    assert tiny.complete(bad_words=["~"], guided_regex="[~^]{9}")["choices"][0]["text"] == "^" * 9
    for impossible in [{"allowed_token_ids": [a], "bad_words": ["~"]}, {"bad_words": ["~"], **force("^~")}]:
        assert "bad_words" in tiny.refusal("/v1/completions", prompt="a", **impossible)["message"]
    assert tiny.refusal(messages=HELLO, allowed_token_ids=[10**6])["param"] == "allowed_token_ids"


def test_the_dashboards_histograms():
    with Server("qwen2") as server:
        server.complete(["a", "b"], n=2, max_tokens=7, ignore_eos=True)
        phases = [f"vllm:request_{phase}_time_seconds" for phase in ["queue", "prefill", "decode"]]
        assert [server.metric(name + "_count") for name in phases] == [1, 1, 1]
        spent = [server.metric(name + "_sum") for name in phases]
        assert min(spent) > 0
        assert sum(spent) <= server.metric("vllm:e2e_request_latency_seconds_sum")
        assert server.metric("vllm:request_max_num_generation_tokens_sum") == 7
