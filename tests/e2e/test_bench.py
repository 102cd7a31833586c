"""`windlass bench serve`, `windlass bench step` and the soak script."""

import base64
import io
import json
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import BINARY, FIXTURES, ROOT, run
from mock_server import MockServer
from PIL import Image


def bench(server, *flags):
    result = run("bench", "serve", "--url", server.url, "--warmups", 0, "--format", "json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["runs"]


def test_latencies_are_no_less_than_the_servers_delays():
    with MockServer(first_token=0.05, later_token=0.01) as server:
        (load,) = bench(server, "--concurrency", 2, "--requests", 4, "--output-len", 6, "--goodput-ttft", 40)
    assert (load["succeeded"], load["output_tokens"], load["good_requests_per_second"]) == (4, 24, 0)
    assert load["first_token_ms"]["p50"] >= 50 and load["total_ms"]["p50"] >= 100
    assert load["seconds"] >= 0.2, "more than two ran at once"


def test_waiting_for_a_connection_counts_as_latency():
    with MockServer(first_token=0.1) as server:
        (load,) = bench(server, "--rate", 5000, "--max-concurrency", 1, "--requests", 4)
    assert load["first_token_ms"]["max"] > 350


def test_failures_are_counted_by_reason():
    with MockServer(faults={1: "refuse", 2: "hang up", 4: "refuse"}) as server:
        (load,) = bench(server, "--concurrency", 1, "--requests", 6, "--output-len", 3)
    assert (load["succeeded"], load["failed"], load["output_tokens"]) == (3, 3, 9)
    assert load["failures"]["HTTP 429: busy"] == 2


def test_a_server_that_is_down_is_an_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{unheard.getsockname()[1]}"
        unnamed, named = run("bench", "serve", "--url", url), run("bench", "serve", "--url", url, "--model", "m")
    assert unnamed.returncode == 1 and url in unnamed.stderr
    assert named.returncode == 1 and "32 x" in named.stdout


def test_token_ids_a_key_and_extra_fields_reach_the_server():
    with MockServer() as server:
        extra = '{"top_p": 0.5, "ignore_eos": null}'
        bench(server, "--token-ids", "--vocabulary", 7, "--input-len", 90, "--api-key", "k", "--extra-body", extra)
    path, authorization, body = server.requests[0]
    assert (path, authorization, body["model"], body["top_p"]) == ("/v1/completions", "Bearer k", "mock", 0.5)
    assert len(body["prompt"]) == 90 and set(body["prompt"]) == set(range(7)) and "ignore_eos" not in body


def test_only_the_prefixes_are_shared():
    with MockServer() as server:
        bench(server, "--workload", "shared-prefix", "--prefixes", 3, "--prefix-len", 20, "--input-len", 10)
    prompts = [tuple(prompt.split()) for prompt in server.prompts()]
    assert len({prompt[:20] for prompt in prompts}) == 3 and len({prompt[20:] for prompt in prompts}) == 32


def test_each_request_has_a_jpeg_of_its_own():
    with MockServer() as server:
        bench(server, "--workload", "image", "--image-size", "64x48", "--requests", 5)
    files = [base64.b64decode(content[0]["image_url"]["url"].split(",")[1]) for content in server.prompts()]
    images = [Image.open(io.BytesIO(file)) for file in files]
    assert {(image.format, image.size) for image in images} == {("JPEG", (64, 48))}
    assert len({image.tobytes() for image in images}) == 5


@pytest.mark.parametrize("as_lines", [False, True])
def test_a_sharegpt_file_gives_first_questions_and_reply_lengths(tmp_path, as_lines):
    def chat(*turns):
        return {"conversations": [{"from": who, "value": text} for who, text in turns]}

    records = [chat(("system", "Be kind"), ("human", "Où?"), ("gpt", "x" * 40)), chat(("human", "Unanswered")), chat()]
    text = "".join(json.dumps(record) + "\r\n" for record in records) if as_lines else json.dumps(records)
    (tmp_path / "chats").write_text(text, encoding="utf-8-sig")
    with MockServer() as server:
        (load,) = bench(server, "--dataset", tmp_path / "chats", "--requests", 2)
    assert server.prompts() == ["Où?", "Où?"] and load["output_tokens"] == 20


def test_bad_files_are_refused_before_any_request(tmp_path):
    (tmp_path / "chats").write_text('[{"messages": []}]')
    with MockServer() as server:
        for flag, path in [("--dataset", tmp_path / "chats"), ("--json", tmp_path / "no" / "report.json")]:
            result = run("bench", "serve", "--url", server.url, flag, path)
            assert result.returncode == 1 and str(path) in result.stderr
    assert server.requests == []


def test_a_sweep_gives_servers_the_same_requests_and_draws_both(tmp_path):
    files = ["--svg", tmp_path / "sweep.svg", "--json", tmp_path / "sweep.json"]
    with MockServer() as first, MockServer() as second:
        loads = bench(first, "--url", second.url, "--label", "<a> & b,c", "--concurrency", "1,2", *files)
    assert sorted(first.prompts()) == sorted(second.prompts()) and len(set(first.prompts())) == 16
    assert json.loads((tmp_path / "sweep.json").read_text())["runs"] == loads
    chart = ElementTree.parse(tmp_path / "sweep.svg")
    assert {"<a> & b", "c"} <= {text.text for text in chart.findall(".//{*}text")}
    assert len(chart.findall(".//{*}circle")) == 2 * len(loads) == 8


def test_it_loads_windlass_with_images(vision):
    flags = ["--workload", "image", "--image-size", "56x56", "--input-len", 4, "--output-len", 5, "--requests", 8]
    (load,) = bench(vision, *flags)
    assert (load["succeeded"], load["output_tokens"]) == (8, 40)


def test_bench_step_times_every_case_from_one_load():
    cases = ["--decode", "1,3", "--context", 40, "--prefill", 70, "--prefill-batch", 2, "--image", "112x56"]
    flags = ["--device", "cpu", "--max-num-batched-tokens", 50, "--steps", 2, "--profile", "--format", "json"]
    result = run("bench", "step", FIXTURES / "qwen2_5_vl", *cases, *flags)
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)["results"]
    shapes = [(result["kind"], result["batch"], result["length"]) for result in results]
    assert shapes == [("decode", 1, 40), ("decode", 3, 40), ("prefill", 2, 70), ("vision", 1, 8)]
    assert all(result["kernels"] and result["limit_tokens_per_second"] > 0 for result in results)
    assert [result.get("share_of_bandwidth", 0) > 0 for result in results] == [True, True, False, False]


def test_bench_step_counts_only_the_experts_reached():
    flags = ["--decode", "1,64", "--context", 0, "--steps", 1, "--device", "cpu", "--no-limits", "--format", "json"]
    result = run("bench", "step", FIXTURES / "qwen3_moe", "--load-format", "dummy", *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    one, many = report["results"]
    assert (report["experts"], one["experts_reached"], many["experts_reached"]) == (8, 2, 8)
    expert_bytes, token_bytes = 2 * (3 * 64 * 40) * 2, 3 * (2 * 128) * 2
    more = many["bytes_per_second"] * many["seconds"] - one["bytes_per_second"] * one["seconds"]
    assert more == pytest.approx(6 * expert_bytes + 63 * token_bytes)


@pytest.mark.parametrize("fixture", ["qwen2_5_vl", "gemma3", "qwen3_5"])
def test_a_short_soak(fixture):
    command = [sys.executable, ROOT / "scripts" / "soak.py", "--binary", BINARY, "--requests", "400", "--ignore-memory"]
    result = subprocess.run([*command, "--fixture", fixture], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr + result.stdout
