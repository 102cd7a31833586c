"""The protocol, the limits, access and shutdown."""

import json
import re
import signal

import openai
import pytest
from harness import HELLO, MODEL, Server, run, wait_for

COMPLETIONS = "/v1/completions"
BODY = json.dumps({"prompt": "Hello", "max_tokens": 1}).encode()
POST = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\n"
# Long enough to be still running whenever a test looks.
ENDLESS = {"prompt": "Hello", "n": 64, "max_tokens": 2000, "ignore_eos": True}
KEY = b"Authorization: Bearer second\r\n"


def read_all(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def exchange(server, request):
    connection = server.connect()
    connection.sendall(request)
    return read_all(connection)


def statuses(reply):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", reply)]


def sequences(server):
    return server.metric("vllm:num_requests_running") + server.metric("vllm:num_requests_waiting")


def wait_until_idle(server):
    wait_for(lambda: sequences(server) == server.metric("vllm:kv_cache_usage_perc") == 0)


@pytest.fixture(scope="module")
def strict():
    flags = ["--api-key", "first,second", "--allowed-origins", "https://app.example/", "--header-timeout", 1]
    flags += ["--max-body-bytes", "100k", "--max-total-body-bytes", "150k", "--max-unread-bytes", "1k"]
    with Server("qwen2", *flags, key="second") as server:
        yield server


def test_chunked_post_asking_for_an_upgrade(tiny):
    head = b"Connection: Upgrade, close\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [BODY[:9], BODY[9:], b""])
    assert statuses(exchange(tiny, POST + head + chunks)) == [200]


def test_pipelined_requests_are_answered_in_order(tiny):
    post = POST + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
    requests = post + b"GET /none HTTP/1.1\r\n\r\n" + post + b"HEAD /health HTTP/1.0\r\n\r\n"
    reply = exchange(tiny, requests)
    assert statuses(reply) == [200, 404, 200, 200]
    assert reply.endswith(b"\r\n\r\n")


def test_a_stream_in_http_1_0_is_not_chunked(tiny):
    body = BODY.replace(b"{", b'{"stream": true, ')
    reply = exchange(tiny, b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    assert b"\r\n\r\ndata: {" in reply
    assert reply.endswith(b"data: [DONE]\n\n")


def test_expect_continue_is_answered_before_the_body(strict):
    def first_answer(key, size):
        connection = strict.connect()
        connection.sendall(
            POST + key + b"Connection: close\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % size
        )
        return connection, statuses(connection.recv(4096))

    assert first_answer(b"", 10)[1] == [401]
    assert first_answer(KEY, 200_000)[1] == [413]
    connection, answer = first_answer(KEY, len(BODY))
    connection.sendall(BODY)
    assert answer + statuses(read_all(connection)) == [100, 200]


def test_an_oversized_body_is_told_why(strict):
    assert "100000 bytes" in strict.refusal(COMPLETIONS, 413, prompt="x" * 8_000_000)["message"]
    assert strict.http.post(COMPLETIONS, content=iter([b" " * 60_000] * 2)).status_code == 413


def test_all_bodies_together_are_bounded(strict):
    unfinished = POST + KEY + b"Content-Length: 100000\r\n\r\n" + b" " * 90_000
    connections = [strict.connect(), strict.connect()]
    for connection in connections:
        connection.sendall(unfinished)
    assert sorted(statuses(read_all(connection)) for connection in connections) == [[408], [429]]
    assert strict.complete(max_tokens=1, padding=" " * 90_000)["choices"]


@pytest.mark.parametrize(
    ("sent", "status"), [(POST, 408), (b"\x16\x03\x01 hello\r\n\r\n", 400), (POST + b"A: " + b"a" * 70_000, 431)]
)
def test_bad_headers_get_a_json_refusal(strict, sent, status):
    reply = exchange(strict, sent)
    assert statuses(reply) == [status]
    assert json.loads(reply.split(b"\r\n\r\n")[1])["error"]["message"]


def test_the_key_guards_every_route_but_health_and_the_page(strict):
    paths = strict.http.get("/openapi.json").json()["paths"] | {"/openapi.json": {"get": {}}, "/other": {"get": {}}}
    for path, operations in paths.items():
        for authorization in ["", "Bearer secon", "second"]:
            response = strict.http.request(next(iter(operations)), path, headers={"Authorization": authorization})
            assert response.status_code == (200 if path == "/health" else 401), path
    assert strict.http.get("/", headers={"Authorization": ""}).status_code == 200
    assert strict.http.get("/v1/models", headers={"Authorization": "bearer first"}).status_code == 200


@pytest.mark.parametrize(
    ("origin", "admitted"),
    [
        ("http://localhost:5173", True),
        ("http://127.0.0.1", True),
        ("http://[::1]:3000", True),
        ("https://app.example", True),
        ("http://localhost.other.example", False),
        ("null", False),
    ],
)
def test_cors(strict, origin, admitted):
    headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization,x-stainless-os", "Authorization": ""}
    preflight = strict.http.options(COMPLETIONS, headers=headers)
    refused = strict.http.post(COMPLETIONS, headers=headers)
    assert preflight.status_code == (200 if admitted else 403)
    assert ("x-stainless-os" in preflight.headers.get("access-control-allow-headers", "")) == admitted
    assert refused.headers.get("access-control-allow-origin") == (origin if admitted else None)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_cancelled(tiny, stream):
    before = tiny.metric("vllm:generation_tokens_total")
    with tiny.send_raw(COMPLETIONS, **ENDLESS, stream=stream):
        wait_for(lambda: tiny.metric("vllm:generation_tokens_total") > before)
    wait_until_idle(tiny)
    assert tiny.metric("vllm:generation_tokens_total") - before < 64 * 1000


def test_a_client_that_stops_reading_is_cancelled():
    with (
        Server("qwen2", "--header-timeout", 1) as server,
        server.send_raw(COMPLETIONS, **ENDLESS, logprobs=20, stream=True),
    ):
        wait_for(lambda: " 499 abort" in server.log())
        wait_until_idle(server)
        assert server.metric("vllm:generation_tokens_total") < 64 * 1000


def test_a_full_queue_is_a_429_and_a_queued_client_may_leave():
    with Server("qwen2", "--max-num-seqs", 1, "--max-queued-requests", 1) as server:
        # Requests take turns, so the first has too many prompts ever to leave the queue.
        with server.send_raw(COMPLETIONS, **ENDLESS | {"prompt": ["Hello"] * 1024, "n": 1}):
            wait_for(lambda: server.metric("vllm:num_requests_running") == 1)
            response = server.http.post(COMPLETIONS, content=BODY)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        wait_until_idle(server)
        assert server.complete()["choices"]


def server_inheriting_for_sighup(disposition):
    own = signal.signal(signal.SIGHUP, disposition)
    try:
        return Server("qwen2")
    finally:
        signal.signal(signal.SIGHUP, own)


def test_under_nohup_a_hangup_changes_nothing():
    with server_inheriting_for_sighup(signal.SIG_IGN) as server:
        server.process.send_signal(signal.SIGHUP)
        assert server.complete(max_tokens=500, ignore_eos=True)["choices"]
        assert server.http.get("/health").status_code == 200


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_streams_finish(stop):
    with server_inheriting_for_sighup(signal.SIG_DFL) as server:
        request = {"model": MODEL, "messages": HELLO, "n": 8, "max_tokens": 1000, "extra_body": {"ignore_eos": True}}
        with server.client.chat.completions.with_streaming_response.create(**request, stream=True) as stream:
            server.process.send_signal(stop)
            wait_for(lambda: server.http.get("/health").status_code == 503)
            server.refusal(status=503, messages=HELLO)
            assert stream.text().count('"length"') == 8
        assert server.process.wait(30) == 0


def test_streams_past_the_drain_deadline_end_with_an_error():
    with Server("qwen2", "--drain-timeout", 0, "--max-num-seqs", 1) as server:
        stream = server.client.chat.completions.create(model=MODEL, messages=HELLO, stream=True, extra_body=ENDLESS)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="stopped before"):
            list(stream)
        assert server.process.wait(30) == 0


def test_metrics_count_what_was_served(tiny):
    names = ["vllm:generation_tokens_total", "vllm:inter_token_latency_seconds_count", "vllm:request_success_total"]
    wait_until_idle(tiny)
    before = [tiny.metric(name) for name in names]
    tiny.complete(n=2, max_tokens=5, ignore_eos=True)
    wait_until_idle(tiny)
    assert [tiny.metric(name) - old for name, old in zip(names, before, strict=True)] == [10, 8, 2]
    for line in tiny.http.get("/metrics").text.splitlines():
        assert re.fullmatch(r'# (HELP|TYPE) \S+ .+|[\w:]+\{(\w+="[^"]*",?)+\} [\d.]+', line)


def test_a_port_in_use_is_named(tiny):
    result = run("serve", "tests/fixtures/qwen2", "--port", tiny.port)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{tiny.port}" in result.stderr
