"""Downloads, against a mock of the hub on the loopback interface."""

import hashlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BINARY, FIXTURES, Server, run, wait_for

NAME = "someone/tiny"
COMMIT = "c0ffee" * 6 + "c0de"
SHARD = "model-00002-of-00002.safetensors"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])

    def do_GET(self):
        hub, file = self.server, self.path.rsplit("/", 1)[1]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.requests.append((self.command, self.path, start))
        hub.open.wait()
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif self.path == f"/api/models/{NAME}":
            self.answer(200, json.dumps({"sha": COMMIT, "siblings": [{"rfilename": n} for n in hub.files]}).encode())
        elif self.path == f"/{NAME}/resolve/{COMMIT}/{file}" and file.endswith(".safetensors"):
            self.answer(302, headers={"Location": f"/storage/{file}", "X-Linked-Etag": f'"{hub.digests[file]}"'})
        elif self.path == f"/{NAME}/resolve/{COMMIT}/{file}":
            self.answer(200, hub.files[file], {"ETag": f'W/"{hub.digests[file][:40]}"'})
        elif self.path.startswith("/storage/"):
            data = hub.files[file]
            cut_at = hub.cuts.pop(0) if hub.cuts and file == SHARD and self.command == "GET" else None
            headers = {"ETag": '"other"', "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            self.answer(206 if start else 200, data[start:], headers, cut_at)
        else:
            self.answer(404)

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.files = {path.name: path.read_bytes() for path in (FIXTURES / "qwen2_5_vl").iterdir()}
        mock.digests = {name: hashlib.sha256(data).hexdigest() for name, data in mock.files.items()}
        mock.requests, mock.cuts, mock.token, mock.open = [], [], None, threading.Event()
        mock.open.set()
        mock.folder = tmp_path / "hub" / "models--someone--tiny"
        mock.env = dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"], "") | {
            "HF_ENDPOINT": f"http://127.0.0.1:{mock.server_port}",
            "HF_HOME": str(tmp_path),
            "WINDLASS_PORT": "0",
        }
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        yield mock
        mock.open.set()
        mock.shutdown()


def serves(hub, **env):
    with Server(NAME, env=hub.env | env) as server:
        return server.chat(max_tokens=1)["usage"]["completion_tokens"] == 1


def failure(hub, name=NAME, **env):
    result = run("serve", name, env=hub.env | env)
    assert result.returncode == 1
    return result.stderr


def test_downloads_once_into_the_shared_layout(hub):
    assert serves(hub)
    snapshot = hub.folder / "snapshots" / COMMIT
    assert (hub.folder / "refs" / "main").read_text() == COMMIT
    assert {path.name for path in snapshot.iterdir()} == set(hub.files) - {"cases.json"}
    assert str((snapshot / SHARD).readlink()) == f"../../blobs/{hub.digests[SHARD]}"
    hub.requests.clear()
    assert serves(hub)
    assert not hub.requests


def test_a_cut_download_resumes_at_once_and_on_the_next_start(hub):
    hub.cuts = [1000, 500, 0]
    assert "cannot download" in failure(hub)
    assert serves(hub)
    starts = [start for method, path, start in hub.requests if (method, path) == ("GET", f"/storage/{SHARD}")]
    assert starts == [0, 1000, 1500, 1500]


def test_corrupt_weights_are_refused_and_not_kept(hub):
    intact = hub.files[SHARD]
    hub.files[SHARD] = intact[:-4] + b"oops"
    assert f"{SHARD} does not match its digest" in failure(hub)
    hub.files[SHARD] = intact
    assert serves(hub)


def test_a_cache_that_may_lack_files_is_completed_or_used_as_it_is(hub):
    assert serves(hub)
    (hub.folder / "snapshots" / COMMIT / "generation_config.json").unlink()
    hub.requests.clear()
    assert serves(hub, HF_HUB_OFFLINE="1")
    assert not hub.requests
    hub.token = "secret"
    assert serves(hub)
    assert serves(hub, HF_TOKEN="secret")
    assert (hub.folder / "snapshots" / COMMIT / "generation_config.json").exists()


def test_failures_name_their_cause(hub):
    assert "HF_HUB_OFFLINE" in failure(hub, HF_HUB_OFFLINE="1")
    assert "Check the name, and set HF_TOKEN" in failure(hub, "someone/else")
    assert "there is no folder ./models/tiny" in failure(hub, "./models/tiny")
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../../outside"}}'
    assert "'../../outside' as a shard" in failure(hub)


def test_sigterm_while_loading_exits_cleanly(hub):
    hub.open.clear()
    with subprocess.Popen([BINARY, "serve", NAME], env=hub.env, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: hub.requests)
        process.terminate()
        assert process.wait(30) == 0
