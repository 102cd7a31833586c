"""What the CPU comparison scripts share: servers, requests and tables."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

FORMATS = ["bf16", "q8", "q4"]
GGUF_TYPES = {"bf16": "BF16", "q8": "Q8_0", "q4": "Q4_0"}


def format_flags(weights: str) -> list[str]:
    return ["--dtype", "bfloat16"] + ([] if weights == "bf16" else ["--quantization", weights])


def output_of(*command: object, with_errors: bool = False, folder: Path | None = None) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, cwd=folder)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout + result.stderr if with_errors else result.stdout


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        raise SystemExit(f"{url} answered {error.code}: {error.read().decode()}") from None


@contextlib.contextmanager
def serving(*command: object) -> Iterator[str]:
    """Runs a server on a free local port, and gives its address once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_healthy(f"http://127.0.0.1:{port}"):
                if server.poll() is not None:
                    raise SystemExit(f"this stopped with status {server.returncode}: {' '.join(words)}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def is_healthy(address: str) -> bool:
    try:
        with urllib.request.urlopen(f"{address}/health"):
            return True
    except OSError:
        return False


def windlass_server(binary: Path, model: str, weights: str, *flags: object) -> contextlib.AbstractContextManager[str]:
    """With speculation off, unless the flags turn it on."""
    usual = ["--device", "cpu", "--speculative-config", "off"]
    return serving(binary, "serve", model, *usual, *format_flags(weights), *flags)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(names: Sequence[str]) -> None:
    print_row(*names)
    print("|" + "---|" * len(names))
