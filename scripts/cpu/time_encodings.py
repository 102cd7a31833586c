#!/usr/bin/env python3
"""Times a shape with random weights in each encoding, and gives decode's share of the memory bandwidth."""

import argparse
import json
from pathlib import Path

from common import output_of, print_header, print_row
from random_gguf import write_random_gguf

NVFP4 = {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 4, "group_size": 16}}
# These are made from a config. Any other name is a GGUF type.
CHECKPOINTS = {
    "FP8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "NVFP4": {"quant_method": "modelopt", "config_groups": {"all": NVFP4}},
    "AWQ": {"quant_method": "awq", "bits": 4, "group_size": 128},
}


def model_in(options: argparse.Namespace, weights: str) -> list[object]:
    if weights in CHECKPOINTS:
        overrides = json.dumps({"quantization_config": CHECKPOINTS[weights]})
        return [options.shape, "--load-format", "dummy", "--hf-overrides", overrides]
    file = options.files / f"{options.shape.name}-{weights}.gguf"
    if not file.exists():
        options.files.mkdir(parents=True, exist_ok=True)
        write_random_gguf(options.shape, weights, file)
    return [file]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", help=f"GGUF types such as Q5_0, or {', '.join(CHECKPOINTS)}")
    parser.add_argument("--windlass", type=Path, default="build/windlass")
    parser.add_argument("--shape", type=Path, default="configs/shapes/qwen2.5-0.5b")
    parser.add_argument("--files", type=Path, default="build/gguf", help="where the GGUF files are kept")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    print_header(["Weights", "Prefill of 512", "Decode ×16", "Decode ×1", "Share of bandwidth at ×1"])
    for weights in options.weights:
        command = [options.windlass, "bench", "step", *model_in(options, weights), "--device", "cpu"]
        command += ["--threads", options.threads, "--format", "json", "--context", 32, "--steps", 4]
        batches = output_of(*command, "--prefill", 512, "--decode", 16, "--repeats", 1, "--no-limits")
        [alone] = json.loads(output_of(*command, "--decode", 1, "--repeats", 31))["results"]
        results = sorted(json.loads(batches)["results"], key=lambda result: result["kind"] != "prefill")
        rates = (f"{result['tokens_per_second']:.1f}" for result in [*results, alone])
        print_row(weights, *rates, f"{alone['share_of_bandwidth']:.0%}")


if __name__ == "__main__":
    main()
