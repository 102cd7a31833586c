#!/usr/bin/env python3
"""Measures the GPU tables of docs/performance.md, on configs/shapes with dummy weights and no prefix caching.

Other flags, such as --gpu-tier, go to every `windlass` command that loads a model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from serving import FIXTURES, ROOT, fetch, serving

# vLLM 0.26 with its defaults, on an H100 80GB HBM3. These are recorded figures: this script does not run it.
VLLM = {
    "7B decode ×1 at 1,024": 167,
    "7B decode ×8 at 1,024": 1286,
    "7B decode ×32 at 1,024": 4797,
    "7B decode ×128 at 1,024": 13886,
    "7B prefill of 2,048": 38406,
    "3B decode ×1 at 1,024": 286,
    "3B decode ×32 at 1,024": 7811,
    "7B over HTTP, 64 prompts of 2,048, 16 at once": 46404,
    "7B over HTTP, 1,024 in and 128 out, 128 at once": 4150,
    "VL-7B, first token for an 896×896 JPEG": 114,
    "VL-7B, 32 image requests at once": 13.3,
    "7B, process start to first token, warm": 35,
    "7B, process start to first token, with empty caches": 85,
    "Qwen3-8B decode ×1 at 1,024": 152,
    "Qwen3-8B decode ×8 at 1,024": 1137,
    "Qwen3-8B decode ×32 at 1,024": 3839,
    "Qwen3-8B decode ×128 at 1,024": 9438,
    "Qwen3-8B prefill of 2,048": 38389,
    "Qwen3-0.6B decode ×1 at 1,024": 535,
    "Qwen3-0.6B decode ×8 at 1,024": 4092,
    "Qwen3-0.6B decode ×32 at 1,024": 10623,
    "Qwen3-0.6B decode ×128 at 1,024": 18549,
    "Qwen3-30B-A3B decode ×1 at 1,024": 210,
    "Qwen3-30B-A3B decode ×8 at 1,024": 685,
    "Qwen3-30B-A3B decode ×32 at 1,024": 1467,
    "Qwen3-30B-A3B decode ×128 at 1,024": 4427,
    "Qwen3-30B-A3B prefill of 2,048": 25248,
    "Qwen3-30B-A3B over HTTP, 64 prompts of 2,048, 16 at once": 62634,
    "Qwen3.5-27B decode ×1 at 1,024": 48.3,
    "Qwen3.5-27B decode ×8 at 1,024": 365,
    "Qwen3.5-27B decode ×32 at 1,024": 1252,
    "Qwen3.5-27B prefill of 2,048": 10798,
}
# A row's model is the folder of its name in lower case, but for these.
SHAPES = {"3B": "qwen2.5-3b", "7B": "qwen2.5-7b", "VL-7B": "qwen2.5-vl-7b"}
DECODE = "--decode 1,8,32,128 --context 1024"
# The weights of the 30B shapes take three quarters of an H100.
CROWDED = "--gpu-memory-utilization 0.95 --max-model-len 8192"
TIMES = {"ms", "s"}


@dataclass
class Row:
    name: str
    value: float
    unit: str = "tokens/s"
    share_of_limit: float | None = None
    experts_reached: float | None = None

    def markdown(self) -> str:
        def figure(value: float) -> str:
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

        peer = VLLM.get(self.name)
        beside = " | "
        if peer:
            beside = f"{figure(peer)} | {peer / self.value if self.unit in TIMES else self.value / peer:.2f}×"
        limit = f"{self.share_of_limit:.0%}" if self.share_of_limit else ""
        experts = f", reaching {self.experts_reached:.0f} experts" if self.experts_reached else ""
        return f"| {self.name}{experts} | {self.unit} | {figure(self.value)} | {beside} | {limit} |"


class Bench:
    def __init__(self, binary: str, shapes: Path, device: str, flags: list[str]) -> None:
        self.binary = binary
        self.shapes = shapes
        self.flags = ["--load-format", "dummy", "--device", device, *flags]
        self.device = device

    def run(self, *arguments: object) -> Any:
        command = [self.binary, "bench", *map(str, arguments), "--format", "json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def shape(self, model: str) -> Path:
        return self.shapes / SHAPES.get(model, model.lower())

    def steps(self, model: str, cases: str, note: str = "") -> Iterator[Row]:
        report = self.run("step", self.shape(model), *self.flags, *cases.split())
        self.device = f"{report['device']} ({report['kernels']})"
        for result in report["results"]:
            work = f"decode ×{result['batch']} at" if result["kind"] == "decode" else "prefill of"
            name = f"{model} {work} {result['length']:,}{note}"
            speed, share = result["tokens_per_second"], result.get("share_of_limit")
            yield Row(name, speed, share_of_limit=share, experts_reached=result.get("experts_reached"))

    def load(self, url: str, workload: str) -> Any:
        (run,) = self.run("serve", "--url", url, *workload.split())["runs"]
        if run["failed"]:
            raise SystemExit(f"{run['failed']} requests failed: {run['failures']}")
        return run

    def serve(self, model: Path, flags: str = "") -> Any:
        return serving(self.binary, model, *self.flags, *flags.split(), "--no-enable-prefix-caching")

    def prompts(self, model: str, url: str) -> Row:
        run = self.load(url, "--token-ids --input-len 2048 --output-len 1 --concurrency 16 --requests 64")
        return Row(f"{model} over HTTP, 64 prompts of 2,048, 16 at once", run["input_tokens_per_second"])

    def http(self) -> Iterator[Row]:
        with self.serve(self.shape("7B")) as url:
            yield self.prompts("7B", url)
            run = self.load(url, "--token-ids --input-len 1024 --output-len 128 --concurrency 128 --requests 512")
            yield Row("7B over HTTP, 1,024 in and 128 out, 128 at once", run["output_tokens_per_second"])

    def http_with_experts(self) -> Iterator[Row]:
        with self.serve(self.shape("Qwen3-30B-A3B"), CROWDED) as url:
            yield self.prompts("Qwen3-30B-A3B", url)

    def images(self, model: str, requests: int, flags: str = "") -> Iterator[Row]:
        workload = "--workload image --image-size 896x896 --input-len 4"
        with tempfile.TemporaryDirectory() as folder:
            write_chat_model(self.shape(model), Path(folder))
            with self.serve(Path(folder), flags) as url:
                run = self.load(url, f"{workload} --output-len 1 --concurrency 1 --requests 10")
                yield Row(f"{model}, first token for an 896×896 JPEG", run["first_token_ms"]["p50"], "ms")
                run = self.load(url, f"{workload} --output-len 128 --concurrency 32 --requests {requests} --seed 2")
                yield Row(f"{model}, 32 image requests at once", run["requests_per_second"], "requests/s")

    def start(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as caches, patch.dict(os.environ):
            os.environ.update(XDG_CACHE_HOME=caches, CUDA_CACHE_PATH=caches)  # the second is NVIDIA's driver's
            for state in ["with empty caches", "warm"]:
                began = time.monotonic()
                with self.serve(self.shape("7B")) as url:
                    fetch(f"{url}/v1/completions", {"prompt": [1, 2, 3], "max_tokens": 1})
                    yield Row(f"7B, process start to first token, {state}", time.monotonic() - began, "s")

    def long_and_short(self, model: str, batches: str) -> Iterator[Row]:
        yield from self.steps(model, f"--decode {batches} --context 1024 --prefill 2048 {CROWDED}")
        yield from self.steps(model, "--decode 1 --context 32768 --prefill 32768 --gpu-memory-utilization 0.95")


def write_chat_model(shape: Path, folder: Path) -> None:
    """Chat needs a tokenizer. The test fixture's has a token a byte, so prompts only get longer than Qwen's."""
    fixture = FIXTURES / "qwen2_5_vl"
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.json"]:
        shutil.copy(fixture / name, folder)
    ids = {key: value for key, value in json.loads((fixture / "config.json").read_text()).items() if "token_id" in key}
    (folder / "config.json").write_text(json.dumps(json.loads((shape / "config.json").read_text()) | ids))


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "7b": lambda bench: bench.steps("7B", f"{DECODE} --prefill 2048"),
    "3b": lambda bench: bench.steps("3B", "--decode 1,32 --context 1024"),
    "long": lambda bench: bench.steps("7B", "--decode 1,8 --context 16384 --prefill 16384"),
    "sampling": lambda bench: bench.steps("7B", "--decode 128 --temperature 0.7 --top-p 0.9", ", with top-p"),
    "q8": lambda bench: bench.steps("7B", "--decode 1,32 --prefill 2048 --quantization q8", ", q8"),
    "q4": lambda bench: bench.steps("7B", "--decode 1,32 --prefill 2048 --quantization q4", ", q4"),
    "http": Bench.http,
    "images": lambda bench: bench.images("VL-7B", 160),
    "start": Bench.start,
    "qwen3-8b": lambda bench: bench.steps("Qwen3-8B", f"{DECODE} --prefill 2048"),
    "qwen3-0.6b": lambda bench: bench.steps("Qwen3-0.6B", DECODE),
    "glm": lambda bench: bench.steps("GLM-4-9B-0414", "--decode 1 --context 1024"),
    "30b": lambda bench: bench.steps("Qwen3-30B-A3B", f"{DECODE} --prefill 2048 {CROWDED}"),
    "30b-q8": lambda bench: bench.steps("Qwen3-30B-A3B", "--decode 1,32 --prefill 2048 --quantization q8", ", q8"),
    "30b-q4": lambda bench: bench.steps("Qwen3-30B-A3B", "--decode 1,32 --prefill 2048 --quantization q4", ", q4"),
    "qwen3.5": lambda bench: bench.long_and_short("Qwen3.5-27B", "1,8,32"),
    "gemma4": lambda bench: bench.long_and_short("Gemma-4-31B", "1,8"),
    "30b-http": Bench.http_with_experts,
    "30b-images": lambda bench: bench.images("Qwen3-VL-30B-A3B", 64, CROWDED),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", default=",".join(GROUPS), help="groups of rows (%(default)s)")
    parser.add_argument("--windlass", default=str(ROOT / "build" / "windlass"))
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--shapes", type=Path, default=ROOT / "configs" / "shapes", help="the folder of model shapes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    options, flags = parser.parse_known_args()
    groups = options.rows.split(",")
    if unknown := [group for group in groups if group not in GROUPS]:
        parser.error(f"no such rows: {', '.join(unknown)}")

    bench = Bench(options.windlass, options.shapes, options.device, flags)
    rows: list[Row] = []
    failed = False
    print("| Workload | Unit | Windlass | vLLM 0.26 on an H100 | Speed-up | Of the device's limit |")
    print("|---|---|---|---|---|---|")
    for group in groups:
        try:
            for row in GROUPS[group](bench):
                rows.append(row)
                print(row.markdown(), flush=True)
        except (subprocess.CalledProcessError, SystemExit) as error:
            failed = True
            print(f"{group}: {error}", file=sys.stderr)
    print(f"\nMeasured on {bench.device}.")
    if options.json:
        options.json.write_text(json.dumps({"device": bench.device, "rows": [asdict(row) for row in rows]}, indent=1))
    sys.exit(failed)


if __name__ == "__main__":
    main()
