#!/usr/bin/env python3
"""Measures what `fuse_rope`, and all the optional passes together, gain.

Usage: scripts/bench_passes.py MODEL [--windlass PATH] [--rounds N] [flags of `windlass bench step`]
"""

import argparse
import json
import subprocess
from typing import Any


def run(*command: str) -> Any:
    return json.loads(subprocess.run([*command, "--format", "json"], check=True, stdout=subprocess.PIPE).stdout)


def step_name(result: dict[str, Any]) -> str:
    size = {"decode": f"×{result['batch']}", "prefill": result["length"], "vision": result.get("image")}
    return f"{result['kind']} {size[result['kind']]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--windlass", default="build/windlass")
    parser.add_argument("--rounds", type=int, default=3)
    options, bench_flags = parser.parse_known_args()

    passes = {report["name"] for report in run(options.windlass, "graph", options.model, "--device", "cpu")["passes"]}
    variants = {"all": [], "no rope": ["--disable-pass", "fuse_rope"], "none": ["--disable-pass", ",".join(passes)]}

    # Variants take turns, so that a machine's slow spell does not fall on one of them.
    best: dict[str, dict[str, float]] = {}
    for _ in range(options.rounds):
        for variant, flags in variants.items():
            report = run(options.windlass, "bench", "step", options.model, "--no-limits", *bench_flags, *flags)
            for result in report["results"]:
                rates = best.setdefault(step_name(result), {})
                rates[variant] = max(rates.get(variant, 0), result["best_tokens_per_second"])

    print(f"{report['device']} ({report['kernels']}), {report['dtype']}\n")
    print("| Step | Tokens/s | Gain from `fuse_rope` | Gain from all passes |\n|---|---|---|---|")
    for name, rates in best.items():
        fused = rates["all"]
        print(f"| {name} | {fused:,.1f} | {fused / rates['no rope']:.2f}× | {fused / rates['none']:.2f}× |")


if __name__ == "__main__":
    main()
