#!/usr/bin/env python3
"""Times replies with speculation on and off: a page of code copied with one edit, and free text."""

import argparse
import inspect
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import FORMATS, post, print_header, print_row, windlass_server

PAGE = inspect.getsource(post) + "\n\n" + inspect.getsource(windlass_server) + "\n\n" + inspect.getsource(print_header)
EDIT = f"Rename `body` to `payload` in this code, and write all of it out again:\n\n```python\n{PAGE}```"
SUBJECTS = "tides volcanoes chess glaciers jazz bees Rome deserts bridges coffee comets sleep ink whales maps salt"
FREE = [f"Write a long essay about {subject}." for subject in SUBJECTS.split()]
CASES = {
    "Copying code": ([EDIT], 240, 0.0),
    "Free text": (FREE[:1], 128, 0.7),
    "Free text, greedy": (FREE[1:2], 128, 0.0),
    "Free text, 16 at once": (FREE, 64, 0.7),
}


def rate(address: str, prompts: list[str], length: int, temperature: float, seed: int) -> tuple[float, list[str]]:
    """Tokens a second, and the replies. The prompts are in the prefix cache by then."""

    def ask(prompt: str, tokens: int) -> tuple[int, str]:
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "seed": seed}
        reply = post(f"{address}/v1/chat/completions", body | {"temperature": temperature})
        return reply["usage"]["completion_tokens"], reply["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda prompt: ask(prompt, 1), prompts))
        start = time.perf_counter()
        counts, texts = zip(*pool.map(lambda prompt: ask(prompt, length), prompts), strict=True)
        return sum(counts) / (time.perf_counter() - start), list(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["bf16", "q4"])
    parser.add_argument("--rounds", type=int, default=3, help="the two take turns, and medians are reported")
    parser.add_argument("--draft-model", help="such as HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    config = json.dumps({"model": options.draft_model} if options.draft_model else {})

    print_header(["Weights", "Tokens per second", "Off", "On", "Gain"])
    for weights in options.formats:
        with (
            windlass_server(options.windlass, options.model, weights) as off,
            windlass_server(options.windlass, options.model, weights, "--speculative-config", config) as on,
        ):
            for case in options.cases:
                rounds = []
                for seed in range(options.rounds):
                    (plain, expected), (drafted, texts) = (rate(address, *CASES[case], seed) for address in (off, on))
                    if texts != expected:
                        raise SystemExit(f"{case}: the replies differ")
                    rounds.append((plain, drafted, drafted / plain))
                plain, drafted, gain = map(statistics.median, zip(*rounds, strict=True))
                print_row(weights, case, f"{plain:.1f}", f"{drafted:.1f}", f"{gain:.2f}×")


if __name__ == "__main__":
    main()
