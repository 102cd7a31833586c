"""With --batch-invariant, a request's logprobs on an OpenCL device are the same bits whatever else happens."""

import re
import subprocess
import sys

import pytest
from mock_card import BUILD, ROOT

FIXTURES = ROOT / "tests/fixtures"


def check(family, *flags):
    command = [sys.executable, ROOT / "scripts/check_invariance.py", FIXTURES / family, "--device", "opencl"]
    command += ["--prompt-lengths", "9,170", "--reply-length", "24", "--copies", "4", "--dtype", "float32"]
    command += ["--max-num-batched-tokens", "77", "--max-model-len", "256", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss"])
def test_neighbours_chunks_cache_hits_preemption_and_drafts_change_no_bit(family):
    result = check(family, "--batch-invariant", "--kv-cache-memory-bytes", "1M", "--speculative-config", "{}")
    assert result.returncode == 0, result.stdout + result.stderr
    counts = dict(re.findall(r"^(\w+): (\d+)$", result.stdout, re.MULTILINE))
    assert int(counts["num_preemptions"]) > 0
    assert int(counts["prefix_cache_hits"]) > 0
    assert int(counts["spec_decode_num_draft_tokens"]) > 0


def test_without_the_flag_the_same_check_sees_differences():
    result = check("qwen3")
    assert re.search(r": ([2-9]|\d\d+) alone or in a crowd", result.stdout), result.stdout + result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("family", "flags", "cause"), [("qwen3_5", [], "Gated DeltaNet"), ("qwen3", ["--quantization", "q4"], "in q4")]
)
def test_what_cannot_keep_the_promise_is_refused_by_name(monkeypatch, family, flags, cause):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    command = [BUILD / "windlass", "prepare", FIXTURES / family, "--device", "opencl", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "--batch-invariant" in result.stderr
    assert cause in result.stderr
