#!/usr/bin/env python3
"""Measures how much quantising raises a model's perplexity, through completions' `echo` and `logprobs`."""

import argparse
import math
import statistics
from pathlib import Path

from common import FORMATS, post, print_header, print_row, windlass_server

PIECE = 2000  # characters, which is about 500 tokens
CASES = {weights: [weights] for weights in FORMATS} | {"bf16, fp8 KV cache": ["bf16", "--kv-cache-dtype", "fp8"]}


def perplexity(address: str, text: str) -> float:
    logprobs = []
    for start in range(0, len(text), PIECE):
        body = {"prompt": text[start : start + PIECE], "max_tokens": 0, "echo": True, "logprobs": 0}
        logprobs += post(f"{address}/v1/completions", body)["choices"][0]["logprobs"]["token_logprobs"][1:]
    return math.exp(-statistics.fmean(logprobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+", help="UTF-8 files")
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--characters", type=int, default=20_000, help="how much of each file to read")
    options = parser.parse_args()
    texts = [path.read_text(encoding="utf-8-sig")[: options.characters] for path in options.texts]

    print_header(["Weights", *(path.name for path in options.texts)])
    exact: list[float] = []
    for name, (weights, *flags) in CASES.items():
        with windlass_server(options.windlass, options.model, weights, *flags) as address:
            values = [perplexity(address, text) for text in texts]
        exact = exact or values
        print_row(name, *(f"{value:.2f} ({value / base:.3f}×)" for value, base in zip(values, exact, strict=True)))


if __name__ == "__main__":
    main()
