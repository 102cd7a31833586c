"""Starts the real binary and talks to it as a client does."""

import base64
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BINARY = Path(os.environ.get("WINDLASS_BINARY", ROOT / "build" / "windlass")).resolve()
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "test"
HELLO = [{"role": "user", "content": "Hello"}]


def wait_for(condition, seconds=60):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def in_parallel(work, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def run(*arguments, env=None):
    """Runs a command that ends by itself."""
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120)


def force(text):
    """Fields that make any model reply with exactly this text."""
    return {"structured_outputs": {"choice": [text]}}


class Server:
    """`model` is a fixture's name, a folder or a hub name. It is served on the CPU as MODEL, on a free port.

    With no model, `flags` are the whole command line.
    """

    def __init__(self, model, *flags, env=None, key="unused"):
        folder = FIXTURES / model if model and (FIXTURES / model).is_dir() else model
        defaults = {"WINDLASS_DEVICE": "cpu", "WINDLASS_PORT": "0", "WINDLASS_SERVED_MODEL_NAME": MODEL}
        if not model or str(folder).startswith(str(FIXTURES)):
            defaults["WINDLASS_THREADS"] = "1"
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [BINARY, *map(str, ["serve", folder, *flags] if model else flags)]
        self.process = subprocess.Popen(command, env=os.environ | defaults | (env or {}), stderr=self._log)
        try:
            self.url = wait_for(self._announced_url, 600)
        except BaseException:
            self.process.kill()
            raise
        self.port = int(self.url.rsplit(":", 1)[1])
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False, verify=False)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def _announced_url(self):
        assert self.process.poll() is None, self.log()
        found = re.search(r"Ready in \d+ ms at (\S+)\n", self.log())
        return found and found[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.client.close()
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, messages=HELLO, **fields):
        return self.post("/v1/chat/completions", messages=messages, **fields)

    def complete(self, prompt="Hello", **fields):
        return self.post("/v1/completions", prompt=prompt, **fields)

    def stream(self, path="/v1/chat/completions", **body):
        """Returns the chunks, having checked how they are framed."""
        response = self.http.post(path, json=body | {"stream": True})
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        *events, done, rest = [event for event in response.text.split("\n\n") if not event.startswith(":")]
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def refusal(self, path="/v1/chat/completions", status=400, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        assert response.headers["content-type"] == "application/json"
        return response.json()["error"]

    def prompt(self, messages, **fields):
        """The text that the model would see."""
        return self.post("/detokenize", tokens=self.post("/tokenize", messages=messages, **fields)["tokens"])["prompt"]

    def metric(self, name, label=""):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{") and label in line)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def send_raw(self, path, **body):
        """Sends a request and returns its socket, with the reply unread."""
        text = json.dumps(body).encode()
        connection = self.connect()
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(text)}\r\n\r\n".encode() + text)
        return connection
