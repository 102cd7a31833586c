"""windlass run-batch."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import BINARY, FIXTURES, HELLO, MODEL, Server, run, wait_for

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def line(name, url=COMPLETIONS, **body):
    body = body or {"prompt": f"Tide {name}", "max_tokens": 4, "temperature": 0}
    return json.dumps({"custom_id": str(name), "method": "POST", "url": url, "body": {"model": MODEL} | body})


def arguments(folder, *flags, model="qwen2"):
    files = ["-i", folder / "in.jsonl", "-o", folder / "out.jsonl"]
    return [
        "run-batch",
        *files,
        "--model",
        FIXTURES / model,
        "--served-model-name",
        MODEL,
        "--device",
        "cpu",
        "--threads",
        1,
        *flags,
    ]


def write(folder, lines):
    (folder / "in.jsonl").write_text("".join(text + "\n" for text in lines))


def answers(folder, *flags, **options):
    result = run(*arguments(folder, *flags, **options))
    assert result.returncode == 0, result.stderr
    return [json.loads(text) for text in (folder / "out.jsonl").read_bytes().splitlines()]


def failure(folder):
    result = run(*arguments(folder))
    assert result.returncode == 1
    return result.stderr


def texts(answered):
    return [(answer["custom_id"], answer["response"]["body"]["choices"][0]["text"]) for answer in answered]


def test_answers_are_the_servers_and_in_order(tiny, tmp_path):
    greedy = {"temperature": 0, "ignore_eos": True}
    requests = [
        (CHAT, "choices", {"messages": HELLO, "max_tokens": 60} | greedy),
        (COMPLETIONS, "choices", {"prompt": ["a", "b"], "max_tokens": 2, "logprobs": 1} | greedy),
        ("/v1/messages", "content", {"messages": HELLO, "max_tokens": 3} | greedy),
        ("/v1/responses", "usage", {"input": "Tide", "max_output_tokens": 3, "cache_salt": "new"} | greedy),
    ]
    write(tmp_path, [line(index, url, **body) for index, (url, _, body) in enumerate(requests)])
    assert "100% of 4 requests" in run(*arguments(tmp_path)).stderr
    for index, (answer, (url, key, body)) in enumerate(zip(answers(tmp_path), requests, strict=True)):
        assert (answer["custom_id"], answer["error"], answer["response"]["status_code"]) == (str(index), None, 200)
        assert answer["response"]["body"][key] == tiny.post(url, **body)[key]


@pytest.mark.parametrize(
    ("model", "requests"),
    [
        ("bert", [("/v1/embeddings", "data", {"input": ["ebb", "flow"]})]),
        (
            "xlm_roberta_pairs",
            [
                ("/v1/score", "data", {"text_1": "tide", "text_2": ["ebb", "flow"]}),
                ("/v1/rerank", "results", {"query": "tide", "documents": ["ebb", "flow"]}),
            ],
        ),
    ],
)
def test_retrieval_lines(tmp_path, model, requests):
    write(tmp_path, [*(line(url, url, **body) for url, _, body in requests), line("generate")])
    *answered, refused = answers(tmp_path, model=f"retrieval/{model}")
    assert "does not generate text" in refused["error"]["message"]
    with Server(f"retrieval/{model}") as server:
        for answer, (url, key, body) in zip(answered, requests, strict=True):
            assert answer["response"]["body"][key] == server.post(url, **body)[key]


def test_a_bad_line_gets_its_own_error(tmp_path):
    good = json.loads(line("good"))
    bad = [
        ('{"custom_id": "cut", ', None, 400, "not usable JSON"),
        ("[]", None, 400, "not an object"),
        (json.dumps(good | {"custom_id": None}), None, 400, "'custom_id' is required"),
        (json.dumps(good | {"body": None}), "good", 400, "'body' is required"),
        (json.dumps(good | {"method": "GET"}), "good", 400, "must be POST"),
        (line("route", "/v1/images"), "route", 404, "no route"),
        (line("page", "/"), "page", 404, "no route"),
        (line("health", "/health"), "health", 405, "takes GET"),
        (line("stream", prompt="a", stream=True), "stream", 400, "'body.stream'"),
        (line("model", prompt="a", model="other"), "model", 404, "does not exist"),
        (line("field", "/v1/messages", messages=HELLO), "field", 400, "'max_tokens' is required"),
        (line("long", prompt="x" * 200_000), None, 413, "--max-body-bytes"),
    ]
    write(tmp_path, ["", *(text for text, *_ in bad), line("good")])
    *errors, last = answers(tmp_path, "--max-body-bytes", "100k")
    assert (last["custom_id"], last["error"]) == ("good", None)
    for number, (answer, (_, name, status, words)) in enumerate(zip(errors, bad, strict=True), 2):
        assert (answer["custom_id"], answer["response"]["status_code"], answer["error"]["line"]) == (
            name,
            status,
            number,
        )
        assert words in answer["error"]["message"]


def test_a_file_as_any_editor_saves_it(tmp_path):
    a, b, c = (line(name) for name in "abc")
    write(tmp_path, [a, b, c])
    expected = texts(answers(tmp_path))
    for text in [f"\ufeff{a}\r\n\r\n \t\r\n{b} \r\n\ufeff{c}", f"{a}\r{b}\r{c}\r\r"]:
        (tmp_path / "in.jsonl").write_bytes(text.encode())
        assert texts(answers(tmp_path)) == expected  # as a job that has finished
        (tmp_path / "out.jsonl").unlink()
        assert texts(answers(tmp_path)) == expected
    (tmp_path / "in.jsonl").write_text(a, "utf-16")
    assert "save it as UTF-8" in failure(tmp_path)


def test_a_killed_job_goes_on_where_it_was(tmp_path):
    write(tmp_path, [line(name) for name in range(300)])
    expected, output = texts(answers(tmp_path)), tmp_path / "out.jsonl"
    output.unlink()
    # Through a pipe that is left open, the job cannot finish before it is killed.
    command = [BINARY, *map(str, arguments(tmp_path, "--max-num-seqs", 2, "--input-file", "/dev/stdin"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        job.stdin.write("".join(line(name) + " " * 1000 + "\n" for name in range(150)).encode())
        job.stdin.flush()
        wait_for(lambda: output.exists() and output.read_bytes().count(b"\n") >= 50)
        assert "another run-batch" in failure(tmp_path)
        job.kill()
    kept = output.read_bytes()
    assert texts(answers(tmp_path)) == expected
    assert output.read_bytes().startswith(kept)

    finished = output.read_bytes()
    last = finished.rindex(b"\n", 0, -1) + 1
    for size in [last + 5, last + 80, len(finished) - 1]:
        output.write_bytes(finished[:size])
        assert texts(answers(tmp_path)) == expected
        assert output.read_bytes().startswith(finished[:last])


def test_a_file_that_holds_anything_else_is_left_alone(tmp_path):
    write(tmp_path, [line("a"), line("b")])
    answers(tmp_path)
    output = tmp_path / "out.jsonl"
    answered = output.read_bytes()
    for requests, held in [
        ([line("a"), line("b", prompt="Changed")], answered),
        ([line("a")], answered),
        ([line("a")], b"Notes"),
    ]:
        write(tmp_path, requests)
        output.write_bytes(held)
        assert "Remove the file, or name another" in failure(tmp_path)
        assert output.read_bytes() == held


def test_a_full_queue_is_no_error(tmp_path):
    write(tmp_path, [line(name, prompt=["a", "b", "c"], max_tokens=8) for name in range(40)])
    assert [answer["error"] for answer in answers(tmp_path, "--max-num-seqs", 2, "--max-queued-requests", 1)] == [
        None
    ] * 40


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak_kibibytes(count):
        with (tmp_path / "in.jsonl").open("w") as file:
            file.writelines(line(name, prompt="a", max_tokens=1, user="x" * 1000) + "\n" for name in range(count))
        (tmp_path / "out.jsonl").unlink(missing_ok=True)
        # Not from getrusage, whose figure begins at this process's size.
        job, peak = subprocess.Popen([BINARY, *map(str, arguments(tmp_path))]), 0
        while job.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.02)
        assert (job.returncode, peak > 0) == (0, True)
        return peak

    short, long = peak_kibibytes(5000), peak_kibibytes(100_000)
    print(f"{short} KiB, then {long} KiB")
    assert long < short + 10_000
