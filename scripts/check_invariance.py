#!/usr/bin/env python3
"""Counts the different answers that one request gets alone, in crowds, from the prefix cache and after preemption.

It also scores each reply as part of a prompt, which takes other kernels than decoding it did. With --batch-invariant
every count must be 1. MODEL and all other flags go to `windlass serve`.
"""

import argparse
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from serving import ROOT, fetch, serving

VOCABULARY = 256  # which every model has
Answer = tuple[tuple[int, ...], tuple[float, ...]]


def complete(url: str, prompt: list[int], tokens: int, **fields: object) -> Any:
    body = {"prompt": prompt, "max_tokens": tokens, "seed": 1, "logprobs": 0, "ignore_eos": True}
    return json.loads(fetch(f"{url}/v1/completions", body | {"return_token_ids": True} | fields))["choices"][0]


def answer(url: str, prompt: list[int], tokens: int, salt: str) -> Answer:
    choice = complete(url, prompt, tokens, cache_salt=salt)
    return tuple(choice["token_ids"]), tuple(choice["logprobs"]["token_logprobs"])


def scored(url: str, prompt: list[int], reply: Answer) -> Answer:
    choice = complete(url, prompt + list(reply[0]), 0, echo=True)
    return reply[0], tuple(choice["logprobs"]["token_logprobs"][len(prompt) :])


def in_a_crowd(url: str, prompt: list[int], tokens: int, copies: int, chance: random.Random) -> set[Answer]:
    """Half of the copies can share their pages. Each comes among three other requests."""
    jobs = []
    for copy in range(copies):
        jobs.append((prompt, tokens, str(chance.random()) if copy % 2 else "shared"))
        for _ in range(3):
            other = chance.choices(range(VOCABULARY), k=chance.randint(1, len(prompt)))
            jobs.append((other, chance.randint(1, 2 * tokens), "shared"))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return set(list(pool.map(lambda job: answer(url, *job), jobs))[::4])


def metric(url: str, name: str) -> int:
    lines = fetch(f"{url}/metrics").splitlines()
    return int(sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}_total")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--windlass", default=str(ROOT / "build" / "windlass"))
    parser.add_argument("--prompt-lengths", default="20,500,1300")
    parser.add_argument("--reply-length", type=int, default=40)
    parser.add_argument("--copies", type=int, default=32)
    options, flags = parser.parse_known_args()
    chance = random.Random(0)
    counts = []
    with serving(options.windlass, *flags) as url:
        for length in map(int, options.prompt_lengths.split(",")):
            prompt = chance.choices(range(VOCABULARY), k=length)
            alone = answer(url, prompt, options.reply_length, "alone")
            crowded = {alone} | in_a_crowd(url, prompt, options.reply_length, options.copies, chance)
            counts += [len(crowded), len({alone, scored(url, prompt, alone)})]
            print(f"A prompt of {length}: {counts[-2]} alone or in a crowd, {counts[-1]} decoded or scored", flush=True)
        for name in ["num_preemptions", "prefix_cache_hits", "spec_decode_num_draft_tokens"]:
            print(f"{name}: {metric(url, name)}")
    sys.exit(max(counts) > 1)


if __name__ == "__main__":
    main()
