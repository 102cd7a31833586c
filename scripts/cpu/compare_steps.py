#!/usr/bin/env python3
"""Times prefill and decode steps against llama.cpp and ik_llama.cpp, on a shape with random weights, a real model,
or GGUF files that all three read.

A mixture of experts needs varied tokens. Windlass and llama.cpp draw them at random, but ik_llama.cpp's batched-bench
feeds token 0 unless it is changed to do the same (docs/performance.md).
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from common import FORMATS, format_flags, output_of, print_header, print_row
from random_gguf import write_random_gguf

PROMPT = 512
CONTEXT = 32
STEPS = 16
CASES = [f"Prefill of {PROMPT}", "Decode ×1", "Decode ×16"]


def bench_step(options: argparse.Namespace, weights: str, *flags: object) -> list[dict[str, Any]]:
    model = [options.model] if options.model else [options.shape, "--load-format", "dummy"]
    command = [options.windlass, "bench", "step", *([weights] if options.gguf else [*model, *format_flags(weights)])]
    command += ["--device", "cpu", "--threads", options.threads, "--format", "json", "--context", CONTEXT]
    return json.loads(output_of(*command, *flags))["results"]


def time_windlass(options: argparse.Namespace, weights: str) -> list[float]:
    cases = ["--prefill", PROMPT, "--decode", "1,16", "--steps", STEPS]
    # The peers clear their caches as they start, and the warm-up touches ours.
    results = bench_step(options, weights, *cases, "--warmups", 1, "--repeats", 1, "--no-limits")
    results.sort(key=lambda result: (result["kind"] != "prefill", result["batch"]))
    return [result["tokens_per_second"] for result in results]


def share_of_bandwidth(options: argparse.Namespace, weights: str) -> float:
    """In short runs between plain reads, since a shared host's bandwidth changes by the second."""
    return bench_step(options, weights, "--decode", 1, "--steps", 4, "--repeats", 31)[0]["share_of_bandwidth"]


def time_peer(folder: Path, file: Path, threads: int, flags: list[str]) -> list[float]:
    def table(*sizes: object) -> list[list[str]]:
        command = [folder.resolve() / "llama-batched-bench", "-m", file.name, "-t", threads, "-tb", threads]
        # ik_llama.cpp prints its table among its errors, and leaves a log where it runs.
        text = output_of(*command, "-c", 4096, *flags, *sizes, with_errors=True, folder=file.parent)
        rows = [[cell.strip() for cell in line.strip("| ").split("|")] for line in text.splitlines() if line[:1] == "|"]
        return [row for row in rows if row[0].isdigit()]

    prefill_rate, decode_rate = 5, 7  # the columns S_PP and S_TG
    prefill = table("-npp", PROMPT, "-ntg", 1, "-npl", 1)
    decode = table("-npp", CONTEXT, "-ntg", STEPS, "-npl", "1,16")
    return [float(prefill[0][prefill_rate])] + [float(row[decode_rate]) for row in decode]


def gguf_file(options: argparse.Namespace, weights: str) -> Path:
    if options.gguf:
        return Path(weights).resolve()
    file: Path = options.files / f"{(options.model or options.shape).name}-{weights}.gguf"
    if not file.exists():
        if options.model:
            raise SystemExit(f"{file} is missing: make it with llama.cpp's convert_hf_to_gguf.py and llama-quantize")
        options.files.mkdir(parents=True, exist_ok=True)
        write_random_gguf(options.shape, weights, file)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--llama", type=Path, help="llama.cpp's build/bin")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's build/bin")
    parser.add_argument("--shape", type=Path, default="configs/shapes/qwen2.5-0.5b")
    parser.add_argument("--model", type=Path, help="real weights instead; --files must hold NAME-FORMAT.gguf")
    parser.add_argument("--gguf", nargs="+", help="files for every engine, in place of a shape and its formats")
    parser.add_argument("--files", type=Path, default="build/gguf", help="where the peers' weights are kept")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the engines take turns, and medians are reported")
    parser.add_argument("--no-bandwidth", action="store_true", help="skip measuring decode's share of the bandwidth")
    options = parser.parse_args()
    peers = [peer for peer in [("llama.cpp", options.llama, []), ("ik_llama.cpp", options.ik, ["-rtr"])] if peer[1]]

    print_header(["Weights", "Tokens per second", "Windlass", *(name for name, _, _ in peers), "Share of bandwidth"])
    for weights in options.gguf or options.formats:
        rounds, shares = [], []
        for _ in range(options.rounds):
            rates = time_windlass(options, weights)
            timed = (
                time_peer(folder, gguf_file(options, weights), options.threads, flags) for _, folder, flags in peers
            )
            rounds.append([rates, *timed])
            if not options.no_bandwidth:
                shares.append(share_of_bandwidth(options, weights))
        for index, case in enumerate(CASES):
            own, *others = (statistics.median(rates[index] for rates in engine) for engine in zip(*rounds, strict=True))
            ratios = (f"{rate:.1f} ({own / rate:.2f}×)" for rate in others)
            share = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})" if shares else ""
            print_row(Path(weights).stem, case, f"{own:.1f}", *ratios, share if index == 1 else "")


if __name__ == "__main__":
    main()
