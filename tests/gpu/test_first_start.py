"""What a start does about kernels that are new, wrong or uncacheable, and about a GPU that is too small."""

import os
import re
import subprocess

from mock_card import BUILD, ROOT, card_settings

LLAMA = ROOT / "tests/fixtures/llama"
# attention.cl takes this for every head's size, in the builds that a CPU gets.
WRONG_ATTENTION = {"POCL_EXTRA_BUILD_FLAGS": "-DHEAD=8"}


def prepare(settings, *flags, model=LLAMA):
    command = [BUILD / "windlass", "prepare", model, *flags]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=600)


def on_pocl(cache):
    """PoCL's own cache stays where it was."""
    return {"XDG_CACHE_HOME": str(cache), "POCL_CACHE_DIR": os.path.expanduser("~/.cache/pocl/kcache")}


def test_a_wrong_kernel_is_named_and_remembered(tmp_path):
    flags = ["--device", "opencl", "--dtype", "float32"]
    spoiled = prepare(on_pocl(tmp_path) | WRONG_ATTENTION, *flags)
    assert spoiled.returncode == 1
    assert re.search(r"fails the check attention/.* times the tolerance; it ran .*\battend\b", spoiled.stderr)
    assert "fails the check attention/" in prepare(on_pocl(tmp_path), *flags).stderr

    for entry in (tmp_path / "windlass/opencl").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    mended = prepare(on_pocl(tmp_path), *flags)
    assert mended.returncode == 0, mended.stderr


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    result = prepare(on_pocl(tmp_path / "file"), "--device", "opencl", "--dtype", "float32")
    assert result.returncode == 0, result.stderr


def test_tiers_that_fail_give_way_in_turn_and_then_to_the_cpu(tmp_path):
    """The mock card computes nothing."""
    result = prepare(card_settings(tmp_path), "--dtype", "bfloat16")
    assert result.returncode == 0, result.stderr
    turns = [
        "the wgmma kernels failed their check, so the mma ones run",
        "the mma kernels failed their check, so the portable ones run",
        "the model runs on the CPU, since Mock H100 fails the check",
        "Prepared .* for (?!Mock)",
    ]
    assert re.search(".*".join(turns), result.stderr, re.DOTALL), result.stderr

    (tmp_path / "log").unlink()
    named = prepare(card_settings(tmp_path), "--dtype", "bfloat16", "--device", "gpu")
    assert named.returncode == 1
    assert "Mock H100 fails the check" in named.stderr.splitlines()[-1]
    assert set((tmp_path / "log").read_text().splitlines()) <= {"launch count_resident", "read"}


def test_auto_takes_the_cpu_for_a_model_that_the_gpu_cannot_hold(tmp_path):
    settings = card_settings(tmp_path) | {"MOCK_H100_MEBIBYTES": "64"}
    shape = ROOT / "configs/shapes/qwen2.5-0.5b"
    flags = ["--load-format", "dummy", "--hf-overrides", '{"num_hidden_layers": 3, "vocab_size": 1024}']
    result = prepare(settings, *flags, model=shape)
    assert result.returncode == 0, result.stderr
    assert re.search("runs on the CPU, since the model's weights take .* but Mock H100 has 64.0 MiB", result.stderr)
    assert prepare(settings, *flags, "--device", "gpu", model=shape).returncode == 1


def test_helper_processes_build_all_but_the_probes_and_nothing_is_built_twice(tmp_path):
    command = [BUILD / "windlass", "bench", "step", LLAMA, "--dtype", "bfloat16", "--device", "gpu", "--threads", "3"]
    command += ["--no-limits", "--decode", "1", "--context", "16", "--repeats", "1"]
    with subprocess.Popen(command, env=os.environ | card_settings(tmp_path), stdout=subprocess.DEVNULL) as bench:
        assert bench.wait(120) == 0
    builds = re.findall(r"^build (\d+) in (\d+)$", (tmp_path / "log").read_text(), re.MULTILINE)
    assert len(builds) == len(dict(builds)) > 10
    own = [(tmp_path / f"{stem}.cl").read_text() for stem, process in builds if int(process) == bench.pid]
    assert [source for source in own if not re.search(r'"(residency|probes)\.cl"', source)] == []
