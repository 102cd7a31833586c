#!/usr/bin/env python3
"""Times a GPU with speculation on and off, on a shape with dummy weights.

Such weights repeat themselves, so the rate of acceptance is set: requests pin their token, and the synthetic drafter
spoils a share of its guesses. Other flags go to every `windlass` command that loads a model.
"""

import argparse
import json
import re
import statistics
from typing import NamedTuple

from bench_gpu import Bench
from serving import ROOT, fetch

PINNED = {"temperature": 0, "logit_bias": {"7": 100}}


class Case(NamedTuple):
    drafter: dict[str, object]
    body: dict[str, object]
    concurrencies: list[int]


CASES = {
    "accepted": Case({"method": "synthetic", "acceptance_rate": 0.7}, PINNED, [1, 16]),
    "rejected": Case({"method": "synthetic", "acceptance_rate": 0}, PINNED, [1, 128]),
    "random": Case({"method": "ngram"}, {"temperature": 2}, [1, 128]),
}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def time_steps(bench: Bench, shape: str) -> None:
    report = bench.run("step", bench.shape(shape), *bench.flags, "--decode", 1, "--drafts", "0,4,8,15", "--no-limits")
    plain, *drafted = report["results"]
    print(f"{report['device']} ({report['kernels']}): a plain step takes {1e3 * plain['seconds']:.2f} ms")
    for result in drafted:
        print(f"One that checks {result['drafts']} drafts: {result['seconds'] / plain['seconds']:.3f}×", flush=True)


def counts(url: str) -> list[float]:
    text = fetch(f"{url}/metrics")
    names = ["drafts", "draft_tokens", "accepted_tokens"]
    return [float(re.findall(rf"^vllm:spec_decode_num_{name}_total\S* (\S+)", text, re.M)[0]) for name in names]


def compare(bench: Bench, off: str, on: str, name: str, concurrency: int, options: argparse.Namespace) -> None:
    workload = f"--token-ids --input-len 128 --output-len {options.tokens} --extra-body {compact(CASES[name].body)}"
    workload += f" --concurrency {concurrency} --requests {concurrency} --warmups 0"
    before = counts(on)
    rounds = [
        [bench.load(url, f"{workload} --seed {seed}")["output_tokens_per_second"] for url in (off, on)]
        for seed in range(options.rounds)
    ]
    plain, drafted = map(statistics.median, zip(*rounds, strict=True))
    drafts, checked, accepted = (now - then for now, then in zip(counts(on), before, strict=True))
    counted = f"{drafts:.0f} | {checked:.0f} | {accepted:.0f}"
    print(
        f"| {name} | {concurrency} | {plain:,.1f} | {drafted:,.1f} | {drafted / plain:.3f}× | {counted} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--windlass", default=str(ROOT / "build" / "windlass"))
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--shape", default="qwen2.5-7b", help="a folder of configs/shapes")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--tokens", type=int, default=512, help="in each reply")
    parser.add_argument("--rounds", type=int, default=3, help="the two take turns, and medians are reported")
    options, flags = parser.parse_known_args()
    bench = Bench(options.windlass, ROOT / "configs" / "shapes", options.device, flags)

    time_steps(bench, options.shape)
    print("\n| Guesses | At once | Off | On | Gain | Drafts | Their tokens | Accepted |\n" + "|---" * 8 + "|")
    shape, sizes = bench.shape(options.shape), "--kv-cache-memory-bytes 6G --max-model-len 4096"
    with bench.serve(shape, f"{sizes} --speculative-config off") as off:
        for name in options.cases:
            with bench.serve(shape, f"{sizes} --speculative-config {compact(CASES[name].drafter)}") as on:
                for concurrency in CASES[name].concurrencies:
                    compare(bench, off, on, name, concurrency, options)


if __name__ == "__main__":
    main()
