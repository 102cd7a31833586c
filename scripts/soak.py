#!/usr/bin/env python3
"""Starts a server on a tiny model, with a KV pool small enough to preempt, and sends it mixed text and image requests
with random disconnects. Fails if a request is lost or answered wrongly, a page leaks or memory keeps growing."""

import argparse
import base64
import http.client
import io
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
ASKINGS = 10  # of each question
PATIENCE = 300  # seconds
MOST_GROWTH = 0.05  # of resident memory, after warm-up

# Each fixture's pool. Their caches keep the whole context; a window beside it; and a recurrent state beside it.
POOLS = {"qwen2_5_vl": "768K", "gemma3": "768K", "qwen3_5": "6M"}

# For each choice, its tokens and their logprobs.
Answer = dict[int, list[tuple[int, float]]]


def picture(rng: random.Random) -> dict[str, Any]:
    size = (rng.randint(30, 150), rng.randint(30, 150))
    file = io.BytesIO()
    Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize(size).save(file, rng.choice(["PNG", "JPEG"]))
    return {"type": "image_url", "image_url": {"url": "data:;base64," + base64.b64encode(file.getvalue()).decode()}}


def question(number: int) -> dict[str, Any]:
    """Seeded, so that on the CPU it has exactly one right answer."""
    rng = random.Random(number)
    text = {"type": "text", "text": "".join(rng.choices("abcdefgh ", k=rng.randint(1, 60)))}
    return {
        "messages": [
            {"role": "system", "content": f"Prefix {rng.randrange(4)}, shared by a quarter of all requests."},
            {"role": "user", "content": [*(picture(rng) for _ in range(rng.choice([0, 0, 1, 1, 2]))), text]},
        ],
        # Admission leaves a page to spare for each sequence, so it takes long replies to fill the pool.
        "max_tokens": rng.randint(1, rng.choice([48, 48, 48, 160, 800])),
        "ignore_eos": rng.random() < 0.5,
        "n": rng.choice([1, 1, 1, 3]),
        "seed": number,
        "temperature": rng.choice([0, 1]),
        "repetition_penalty": rng.choice([1, 1.2]),
        "logprobs": True,
        "return_token_ids": True,
    }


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


def soak(server: Server, options: argparse.Namespace) -> list[str]:
    questions = [question(number) for number in range(max(1, options.requests // ASKINGS))]
    right = [server.ask(body | {"cache_salt": f"alone {number}"}) for number, body in enumerate(questions)]

    def send(index: int) -> str:
        rng = random.Random(f"request {index}")
        number = index % len(questions)
        leave_after = rng.randrange(8) if rng.random() < 0.2 else None
        try:
            answer = server.ask(questions[number] | {"stream": rng.random() < 0.7}, leave_after)
        except (OSError, http.client.HTTPException, KeyError, ValueError) as error:
            return f"lost ({error!r})"
        if leave_after is None:
            return "answered" if answer == right[number] else "wrong"
        begins_right = all(tokens == right[number][choice][: len(tokens)] for choice, tokens in answer.items())
        return "left" if begins_right else "wrong"

    outcomes: Counter[str] = Counter()
    memory = []
    with ThreadPoolExecutor(options.concurrency) as pool:
        for done, outcome in enumerate(pool.map(send, range(options.requests)), 1):
            outcomes[outcome] += 1
            if done % len(questions) == 0:
                memory.append(server.resident_mib())
                print(f"{done} requests: {dict(outcomes)}, {memory[-1]:.1f} MiB resident", flush=True)

    preemptions, hits = server.metric("num_preemptions_total"), server.metric("prefix_cache_hits_total")
    print(f"{preemptions:.0f} preemptions, {hits:.0f} tokens from the prefix cache")
    checks = {
        "requests were lost or answered wrongly": set(outcomes) <= {"answered", "left"},
        "nothing was preempted": preemptions > 0,
        "the prefix cache was never hit": hits > 0,
        "pages or requests are still held": server.lets_go(),
        "memory grew after warm-up": options.ignore_memory
        or memory[-1] <= memory[len(memory) // 3] * (1 + MOST_GROWTH),
    }
    return [fault for fault, held in checks.items() if not held]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=ROOT / "build/windlass")
    parser.add_argument("--fixture", choices=POOLS, default="qwen2_5_vl")
    parser.add_argument("--requests", type=int, default=20000)
    parser.add_argument("--concurrency", type=int, default=24)
    parser.add_argument("--ignore-memory", action="store_true", help="for sanitizers, which hold on to freed memory")
    options = parser.parse_args()
    command = [str(options.binary), "serve", str(ROOT / "tests/fixtures" / options.fixture), "--device", "cpu"]
    command += ["--kv-cache-memory-bytes", POOLS[options.fixture], "--max-num-batched-tokens", "61"]

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        server = Server(command, log)
        try:
            faults = soak(server, options)
            server.process.terminate()
            if server.process.wait(PATIENCE) != 0:
                faults.append(f"the server's exit code was {server.process.returncode}")
        finally:
            server.process.kill()
            text = log.read_text()
            if report := re.search(r"^.*(Sanitizer|runtime error)", text, re.MULTILINE):
                print(text[report.start() :][:20000], file=sys.stderr)
    if report:
        faults.append("a sanitizer reported an error")
    sys.exit("Failed: " + "; ".join(faults) if faults else None)


if __name__ == "__main__":
    main()
