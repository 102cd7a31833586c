"""Every tensor-core kernel compiles and assembles, in forms that an H100 gets for real models."""

import functools
import re
import shutil

import pytest
from assemble import assemble, assemble_model
from compile_ptx import CLANG
from mock_card import ROOT

pytestmark = pytest.mark.skipif(not shutil.which(CLANG), reason=f"needs {CLANG}, which Ubuntu 24.04 lacks")

KERNELS = ROOT / "gpu/kernels"

# A shape, its flags, and a pattern for the programs to assemble. Later cases take only what they change most.
CASES = [
    ("qwen2.5-vl-3b", "", ""),
    ("qwen3-0.6b", "--dtype float16", "attention|persistent.* WGMMA_WIDTH=8$|product_tiles.* WGMMA_WIDTH=128"),
    ("qwen2.5-0.5b", "--quantization q4", "attention|expand|persistent.* CODE_BITS=4 .* WGMMA_WIDTH=(8|128)$"),
    ("qwen2.5-0.5b", "--quantization q8 --dtype float16", "expand|persistent.* CODE_BITS=8 .* WGMMA_WIDTH=32$"),
    ("granite-3.1-1b-a400m", "", "product_tiles.* EXPERTS=1|persistent.* WGMMA_WIDTH=(8|128)$"),
    ("granite-3.1-1b-a400m", "--quantization q4", "persistent.* ALSO_PLAIN=1 .* WGMMA_WIDTH=(8|128)$"),
    ("glm-4-9b-0414", "--max-num-batched-tokens 8 --decode 1", "persistent"),
    ("qwen3.5-0.8b", "--max-num-batched-tokens 8 --decode 1", "persistent.* DELTA=1|delta|attention.* PAGED=1"),
    ("gemma-4-e4b", "--decode 1", "attention.* HEAD=512|persistent.* MMA_ATTENTION=1 .* WGMMA_WIDTH=8$"),
    ("gpt-oss-20b", "--decode 1", "attention.* HAS_WINDOW=1|product_tiles.* GATE_LIMITS=1"),
    ("qwen2.5-0.5b", "--batch-invariant", "attention|persistent.* WGMMA_WIDTH=8$|product_tiles.* SHARE="),
    ("qwen2.5-0.5b", "--kv-cache-dtype fp8", "attention"),
    ("qwen2.5-0.5b", "--gpu-tier mma --dtype float16", "product.* TOKENS=32"),
    ("qwen2.5-0.5b", "--gpu-tier mma --quantization q8 --dtype float16", "product"),
]
# Between them they have every file of that tier.
MMA_CASES = [
    ("qwen2.5-0.5b", "--gpu-tier mma", ""),
    ("qwen2.5-0.5b", "--gpu-tier mma --quantization q4", "product"),
    ("qwen2.5-0.5b", "--gpu-tier mma --batch-invariant", "attention"),
    ("granite-3.1-1b-a400m", "--gpu-tier mma", "expert|routing"),
    ("qwen3.5-0.8b", "--gpu-tier mma --decode 1", "delta|attention_mma.* PAGED=1"),
    ("gemma-4-e4b", "--gpu-tier mma --decode 1 --kv-cache-dtype fp8", "attention.* HEAD=512"),
]
CASES += MMA_CASES


@functools.cache
def assemblies_of(shape, flags, programs):
    pattern = rf"^(?=.* TIER=[^0])(?:{programs})"
    return assemble_model(pattern, ROOT / "configs/shapes" / shape, flags.split(), vocabulary=8192)


def uses_ptx(file):
    text = (KERNELS / file).read_text()
    return bool(re.search(r"\basm\b", text)) or any(map(uses_ptx, re.findall(r'#include "(.*\.cl)"', text)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case[:2]).strip())
def test_kernels_assemble(case):
    assemblies = assemblies_of(*case)
    assert assemblies
    assert [str(assembly) for assembly in assemblies if assembly.faults] == []


@pytest.mark.parametrize("architecture", ["sm_80", "sm_86", "sm_89", "sm_120"])
def test_the_mma_tier_assembles_for_other_cards(architecture):
    """A kernel may declare 48 KiB of local memory on each, less what the driver adds."""
    for ptx in {each.ptx for case in MMA_CASES for each in assemblies_of(*case)}:
        assembly = assemble(ptx.with_suffix(".cl"), architecture)
        assert not assembly.faults, str(assembly)
        assert all(int(size) <= 47 << 10 for size in re.findall(r"(\d+) bytes smem", assembly.report)), str(assembly)


def test_no_file_is_missed():
    reached = {file for case in CASES for assembly in assemblies_of(*case) for file in assembly.source.files}
    assert {file.name for file in KERNELS.glob("*.cl") if uses_ptx(file.name)} - reached == set()


def test_the_widest_ring_keeps_its_stages():
    """They leave 64 bytes of a unit's local memory, so a longer record or a larger team would cost one."""
    (widest,) = (
        each for each in assemblies_of(*CASES[0]) if each.source.is_selected("persistent.*HEAD=128.*WIDTH=128")
    )
    assert "231360 bytes smem" in widest.report


def test_hidden_instructions_reach_the_assembler():
    programs = [assembly.ptx.read_text() for assembly in assemblies_of(*CASES[0])]
    assert not any("//@" in ptx for ptx in programs)
    for instruction in ("wgmma.mma_async", "setmaxnreg", ".maxnreg"):
        assert any(instruction in ptx for ptx in programs)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [("wgmma.commit_group", "wgmma.commit", "error"), ("wgmma.fence.sync.aligned;", "", "serialized")],
)
def test_a_spoiled_kernel_is_noticed(tmp_path, old, new, fault):
    ptx = next(each.ptx for each in assemblies_of(*CASES[0]) if each.source.files[-1] == "attention_wgmma.cl")
    shutil.copy(ptx.with_suffix(".cl"), tmp_path / "spoiled.cl")
    (tmp_path / "spoiled.ptx").write_text(ptx.read_text().replace(old, new))
    assert fault in "".join(assemble(tmp_path / "spoiled.cl").faults)
