#!/usr/bin/env python3
"""Times `windlass run-batch` against the same requests over HTTP, in alternating rounds and without loading.

Usage: scripts/compare_batch.py MODEL [--requests N] [--max-tokens N] [--embed] [flags of both commands]
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import serving

WORDS = ["anchor", "berth", "cargo", "deck", "ebb", "flood", "gale", "harbour", "keel", "mast", "pier", "tide"]


def make_lines(options: argparse.Namespace) -> list[dict[str, Any]]:
    draw = random.Random(1)
    lines = []
    for index in range(options.requests):
        text = " ".join(draw.choices(WORDS, k=draw.randint(4, 24)))
        limits = {"max_tokens": draw.randint(1, options.max_tokens), "ignore_eos": True, "temperature": 0}
        chat = "/v1/chat/completions", {"messages": [{"role": "user", "content": text}]} | limits
        url, body = ("/v1/embeddings", {"input": text}) if options.embed else chat
        lines.append({"custom_id": str(index), "method": "POST", "url": url, "body": body})
    return lines


def time_batch(binary: str, arguments: list[str], lines: list[dict[str, Any]]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_text("".join(json.dumps(line) + "\n" for line in lines))
        command = [binary, "run-batch", *arguments, "-i", f"{folder}/in", "-o", f"{folder}/out"]
        log = subprocess.run(command, stderr=subprocess.PIPE, text=True).stderr
    if not (summary := re.search(r"requests in (\S+) s, 0 of them with an error", log)):
        raise SystemExit(log)
    return float(summary[1])


def time_http(binary: str, arguments: list[str], lines: list[dict[str, Any]], connections: int) -> float:
    pending = iter([(line["url"], json.dumps(line["body"]).encode()) for line in lines])

    def work(address: str) -> None:
        connection = http.client.HTTPConnection(address)
        for url, body in pending:
            connection.request("POST", url, body)
            reply = connection.getresponse()
            if (text := reply.read()) and reply.status != 200:
                raise SystemExit(text.decode())

    with serving(binary, *arguments) as url, ThreadPoolExecutor(connections) as pool:
        started = time.perf_counter()
        list(pool.map(work, [url.removeprefix("http://")] * connections))
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--windlass", default="build/windlass")
    parser.add_argument("--requests", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=32, help="each reply has from 1 to this many")
    parser.add_argument("--max-num-seqs", type=int, default=16, help="the client has twice as many connections")
    parser.add_argument("--embed", action="store_true", help="ask for embeddings instead of chats")
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()

    arguments = [options.model, "--max-num-seqs", str(options.max_num_seqs), *flags]
    lines, ratios = make_lines(options), []
    for _ in range(options.rounds):
        batch = time_batch(options.windlass, arguments, lines)
        served = time_http(options.windlass, arguments, lines, 2 * options.max_num_seqs)
        ratios.append(served / batch)
        print(f"run-batch {batch:.2f} s, HTTP {served:.2f} s: {ratios[-1]:.2f}×", flush=True)
    print(f"median {statistics.median(ratios):.2f}×")


if __name__ == "__main__":
    main()
