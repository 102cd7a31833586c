"""What `windlass graph` prints."""

import json

import pytest
from harness import FIXTURES, ROOT, run

SHAPES = ROOT / "configs" / "shapes"


def graph(model, *flags):
    result = run("graph", model, "--device", "cpu", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_opens_with_a_layers_fused_ops_and_the_launches():
    summary = graph(SHAPES / "qwen2.5-0.5b", "--format", "summary")
    assert graph(SHAPES / "qwen2.5-0.5b").startswith(summary)
    assert "24 x Linear(norm, q_proj + k_proj + v_proj, bias, RoPE, cache write)" in summary
    assert "24 x Linear(o_proj, residual)" in summary
    assert "Program text: 124 launches a step" in summary


def test_it_says_what_was_declined():
    summary = graph(FIXTURES / "qwen2", "--format", "summary", "--disable-pass", "fuse_rope")
    assert "Disabled: fuse_rope" in summary
    assert "Declined by fold_cache_write (2): the write does not directly follow a projection" in summary


@pytest.mark.parametrize("family", ["gemma4", "qwen3_5_moe", "gpt_oss"])
def test_the_summary_fits_a_screen(family):
    lines = graph(FIXTURES / family, "--format", "summary").splitlines()
    assert len(lines) <= 50
    assert max(map(len, lines)) <= 120


def test_only_text_cuts_long_lists_short():
    assert ", ... 32 values]" in graph(SHAPES / "qwen2.5-0.5b")
    nodes = json.loads(graph(SHAPES / "qwen2.5-0.5b", "--format", "json"))["programs"][0]["nodes"]
    assert [len(node["attributes"]["frequencies"]) for node in nodes if node["op"] == "RopeTables"] == [32]
