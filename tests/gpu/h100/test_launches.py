"""The launches of a decode step on an H100. A layer that falls off the persistent kernel shows here."""

import json
import re
import shutil

import pytest
from mock_card import ROOT, record

# By fixture, the launches of a step in bf16 and in q4, whatever the number of layers. Each level of DeepStack adds two,
# and so does a second kind of RoPE.
LAUNCHES = {
    "llama": (7, 8),
    "qwen2": (7, 8),
    "qwen3": (7, 8),
    "granite": (7, 8),
    "glm": (7, 8),
    "glm4": (7, 8),
    "qwen2_vl": (8, 9),
    "qwen2_5_vl": (8, 9),
    "qwen3_vl": (12, 13),
    "idefics3": (8, 9),
    "qwen3_moe": (7, 8),
    "glm4_moe": (7, 8),
    "granitemoe": (7, 8),
    "qwen3_vl_moe": (10, 11),
    "gemma3": (10, 11),
    "gemma3_text": (9, 10),
    "gemma4": (10, 11),
    "gemma4_e": (14, 15),
    "gpt_oss": (7, 8),
    "mistral": (7, 8),
    "mistral3": (7, 8),
    "phi3": (7, 8),
    "qwen3_5": (9, 10),
    "qwen3_5_moe": (9, 10),
}

# The norm of the layers' own inputs has a row for each token and layer. From 529 rows on it is a launch, once a step.
MORE_LAUNCHES = {("gemma4_e", 128, 6): 4}


def test_every_family_is_counted():
    source = (ROOT / "model_runner/models/families.cpp").read_text()
    builders = dict(re.findall(r'^    \{"(\w+)", (\w+)\},$', source, re.MULTILINE))
    configs = "".join((ROOT / "tests/fixtures" / fixture / "config.json").read_text() for fixture in LAUNCHES)
    encoders = {"bert", "roberta"}  # which have no decode step
    assert {builders[name] for name in builders if f'"{name}"' in configs} == set(builders.values()) - encoders


def with_round_widths(config):
    """The fixtures' widths are awkward on purpose, and real models' are not."""
    text = config.get("text_config", config)
    for key, width in text.items():
        if key.endswith("intermediate_size"):
            text[key] = -(-width // 128) * 128
    return config


@pytest.mark.parametrize("weights", ["bf16", "q4"])
@pytest.mark.parametrize("sequences", [1, 32, 128])
@pytest.mark.parametrize("fixture", LAUNCHES)
def test_launches_of_a_decode_step(tmp_path, fixture, sequences, weights):
    shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(with_round_widths(json.loads(config.read_text()))))
    flags = ["--dtype", "bfloat16", "--decode", str(sequences), "--max-num-batched-tokens", "128"]
    expected, expected_in_q4 = LAUNCHES[fixture]
    if weights == "q4":
        flags += ["--quantization", "q4"]
        expected = expected_in_q4

    for layers in (4, 6):
        launches = record(tmp_path, flags, layers=layers).last_step
        more = MORE_LAUNCHES.get((fixture, sequences, layers), 0)
        assert len(launches) == expected + more, f"{layers} layers launch {' '.join(launches)}"


@pytest.mark.parametrize("fixture", ["llama", "qwen3_moe", "qwen3_5"])
def test_a_persistent_kernel_that_cannot_be_resident_is_not_launched(monkeypatch, fixture):
    monkeypatch.setenv("MOCK_H100_RESIDENT_GROUPS", "100")
    launches = record(ROOT / "tests/fixtures" / fixture, ["--dtype", "bfloat16", "--decode", "8"]).last_step
    assert "run_chain" not in launches
    assert {"multiply", "attend_narrow_tiles"} <= set(launches)


@pytest.mark.parametrize(("tier", "sequences", "launches"), [("portable", 1, 6), ("mma", 1, 5), ("mma", 32, 8)])
def test_launches_of_a_layer_in_the_other_tiers(tier, sequences, launches):
    flags = ["--gpu-tier", tier, "--decode", str(sequences), "--max-num-batched-tokens", "32"]
    two, three = (
        record(ROOT / "configs/shapes/qwen2.5-7b", flags, layers=layers, vocabulary=1024).last_step for layers in (2, 3)
    )
    assert len(three) - len(two) == launches, " ".join(three)
