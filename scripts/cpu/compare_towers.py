#!/usr/bin/env python3
"""Times the first token for a picture in bf16 and in q8, and prints each one's description of it."""

import argparse
import base64
import mimetypes
import statistics
import time
from pathlib import Path

from common import post, print_header, print_row, windlass_server


def describe(address: str, image: Path, tokens: int) -> tuple[float, str]:
    url = f"data:{mimetypes.guess_type(image)[0]};base64,{base64.b64encode(image.read_bytes()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Describe this."}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens, "temperature": 0}
    start = time.perf_counter()
    reply = post(f"{address}/v1/chat/completions", body)
    return time.perf_counter() - start, reply["choices"][0]["message"]["content"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="each starts new servers, which have nothing cached")
    options = parser.parse_args()

    seconds: dict[str, list[float]] = {"bf16": [], "q8": []}
    texts = {}
    for weights in list(seconds) * options.rounds:
        with windlass_server(options.windlass, options.model, weights, "--threads", options.threads) as address:
            seconds[weights].append(describe(address, options.image, 1)[0])
            texts[weights] = describe(address, options.image, 24)[1]
    print_header(["Weights", "First token, s", "Speed", "Description"])
    for weights, times in seconds.items():
        speed = statistics.median(seconds["bf16"]) / statistics.median(times)
        spread = f"{statistics.median(times):.1f} ({min(times):.1f} to {max(times):.1f})"
        print_row(weights, spread, f"{speed:.2f}×", repr(texts[weights]))


if __name__ == "__main__":
    main()
