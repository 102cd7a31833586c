"""Requests generated from the server's own description."""

import subprocess
import sys

import pytest
from harness import Server


@pytest.mark.slow
def test_no_generated_request_fails_the_server(tmp_path):
    with Server("qwen2_5_vl", "--max-model-len", 256, "--max-n", 4) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed", "1"]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "100"]
        command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert server.metric("vllm:generation_tokens_total") > 0
