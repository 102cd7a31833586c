"""Runs `windlass bench step` on the mock H100 of tests/gpu/h100, which records what the card would build and launch."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"

# By the start of a model_type, the kind of layer that it has besides full attention.
OTHER_LAYERS = {"gemma": "sliding_attention", "gpt_oss": "sliding_attention", "qwen3_5": "linear_attention"}


@dataclass
class Recording:
    sources: list[Path]  # of the programs built. Beside each, with the suffix .ptx, is what the card would run.
    last_step: list[str]  # the kernels launched


def shrunk(config: dict[str, Any], layers: int, vocabulary: int | None) -> dict[str, Any]:
    """The config with fewer weights to pack, and the same widths. Leading dense layers come on top of `layers`.

    Where a family has two kinds of layer, they alternate.
    """
    text = config.get("text_config", config)
    text["num_hidden_layers"] = layers + text.get("first_k_dense_replace", 0)
    text.pop("layer_types", None)
    text.pop("per_layer_config", None)
    for family, other in OTHER_LAYERS.items():
        if config["model_type"].startswith(family):
            text["layer_types"] = ["full_attention" if layer % 2 else other for layer in range(layers)]
    if text.get("num_kv_shared_layers"):
        text["num_kv_shared_layers"] = layers - 2
    if vocabulary is not None:
        text["vocab_size"] = min(vocabulary, text["vocab_size"])
        if text.get("hidden_size_per_layer_input"):
            text["vocab_size_per_layer_input"] = text["vocab_size"]
        for key, token in config.items():
            if key.endswith("_token_id") and isinstance(token, int):
                config[key] = token % vocabulary
    return config


def card_settings(folder: Path) -> dict[str, str]:
    """The variables that make the mock the only device. Its log, its programs and the kernel cache go in `folder`."""
    return {
        "LD_LIBRARY_PATH": str(BUILD / "tests/gpu/h100"),
        "OCL_ICD_VENDORS": str(folder),
        "XDG_CACHE_HOME": str(folder),
        "MOCK_H100_LOG": str(folder / "log"),
        "MOCK_H100_PROGRAMS": str(folder),
    }


def record(
    model: Path,
    flags: Sequence[str],
    *,
    layers: int = 2,
    vocabulary: int | None = None,
    programs: Path | None = None,
    compiler: str = "",
) -> Recording:
    """`programs` and `compiler` are the mock driver's settings of those names."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in model.glob("*processor_config.json"):
            (folder / file.name).symlink_to(file.resolve())
        config = shrunk(json.loads((model / "config.json").read_text()), layers, vocabulary)
        (folder / "config.json").write_text(json.dumps(config))
        programs = programs or folder
        settings = card_settings(folder) | {
            "MOCK_H100_PROGRAMS": str(programs),
            "MOCK_H100_COMPILER": compiler,
            "WINDLASS_THREADS": "1",  # builds then stay in one process
            "WINDLASS_GPU_TIER": "wgmma",  # with a tier named, a kernel that does not build is an error
        }
        command = [str(BUILD / "windlass"), "bench", "step", scratch, "--load-format", "dummy", "--device", "gpu"]
        command += ["--no-limits", "--warmups", "0", "--repeats", "1", "--steps", "2", *flags]
        result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        if result.returncode != 0:
            raise RuntimeError(f"bench step ended with status {result.returncode}:\n{result.stderr}")
        log = (folder / "log").read_text()

    def named(event: str, lines: str) -> list[str]:
        return [line.split()[1] for line in lines.splitlines() if line.startswith(event)]

    # A step ends by reading its tokens.
    steps = [launches for part in log.split("read\n") if (launches := named("launch", part))]
    return Recording([programs / f"{stem}.cl" for stem in named("build", log)], steps[-1])
