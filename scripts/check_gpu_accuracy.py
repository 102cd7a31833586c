#!/usr/bin/env python3
"""Checks that logprobs served in bf16 are as close to transformers' f32 as its own bf16 is, within a factor of 2.

Each FOLDER comes from `scripts/fixtures/make.py --wide` or `wide_encodings.py`. Each tier answers every case alone, and
then in a crowd that overflows the KV pool. Other flags, given after the folders, go to `windlass serve`.
"""

import argparse
import base64
import itertools
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from serving import FIXTURES, ROOT, fetch, serving

MOST_RATIO = 2
CHOICES = 32
PAGE = 16  # tokens
Case = dict[str, Any]


@dataclass
class Errors:
    """Distances from the f32 logprobs, at the same tokens."""

    served: list[float] = field(default_factory=list)
    bf16: list[float] = field(default_factory=list)

    def add(self, case: Case, key: str, served: list[float]) -> None:
        count = len(served)
        for errors, found in [(self.served, served), (self.bf16, case["bf16"][key][:count])]:
            errors.extend(abs(a - b) for a, b in zip(found, case[key][:count], strict=True))

    def report(self, name: str) -> bool:
        served, bf16 = (math.hypot(*errors) / math.sqrt(len(errors) or 1) for errors in [self.served, self.bf16])
        ratio = served / bf16 if bf16 else math.inf
        print(f"| {name} | {len(self.served):,} | {served:.4f} | {bf16:.4f} | {ratio:.2f} |", flush=True)
        return ratio <= MOST_RATIO


def load_cases(folder: Path) -> list[Case]:
    """Videos are left out, as they need ffmpeg."""
    cases = [case for name, case in json.loads((folder / "cases.json").read_text()).items() if name != "video"]
    contents = [message["content"] for case in cases for message in case["request"]["messages"]]
    for part in [part for content in contents if isinstance(content, list) for part in content]:
        if source := part.get("image_url"):
            source["url"] = "data:;base64," + base64.b64encode((FIXTURES / source["url"]).read_bytes()).decode()
    return cases


def ask(url: str, case: Case) -> tuple[list[float], list[list[float]]]:
    """The prompt's logprobs, and each reply's for as long as it follows the f32 one: rounding can turn a near tie."""
    fields = {"prompt_logprobs": 0, "logprobs": True, "return_token_ids": True, "ignore_eos": True}
    reply = json.loads(fetch(f"{url}/v1/chat/completions", case["request"] | fields))
    if reply["prompt_token_ids"] != case["prompt_token_ids"]:
        raise SystemExit("the server's prompt is not the one that transformers made")
    pairs = zip(reply["prompt_logprobs"][1:], case["prompt_token_ids"][1:], strict=True)
    replies = []
    for choice in reply["choices"]:
        same = [a == b for a, b in zip(choice["token_ids"], case["token_ids"], strict=True)]
        replies.append([entry["logprob"] for entry in choice["logprobs"]["content"][: [*same, False].index(False)]])
    return [ranked[str(token)]["logprob"] for ranked, token in pairs], replies


def check(name: str, url: str, cases: list[Case], at_once: int) -> bool:
    prompts, replies = Errors(), Errors()
    with ThreadPoolExecutor(at_once) as pool:
        for case, (prompt, choices) in zip(cases, pool.map(lambda case: ask(url, case), cases), strict=True):
            prompts.add(case, "prompt_logprobs", prompt)
            for choice in choices:
                replies.add(case, "logprobs", choice)
    return all([prompts.report(f"{name}, prompts"), replies.report(f"{name}, replies")])


def count_preemptions(url: str) -> int:
    lines = fetch(f"{url}/metrics").splitlines()
    return int(sum(float(line.split()[-1]) for line in lines if line.startswith("vllm:num_preemptions_total")))


def length_of(case: Case) -> int:
    return len(case["prompt_token_ids"]) + len(case["token_ids"])


def overflow_pages(cases: list[Case], token_bytes: int) -> tuple[int, list[Case]]:
    """A pool that holds little more than the longest case, and a crowd whose shortest few alone would outgrow it.

    Those ask for many choices, which start together. A fast card would finish separate requests as they arrive.
    """
    pool = max(map(length_of, cases)) + 64
    shortest = [case | {"request": case["request"] | {"n": CHOICES}} for case in sorted(cases, key=length_of)[:4]]
    return pool * token_bytes, shortest + cases * 2


def overflow_states(cases: list[Case], token_bytes: int, config: dict[str, Any]) -> tuple[int, list[Case]]:
    """A recurrent state outweighs a reply, so the pool fits two of the longest prompts, but not their replies."""
    page_floats = config["linear_key_head_dim"] * config["linear_value_head_dim"]
    values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    state_pages = config["linear_num_value_heads"] + math.ceil(
        channels * (config["linear_conv_kernel_dim"] - 1) / page_floats
    )
    layers = config["num_hidden_layers"]
    full_layers = layers // config["full_attention_interval"]
    state_bytes = (layers - full_layers) * state_pages * page_floats * 4
    page_bytes = full_layers * max(PAGE * token_bytes // layers, page_floats * 4)
    longest = max(cases, key=length_of)
    prompt_pages = math.ceil(len(longest["prompt_token_ids"]) / PAGE)
    return 2 * state_bytes + (2 * prompt_pages + 1) * page_bytes, [longest] * 4 + cases * 2


def check_folder(folder: Path, binary: str, tier: str, flags: list[str]) -> bool:
    cases = load_cases(folder)
    config = json.loads((folder / "config.json").read_text())
    config |= config.get("text_config", {})
    head_size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    token_bytes = 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_size
    is_recurrent = "linear_num_value_heads" in config
    pool, crowd = overflow_states(cases, token_bytes, config) if is_recurrent else overflow_pages(cases, token_bytes)
    sizes = ["--kv-cache-memory-bytes", pool, "--max-model-len", max(map(length_of, cases))]

    name = f"{folder.name}, {tier}"
    gguf = folder / "model.gguf"
    model = [gguf, "--tokenizer", folder] if gguf.exists() else [folder]
    with serving(binary, *model, "--gpu-tier", tier, *flags, *sizes) as url:
        results = [check(f"{name}, alone", url, cases, 1), check(f"{name}, preempted", url, crowd, len(crowd))]
        if count_preemptions(url) == 0:
            raise SystemExit("no request was preempted")
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--tiers", default="wgmma,mma,portable")
    parser.add_argument("--windlass", default=str(ROOT / "build" / "windlass"))
    parser.add_argument("--device", default="gpu")
    options, flags = parser.parse_known_args()
    flags += ["--device", options.device, "--dtype", "bfloat16", "--no-enable-prefix-caching"]

    print("| Family, tier and load | Logprobs | RMS error | transformers' bf16 | Ratio |\n|---|---|---|---|---|")
    failures = []
    for folder, tier in itertools.product(options.folders, options.tiers.split(",")):
        try:
            if not check_folder(folder, options.windlass, tier, flags):
                failures.append(f"{folder}, {tier}: an error is over {MOST_RATIO} times that of transformers' bf16")
        except (OSError, SystemExit) as error:
            failures.append(f"{folder}, {tier}: {error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
