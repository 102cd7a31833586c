#!/usr/bin/env python3
"""Starts a server on each tiny model in turn, with speculation on and a KV pool small enough to preempt, and sends it
mixed text and image requests with random disconnects. Fails if a request is lost, an answer differs from that of a
server that does not speculate, a page leaks or memory keeps growing."""

import argparse
import base64
import http.client
import io
import json
import math
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
ASKINGS = 10  # of each question
QUESTIONS = 500  # at most, at a time
PATIENCE = 300  # seconds
MOST_GROWTH = 0.05  # of resident memory, after warm-up
WORD_LISTS = 400  # of 1,000 words each: more than 16 threads' tokenizers keep


class Fixture(NamedTuple):
    pool: str
    speculation: dict[str, Any]


# A random drafter does not pay, so the engine is told to use it anyway.
ALWAYS = {"num_speculative_tokens": 2, "adaptive": False}
FIXTURES = {
    "qwen2_5_vl": Fixture("768K", {}),  # dense
    "qwen3_vl_moe": Fixture("768K", {}),  # experts
    "gemma3": Fixture("768K", {}),  # windows
    "qwen3_5": Fixture("6M", {}),  # recurrent
    "qwen3_5_moe_mtp": Fixture("6M", ALWAYS),  # recurrent, with experts and an MTP head
    "qwen2_vl": Fixture("1536K", ALWAYS | {"model": str(ROOT / "tests/fixtures/qwen2_5_vl")}),  # a draft model
}
# With so few tokens to choose from, replies repeat themselves and guesses are often right.
NARROWINGS: list[dict[str, Any]] = [
    {"logit_bias": {"40": 100, "41": 100}},
    {"allowed_token_ids": [50, 51, 52]},
    {"structured_outputs": {"regex": "(ab|cd|efg){40}"}},
]

# For each choice, its tokens and their logprobs.
Answer = dict[int, list[tuple[int, float]]]


def picture(rng: random.Random) -> dict[str, Any]:
    size = (rng.randint(30, 150), rng.randint(30, 150))
    file = io.BytesIO()
    Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize(size).save(file, rng.choice(["PNG", "JPEG"]))
    return {"type": "image_url", "image_url": {"url": "data:;base64," + base64.b64encode(file.getvalue()).decode()}}


def question(number: int, reply_lengths: list[int]) -> dict[str, Any]:
    """Seeded, so that on the CPU it has exactly one right answer."""
    rng = random.Random(number)
    text = {"type": "text", "text": "".join(rng.choices("abcdefgh ", k=rng.randint(1, 60)))}
    return {
        "messages": [
            {"role": "system", "content": f"Prefix {rng.randrange(4)}, shared by a quarter of all requests."},
            {"role": "user", "content": [*(picture(rng) for _ in range(rng.choice([0, 0, 1, 1, 2]))), text]},
        ],
        "max_tokens": rng.randint(1, rng.choice(reply_lengths)),
        "ignore_eos": rng.random() < 0.5,
        "n": rng.choice([1, 1, 1, 3]),
        "seed": number,
        "temperature": rng.choice([0, 1]),
        "repetition_penalty": rng.choice([1, 1.2]),
        "logprobs": True,
        "return_token_ids": True,
    } | rng.choice([{}, {}, {}, {}, {}, *NARROWINGS])


class Server:
    def __init__(self, command: list[str], log: Path) -> None:
        with log.open("w") as file:
            self.process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", "0"], stderr=file)
        while not (ready := re.search(r"http://127\.0\.0\.1:(\d+)", log.read_text())):
            if self.process.poll() is not None:
                sys.exit(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        self.port = int(ready[1])

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask(self, body: dict[str, Any], leave_after: int | None = None) -> Answer:
        """Hangs up after `leave_after` events, if that is given. Otherwise raises unless every choice finishes."""
        answer: Answer = {}
        finished = 0
        with self.connect() as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps(body))
            if leave_after == 0:
                return answer
            with connection.getresponse() as response:
                lines = (line[6:] for line in response if line.startswith(b"data: {"))
                for count, data in enumerate(lines if body.get("stream") else [response.read()], 1):
                    for choice in json.loads(data)["choices"]:
                        scores = [item["logprob"] for item in (choice.get("logprobs") or {}).get("content") or []]
                        tokens = zip(choice.get("token_ids") or [], scores, strict=True)
                        answer.setdefault(choice["index"], []).extend(tokens)
                        finished += choice["finish_reason"] is not None
                    if count == leave_after:
                        return answer
        if finished != body["n"]:
            raise ValueError(f"{finished} of {body['n']} choices finished")
        return answer

    def tokenize_new_words(self, number: int) -> None:
        """Every other list comes with a picture, which sends it to other threads."""
        rng = random.Random(f"words {number}")
        words = {"type": "text", "text": " ".join("".join(rng.choices("abcdefgh", k=7)) for _ in range(1000))}
        content = [picture(rng), words] if number % 2 else [words]
        with self.connect() as connection:
            connection.request("POST", "/tokenize", json.dumps({"messages": [{"role": "user", "content": content}]}))
            response = connection.getresponse()
            if response.status != 200:
                raise ValueError(response.read().decode())

    def metric(self, name: str) -> float:
        with self.connect() as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        return float(next(line for line in lines if line.startswith(f"vllm:{name}{{")).split()[-1])

    def lets_go(self) -> bool:
        deadline = time.monotonic() + 30
        while any(
            self.metric(name) for name in ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
        ):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def resident_mib(self) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return int(next(line for line in lines if line.startswith("VmRSS")).split()[1]) / 1024


@contextmanager
def running(binary: Path, fixture: str, speculation: str, faults: list[str]) -> Iterator[Server]:
    command = [str(binary), "serve", str(ROOT / "tests/fixtures" / fixture), "--device", "cpu"]
    command += ["--kv-cache-memory-bytes", FIXTURES[fixture].pool, "--max-num-batched-tokens", "61"]
    command += ["--image-cache-memory-bytes", "256K"]  # full within the warm-up, so that images are evicted too
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        server = Server([*command, "--speculative-config", speculation], log)
        try:
            yield server
            server.process.terminate()
            if server.process.wait(PATIENCE) != 0:
                faults.append(f"the server's exit code was {server.process.returncode}")
        finally:
            server.process.kill()
            text = log.read_text()
            if report := re.search(r"^.*(Sanitizer|runtime error)", text, re.MULTILINE):
                print(text[report.start() :][:20000], file=sys.stderr)
                faults.append("a sanitizer reported an error")


def send(server: Server, body: dict[str, Any], right: Answer, index: int) -> str:
    rng = random.Random(f"request {index}")
    leave_after = rng.randrange(8) if rng.random() < 0.2 else None
    try:
        answer = server.ask(body | {"stream": rng.random() < 0.7}, leave_after)
    except (OSError, http.client.HTTPException, KeyError, ValueError) as error:
        return f"lost ({error!r})"
    if leave_after is None:
        return "answered" if answer == right else "wrong"
    return "left" if all(tokens == right[choice][: len(tokens)] for choice, tokens in answer.items()) else "wrong"


def soak(server: Server, plain: Server, requests: int, options: argparse.Namespace) -> list[str]:
    """In rounds, each with new questions, so that this script's own memory does not grow."""
    outcomes: Counter[str] = Counter()
    memory = []
    each = min(QUESTIONS, max(1, requests // ASKINGS))
    with ThreadPoolExecutor(options.concurrency) as pool:
        if not options.ignore_memory:
            # Each thread keeps the first 10,000 words that it tokenizes, which questions alone are slow to supply.
            list(pool.map(server.tokenize_new_words, range(WORD_LISTS)))
        for first in range(0, requests, each * ASKINGS):
            questions = [question(first + number, options.reply_lengths) for number in range(each)]
            right = [plain.ask(body | {"cache_salt": f"alone {body['seed']}"}) for body in questions]
            indices = range(first, min(requests, first + each * ASKINGS))
            sent = [pool.submit(send, server, questions[i % each], right[i % each], i) for i in indices]
            for done, outcome in enumerate(sent, 1):
                outcomes[outcome.result()] += 1
                if done % each == 0:
                    memory.append(server.resident_mib())
            print(f"{indices.stop} requests: {dict(outcomes)}, {server.resident_mib():.1f} MiB resident", flush=True)

    names = ["num_preemptions", "prefix_cache_hits", "spec_decode_num_draft_tokens", "spec_decode_num_accepted_tokens"]
    preemptions, hits, drafted, accepted = (server.metric(f"{name}_total") for name in names)
    print(f"{preemptions:.0f} preemptions, {hits:.0f} tokens from the prefix cache")
    print(f"{accepted:.0f} of {drafted:.0f} guesses accepted", flush=True)
    checks = {
        "requests were lost or answered wrongly": set(outcomes) <= {"answered", "left"},
        "nothing was preempted": preemptions > 0,
        "the prefix cache was never hit": hits > 0,
        "no guess was accepted": accepted > 0,
        "pages or requests are still held": server.lets_go(),
        "memory grew after warm-up": options.ignore_memory
        or memory[-1] <= memory[len(memory) // 3] * (1 + MOST_GROWTH),
    }
    return [fault for fault, held in checks.items() if not held]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=ROOT / "build/windlass")
    parser.add_argument("--fixture", nargs="+", choices=[*FIXTURES, "all"], default=["qwen2_5_vl"])
    parser.add_argument("--requests", type=int, default=20000, help="shared out among the fixtures")
    parser.add_argument("--concurrency", type=int, default=24)
    # Admission leaves a page to spare for each sequence, so it takes long replies to fill the pool.
    lengths = "a reply's limit is drawn from 1 up to one of these (%(default)s)"
    parser.add_argument("--reply-lengths", type=int, nargs="+", default=[48, 48, 48, 160, 800], help=lengths)
    parser.add_argument("--ignore-memory", action="store_true", help="for sanitizers, which hold on to freed memory")
    options = parser.parse_args()
    fixtures = list(FIXTURES) if "all" in options.fixture else options.fixture

    failures = []
    for fixture in fixtures:
        print(fixture, flush=True)
        faults: list[str] = []
        with (
            running(options.binary, fixture, json.dumps(FIXTURES[fixture].speculation), faults) as server,
            running(options.binary, fixture, "off", faults) as plain,
        ):
            faults += soak(server, plain, math.ceil(options.requests / len(fixtures)), options)
        failures += [f"{fixture}: {fault}" for fault in faults]
    sys.exit("Failed: " + "; ".join(failures) if failures else None)


if __name__ == "__main__":
    main()
