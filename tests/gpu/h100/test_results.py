"""The tensor-core kernels match the reference when their PTX is interpreted. These reach most of them soonest."""

import shutil
import subprocess

import pytest
from compile_ptx import CLANG
from interpret import UNITS, interpreting
from mock_card import BUILD

pytestmark = pytest.mark.skipif(not shutil.which(CLANG), reason=f"needs {CLANG}, which Ubuntu 24.04 lacks")

CHECKS = [
    "wgmma attention/fused/128/bf16",  # the persistent kernel, tiles, and attention for prompts
    "wgmma attention/paged/512/bf16",
    "wgmma attention/fp8_cache/128/bf16",
    "wgmma attention/long_context/bf16 --batch-invariant",
    "wgmma gated_delta/prompts/128",
    "wgmma experts/shared/fp8g128/bf16",  # codes in registers, a lone token, and the short epilogues
    "mma linear/feed_forward/bf16",
    "mma attention/gate/256/bf16",
]


def expect_pass(check, units=UNITS):
    tier, name, *flags = check.split()
    command = [BUILD / "windlass", "devices", "--check", "--device", "gpu", "--gpu-tier", tier, "--filter", name]
    with interpreting(units) as environment:
        result = subprocess.run([*command, *flags], env=environment, capture_output=True, text=True, timeout=600)
    assert result.stdout.endswith("1 passed, 0 failed, 0 skipped\n"), result.stdout + result.stderr


@pytest.mark.parametrize("check", CHECKS)
def test_kernels_match_the_reference(check):
    expect_pass(check)


def test_fp8_tensor_cores_match_the_reference():
    """With few units, the gated product would go to the persistent kernel."""
    expect_pass("wgmma quantised/fp8_operands/fp8g128/bf16", units=132)
