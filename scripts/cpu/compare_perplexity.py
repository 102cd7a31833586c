#!/usr/bin/env python3
"""Compares the perplexity of GGUF files with llama.cpp's, on the tokens that `llama-perplexity` scores."""

import argparse
import math
import re
import statistics
from pathlib import Path

from common import output_of, post, print_header, print_row, serving

CHUNK = 512  # tokens, of which the second half is scored


def in_windlass(options: argparse.Namespace, file: Path) -> float:
    with serving(options.windlass, "serve", file, "--device", "cpu") as address:
        first = post(f"{address}/tokenize", {"prompt": ""})["tokens"]  # the token that opens a text, if there is one
        tokens = post(f"{address}/tokenize", {"prompt": options.text.read_text(encoding="utf-8-sig")})["tokens"]
        logprobs = []
        for start in range(0, options.chunks * CHUNK, CHUNK):
            chunk = first + tokens[start + len(first) : start + CHUNK]
            reply = post(f"{address}/v1/completions", {"prompt": chunk, "max_tokens": 0, "echo": True, "logprobs": 0})
            logprobs += reply["choices"][0]["logprobs"]["token_logprobs"][CHUNK // 2 + 1 :]
    return math.exp(-statistics.fmean(logprobs))


def in_llama_cpp(options: argparse.Namespace, file: Path) -> float:
    command = [options.llama / "llama-perplexity", "--model", file, "--file", options.text, "--no-escape"]
    text = output_of(*command, "--ctx-size", CHUNK, "--chunks", options.chunks, with_errors=True)
    if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", text)):
        raise SystemExit(f"llama-perplexity gave no estimate:\n{text[-500:]}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file, long enough for the chunks")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's build/bin")
    parser.add_argument("--chunks", type=int, default=8)
    options = parser.parse_args()

    print_header(["File", "Windlass", "llama.cpp", "Ratio"])
    for file in options.files:
        theirs, ours = in_llama_cpp(options, file), in_windlass(options, file)
        print_row(file.stem, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.3f}×")


if __name__ == "__main__":
    main()
