#!/usr/bin/env python3
"""Times requests over HTTP against llama-server, on a real model."""

import argparse
import base64
import contextlib
import mimetypes
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import FORMATS, GGUF_TYPES, output_of, post, print_header, print_row, serving, windlass_server

# Requests at once, and each one's tokens in and out.
CASES = {
    "One prompt of 1,024": (1, 1024, 1),
    "One reply of 128": (1, 8, 128),
    "16 at once, 128 in and 64 out": (16, 128, 64),
}


def complete(address: str, requests: int, prompt: int, reply: int) -> None:
    def one(_: int) -> None:
        tokens = random.choices(range(1000, 30000), k=prompt)  # never the same, so no cache helps
        body = {"prompt": tokens, "max_tokens": reply, "temperature": 0, "ignore_eos": True}
        usage = post(f"{address}/v1/completions", body)["usage"]
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (prompt, reply):
            raise SystemExit(f"{address} did other work than asked: {usage}")

    with ThreadPoolExecutor(requests) as pool:
        list(pool.map(one, range(requests)))


def describe(address: str, image: Path) -> int:
    """Asks for the first token of a description, and returns the prompt's length."""
    url = f"data:{mimetypes.guess_type(image)[0]};base64,{base64.b64encode(image.read_bytes()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Describe this."}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
    return post(f"{address}/v1/chat/completions", body)["usage"]["prompt_tokens"]


def seconds_for(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def peer_server(options: argparse.Namespace, weights: str) -> contextlib.AbstractContextManager[str]:
    file = options.gguf if weights == "bf16" else options.gguf.with_suffix(f".{weights}.gguf")
    if not file.exists():
        output_of(options.llama / "llama-quantize", options.gguf, file, GGUF_TYPES[weights])
    flags = ["--mmproj", options.mmproj, "-c", 4096] if options.image else ["-np", 16, "-c", 16 * 1280]
    return serving(options.llama / "llama-server", "-m", file, "-t", options.threads, "--cache-ram", 0, *flags)


def compare(options: argparse.Namespace, weights: str, addresses: list[str]) -> None:
    def report(case: str, own: float, peer: float) -> None:
        print_row(weights, case, f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}×")

    for address in addresses:  # in text: with a tower, llama-server refuses token ids
        post(f"{address}/v1/completions", {"prompt": "Warm up.", "max_tokens": 2})
    if options.image:  # once, since both would then answer from their caches
        lengths = []
        seconds = [seconds_for(lambda to: lengths.append(describe(to, options.image)), to) for to in addresses]
        return report(f"First token for an image ({lengths[0]} and {lengths[1]} prompt tokens)", *seconds)
    for case, sizes in CASES.items():
        rounds = [[seconds_for(complete, address, *sizes) for address in addresses] for _ in range(options.rounds)]
        report(case, *(statistics.median(times) for times in zip(*rounds, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's build/bin")
    parser.add_argument("--gguf", type=Path, required=True, help="the model, converted by llama.cpp in bf16")
    parser.add_argument("--image", type=Path, help="time the first token for this picture instead")
    parser.add_argument("--mmproj", type=Path, help="the converted vision tower, for --image")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the servers take turns, and medians are reported")
    options = parser.parse_args()
    if options.image and not options.mmproj:
        parser.error("--image needs --mmproj")

    print_header(["Weights", "Seconds", "Windlass", "llama-server", "Speed"])
    for weights in options.formats:
        with (
            windlass_server(options.windlass, options.model, weights, "--threads", options.threads) as own,
            peer_server(options, weights) as peer,
        ):
            compare(options, weights, [own, peer])


if __name__ == "__main__":
    main()
