"""Runs `windlass serve` for as long as a script needs it."""

import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
# The server is local, so no proxy applies.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(binary: str, *arguments: object) -> Iterator[str]:
    """Yields the server's URL once it is ready."""
    with tempfile.NamedTemporaryFile() as log:
        command = [binary, "serve", *map(str, arguments), "--host", "127.0.0.1", "--port", "0"]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                while not (ready := re.search(r"Ready in \d+ ms at (\S+)\n", text := Path(log.name).read_text())):
                    if process.poll() is not None:
                        raise SystemExit(f"the server did not start:\n{text}")
                    time.sleep(0.005)
                yield ready[1]
            finally:
                process.terminate()


def fetch(url: str, body: dict[str, Any] | None = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    try:
        with OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=600) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        raise SystemExit(f"{url} answered {error.code}: {error.read().decode()}") from None
