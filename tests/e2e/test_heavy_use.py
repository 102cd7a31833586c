"""Heavy but honest use. Work and bytes are counted, not seconds."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time

import httpx
import pytest
from harness import BINARY, FIXTURES, ROOT, Server, in_parallel, wait_for
from test_http import COMPLETIONS, ENDLESS, read_all, wait_until_idle
from test_media import CLIP, ask, picture, save

CHAT = "/v1/chat/completions"
GENERATED = "vllm:generation_tokens_total"
COMPILED = "windlass:grammars_compiled_total"
MEDIA_BYTES = "windlass:prepared_media_bytes"
PREPARING = "windlass:requests_preparing"
SCORED = {"prompt": [[5] * 1000] * 24, "max_tokens": 1, "prompt_logprobs": 20}


def test_waiting_pictures_are_not_prepared_past_the_limit():
    photos = [ask(save(picture((448, 448), seed), "JPEG")) for seed in range(12)]
    each = 448 * 448 * 3 * 2
    with Server("qwen2_5_vl", "--max-num-seqs", 1, "--max-prepared-media-bytes", 2 * each) as server:
        clients = [server.send_raw(CHAT, messages=photo, max_tokens=1700, ignore_eos=True) for photo in photos]
        wait_for(lambda: server.metric(MEDIA_BYTES) >= 2 * each)
        assert server.post("/tokenize", prompt="a")["count"], "text waits for no picture's memory"
        assert server.metric(MEDIA_BYTES) < (2 + 8) * each  # the limit, and one for each decoder
        assert server.metric(PREPARING) > 0
        for client in clients:
            client.close()
        wait_for(lambda: server.metric(PREPARING) == server.metric(MEDIA_BYTES) == 0)

        # Each of these is over the limit by itself.
        replies = in_parallel(lambda at: server.chat(sum(photos[at : at + 3], []), max_tokens=1), range(0, 12, 3))
        assert all(reply["usage"]["prompt_tokens"] > 3 * 256 for reply in replies)


def test_an_unread_log_drops_lines_and_counts_them():
    command = [BINARY, "serve", FIXTURES / "qwen2", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            url = next(found[1] for line in process.stderr if (found := re.search(r"at (http\S+)", line.decode())))
            with httpx.Client(base_url=url, headers={"X-Request-Id": "i" * 128}, trust_env=False) as http:
                for _ in range(2500):
                    assert http.get("/" + "p" * 100).status_code == 404
                assert http.post(COMPLETIONS, json={"prompt": "a"}).status_code == 200
                assert int(re.search(r"log_lines_dropped_total\{.*\} (\d+)", http.get("/metrics").text)[1]) > 0
        finally:
            process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize("many", [{"n": 128}, {"n": 1, "prompt": ["Hello"] * 512}])
def test_a_chat_does_not_wait_for_a_large_request(tiny, many):
    wait_until_idle(tiny)
    finished = tiny.metric("vllm:request_success_total")
    with tiny.send_raw(COMPLETIONS, **ENDLESS | many):
        wait_for(lambda: tiny.metric("vllm:num_requests_running") == 64)
        assert tiny.chat(max_tokens=1)["choices"]
        assert tiny.metric("vllm:request_success_total") == finished + 1
    wait_until_idle(tiny)


def test_a_batch_larger_than_the_queue_is_served_and_keeps_nobody_out():
    with Server("qwen2", "--config", ROOT / "configs" / "presets" / "laptop.toml") as server:
        assert len(server.complete(["Hello"] * 100, max_tokens=2)["choices"]) == 100
        with server.send_raw(COMPLETIONS, **ENDLESS | {"n": 1, "prompt": ["Hello"] * 100}):
            wait_for(lambda: server.metric("vllm:num_requests_waiting") > 32)
            assert server.chat(max_tokens=1)["choices"]


def test_a_schema_is_compiled_once(tiny):
    schema = {"type": "object", "properties": {f"field_{n}": {"type": "integer"} for n in range(300)}}
    before = tiny.metric(COMPILED)
    in_parallel(lambda _: tiny.complete(["Hello"] * 128, max_tokens=2, guided_json=schema), range(2))
    assert tiny.complete(max_tokens=1, guided_json=schema)["choices"][0]["text"].startswith("{")
    assert tiny.metric(COMPILED) == before + 1


def test_a_slow_grammar_is_left_behind(tiny):
    # Each letter can be parsed in more ways than the last, so each mask takes longer.
    ambiguous = "start: e\ne: e e | e e e | /[a-z]/\n"
    never_end = dict.fromkeys(tiny.post("/tokenize", prompt="<|im_end|><|endoftext|>")["tokens"], -100)
    wait_until_idle(tiny)
    start = tiny.metric(GENERATED)
    with tiny.send_raw(COMPLETIONS, prompt="a", max_tokens=2000, guided_grammar=ambiguous, logit_bias=never_end):
        wait_for(lambda: tiny.metric(GENERATED) > start + 80)
        before = tiny.metric(GENERATED)
        tiny.complete(max_tokens=400, ignore_eos=True)
        assert tiny.metric(GENERATED) - before < 400 + 200
        assert tiny.metric("vllm:num_requests_running") == 1
    wait_until_idle(tiny)


def test_a_client_that_leaves_takes_its_ffmpeg_along_and_a_killed_one_is_a_500(tmp_path):
    (tmp_path / "ffmpeg").write_text(f"#!/bin/sh\necho $$ >> {tmp_path}/runs\nexec {shutil.which('sleep')} 600\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    (tmp_path / "runs").touch()

    def run(index):
        return int(wait_for(lambda: (tmp_path / "runs").read_text().split()[index:])[0])

    video = ask(CLIP, kind="video_url")
    with Server("qwen2_5_vl", "--video-timeout", 600, env={"PATH": str(tmp_path)}) as server:
        with server.send_raw(CHAT, messages=video * 3):
            pid = run(0)
        wait_for(lambda: server.metric(PREPARING) == 0)
        assert not os.path.exists(f"/proc/{pid}")
        assert (tmp_path / "runs").read_text().split() == [str(pid)]

        with server.send_raw(CHAT, messages=video) as client:
            os.kill(run(1), signal.SIGKILL)
            assert re.match(rb"HTTP/1.1 500 .*ffmpeg was killed", client.recv(4096), re.DOTALL)


def test_a_batch_whose_client_has_left_never_runs(tiny):
    wait_until_idle(tiny)
    before = tiny.metric("vllm:prompt_tokens_total")
    with tiny.send_raw(COMPLETIONS, prompt=["so long " * 4000] * 1024, truncate_prompt_tokens=5):
        wait_for(lambda: tiny.metric(PREPARING) == 1)
    wait_for(lambda: tiny.metric(PREPARING) == 0)
    assert tiny.metric("vllm:prompt_tokens_total") == before


def test_megabytes_of_prompt_logprobs_stream_whole(tiny):
    chunks = tiny.stream(COMPLETIONS, **SCORED)
    assert [len(chunk["choices"][0]["prompt_logprobs"]) for chunk in chunks] == [1000] * 24


def post_and_close(server, **body):
    """Returns a socket that the kernel buffers little for."""
    text = json.dumps(body).encode()
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))
    return connection


def test_a_stream_pauses_while_its_reader_is_away(tiny):
    wait_until_idle(tiny)
    before = tiny.metric(GENERATED)
    connection = post_and_close(tiny, **ENDLESS | {"max_tokens": 500}, logprobs=20, stream=True)

    def stands_still_while_another_runs():
        so_far = tiny.metric(GENERATED)
        tiny.complete(max_tokens=50, ignore_eos=True)
        return tiny.metric(GENERATED) == so_far + 50

    wait_for(lambda: tiny.metric(GENERATED) > before + 1000)
    wait_for(stands_still_while_another_runs)
    assert tiny.metric("vllm:num_requests_running") + tiny.metric("vllm:num_requests_waiting") == 64
    reply = read_all(connection)
    assert reply.count(b"data: {") == 64 * 500
    assert reply.endswith(b"data: [DONE]\n\n")


def test_a_slow_steady_reader_is_not_cut():
    with Server("qwen2", "--header-timeout", 1) as server:
        connection = post_and_close(server, **SCORED | {"prompt": [[5] * 1000] * 8})
        start = b""
        for _ in range(35):  # a small part of what the server's socket holds, over several timeouts
            start += connection.recv(20_000)
            time.sleep(0.1)
        assert len(json.loads((start + read_all(connection)).split(b"\r\n\r\n")[1])["choices"]) == 8


def test_a_large_picture_goes_through_the_tower_in_many_steps(tmp_path):
    folder = shutil.copytree(FIXTURES / "qwen2_5_vl", tmp_path / "model")
    (folder / "preprocessor_config.json").write_text('{"min_pixels": 3136, "max_pixels": 12845056}')
    photo = save(picture((1400, 1050)), "JPEG")
    with Server(str(folder)) as server:
        server.chat(ask(photo), max_tokens=1)
        # Its one full attention is 9e9 multiply-adds, the tower has 4 stages, and the text takes 4 steps.
        assert server.metric("windlass:steps_total") >= 12
