"""The portable kernels on a second compiler: Intel's OpenCL runtime for CPUs."""

import os
import platform
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from mock_card import BUILD


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Intel's runtime is for x86-64")
def test_kernels_match_the_reference():
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        warnings.warn("this processor has no AVX-512, so Intel's 16 lanes run as AVX2", stacklevel=1)
    settings = {
        "OCL_ICD_VENDORS": str(Path(sys.prefix) / "lib/libintelocl.so"),
        # As with AVX-512. Left to itself with AVX2, the runtime does not vectorise the larger kernels.
        "CL_CONFIG_CPU_VECTORIZER_MODE": "16",
    }

    def devices(*flags):
        command = [BUILD / "windlass", "devices", *flags]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    # An NVIDIA card is found whatever the settings, and is listed first.
    intel = devices().stdout.splitlines()[-1].split()[0]
    assert intel.startswith("opencl:"), "install tests/gpu/requirements.txt"
    result = devices("--check", "--device", intel)
    assert result.returncode == 0, result.stdout + result.stderr
