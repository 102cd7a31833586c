"""Downloads, against a mock of the hub on the loopback interface."""

import hashlib
import json
import os
import pwd
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BINARY, FIXTURES, HELLO, Server, run, wait_for
from random_models import write_gguf
from test_gguf import floats, unpack

NAME = "someone/tiny"
COMMIT = "c0ffee" * 6 + "c0de"
VARIABLES = """HF_HUB_CACHE HUGGINGFACE_HUB_CACHE XDG_CACHE_HOME HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_TOKEN
HF_TOKEN_PATH HUGGING_FACE_HUB_TOKEN HF_HUB_DISABLE_IMPLICIT_TOKEN"""
SIGN_IN = (200, b"<html>Sign in</html>", {"Content-Type": "text/html", "ETag": '"page"'})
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
        hub, file = self.server, self.path.split(f"/{COMMIT}/")[-1].removeprefix("/storage/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.requests.append((self.command, self.path, start))
        hub.open.wait()
        hub.tokens.add(self.headers["Authorization"])
        if hub.faults and (fault := hub.faults.pop(0)):
            if fault != "drop":
                self.answer(*fault)
        elif self.headers["Authorization"] == "Bearer expired":
            self.answer(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif hub.gated and "/resolve/" in self.path:
            self.answer(403 if self.headers["Authorization"] else 401, headers={"X-Error-Code": "GatedRepo"})
        elif self.path.startswith(f"/api/models/{NAME}/revision/"):
            self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        elif self.path == f"/api/models/{NAME}":
            self.answer(200, json.dumps({"sha": COMMIT, "siblings": [{"rfilename": n} for n in hub.files]}).encode())
        elif self.path == f"/{NAME}/resolve/{COMMIT}/{file}" and file.endswith(".safetensors"):
            self.answer(302, headers={"Location": f"/storage/{file}", "X-Linked-Etag": f'"{hub.digests[file]}"'})
        elif self.path == f"/{NAME}/resolve/{COMMIT}/{file}":
            self.answer(200, hub.files[file], {"ETag": f'W/"{hub.digests[file][:40]}"'})
        elif self.path.startswith("/storage/") and hub.cuts[:1] == ["refuse"] and start:
            hub.cuts.pop(0)
            self.answer(400)
        elif self.path.startswith("/storage/"):
            data = hub.files[file]
            cut_at = hub.cuts.pop(0) if hub.cuts and file == SHARD and self.command == "GET" else None
            headers = {"ETag": '"other"', "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            self.answer(206 if start else 200, data[start:], headers, cut_at)
        else:
            self.answer(401, headers={"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.files = {path.name: path.read_bytes() for path in (FIXTURES / "qwen2_5_vl").iterdir()}
        mock.digests = {name: hashlib.sha256(data).hexdigest() for name, data in mock.files.items()}
        mock.requests, mock.cuts, mock.token, mock.open = [], [], None, threading.Event()
        mock.faults, mock.tokens, mock.gated = [], set(), False
        mock.open.set()
        mock.folder = tmp_path / "hub" / "models--someone--tiny"
        mock.env = dict.fromkeys(VARIABLES.split(), "") | {
            "HF_ENDPOINT": f"http://127.0.0.1:{mock.server_port}",
            "HF_HOME": str(tmp_path),
            "WINDLASS_PORT": "0",
        }
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        yield mock
        mock.open.set()
        mock.shutdown()


def serves(hub, *flags, **env):
    with Server(NAME, *flags, env=hub.env | env) as server:
        return server.chat(max_tokens=1)["usage"]["completion_tokens"] == 1


def failure(hub, name=NAME, *flags, **env):
    result = run("serve", name, *flags, env=hub.env | env)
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


def test_the_template_for_tools_is_fetched_and_chosen(hub):
    replace_files(
        hub,
        hub.files | {"additional_chat_templates/tool_use.jinja": b'<tool_call>"arguments"{{ tools[0].function.name }}'},
    )
    for offline in ["", "1"]:
        with Server(NAME, env=hub.env | {"HF_HUB_OFFLINE": offline}) as server:
            assert server.prompt(HELLO, tools=[{"name": "ebb"}]) == '<tool_call>"arguments"ebb'


def test_a_tokenizer_may_have_a_repository_to_itself_and_only_older_files(hub, tiny):
    whole = json.loads((FIXTURES / "qwen2" / "tokenizer.json").read_text())
    merges = "".join(f"{left} {right}\r\n" for left, right in whole["model"]["merges"])
    config = {"added_tokens_decoder": {token["id"]: token for token in whole["added_tokens"]}}
    files = {"vocab.json": json.dumps(whole["model"]["vocab"]), "merges.txt": "#version: 0.2\r\n" + merges}
    replace_files(
        hub, {name: text.encode() for name, text in (files | {"tokenizer_config.json": json.dumps(config)}).items()}
    )
    text = "<|im_start|>the user is sailing\n\n"
    for offline in ["", "1"]:
        with Server("qwen2", "--tokenizer", NAME, env=hub.env | {"HF_HUB_OFFLINE": offline}) as server:
            assert server.post("/tokenize", prompt=text) == tiny.post("/tokenize", prompt=text)
    assert "has no config.json" in failure(hub)


def test_the_files_of_sentence_transformers_are_fetched(hub):
    folder = FIXTURES / "retrieval" / "roberta"
    replace_files(hub, {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")})
    with Server(folder) as local, Server(NAME, env=hub.env) as fetched:
        assert (
            fetched.post("/v1/embeddings", input="Rope")["data"] == local.post("/v1/embeddings", input="Rope")["data"]
        )
    hub.requests.clear()
    with Server(NAME, env=hub.env):
        assert not hub.requests


def test_a_cut_download_resumes_at_once_and_on_the_next_start(hub):
    hub.cuts = [1000, 500, 0, "refuse"]
    assert "cannot download" in failure(hub)
    assert serves(hub)
    starts = [start for method, path, start in hub.requests if (method, path) == ("GET", f"/storage/{SHARD}")]
    assert starts == [0, 1000, 1500, 1500, 1500]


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


def test_what_may_pass_is_tried_again(hub):
    hub.faults = [(429, b"", {"Retry-After": "0"}), "drop", None, (503, b"", {"Retry-After": "0"})]
    with Server(NAME, env=hub.env) as server:
        assert re.findall(r"trying again in (\d+) s", server.log()) == ["0", "2", "0"]
    shutil.rmtree(hub.folder)
    hub.faults = [(500, b"", {"Retry-After": "0"})] * 7
    assert "answered 500" in failure(hub)
    assert len(hub.faults) == 1


def test_a_whole_model_starts_whatever_stops_its_update(hub):
    assert serves(hub)
    shutil.rmtree(hub.folder / ".no_exist")  # `hf download` makes none
    for fault in [SIGN_IN, (503,), "drop"]:
        hub.faults = [fault, fault]
        assert serves(hub)
        assert len(hub.faults) == 1
    hub.faults = []
    (hub.folder / ".no_exist").touch()  # nothing can be written there, even by root
    assert serves(hub)

    (hub.folder / "trees").mkdir()
    (hub.folder / "trees" / f"{COMMIT}.json").write_text(json.dumps({"files": {name: {} for name in hub.files}}))
    hub.requests.clear()
    assert serves(hub)
    assert not hub.requests


def test_a_sign_in_page_is_never_cached(hub):
    for faults in [[SIGN_IN], [None, SIGN_IN], [None, None, SIGN_IN]]:
        hub.faults = faults
        assert "sign-in page" in failure(hub)
    assert serves(hub)


@pytest.mark.parametrize(
    ("flags", "env", "cache"),
    [
        ([], {"HF_HOME": "~/hf"}, "hf/hub"),
        ([], {"HF_HOME": "${HOME}/a", "HUGGINGFACE_HUB_CACHE": "$HOME/old"}, "old"),
        ([], {"HF_HUB_CACHE": "~/new", "HUGGINGFACE_HUB_CACHE": "~/old"}, "new"),
        ([], {"HF_HOME": ""}, ".cache/huggingface/hub"),
        (["--download-dir", "~/flag"], {"HF_HUB_CACHE": "~/new"}, "flag"),
    ],
)
def test_the_cache_is_where_huggingface_hub_has_it(hub, tmp_path, flags, env, cache):
    message = failure(hub, NAME, *flags, HOME=str(tmp_path), TRANSFORMERS_OFFLINE="1", **env)
    assert f"not in the cache, {tmp_path / cache}," in message


def test_with_no_home_variable_the_cache_is_in_the_users_home(hub):
    assert f"{pwd.getpwuid(os.getuid()).pw_dir}/.cache/huggingface" in failure(
        hub, HOME="", HF_HOME="", HF_HUB_OFFLINE="1"
    )


@pytest.mark.parametrize(
    ("flags", "env", "token"),
    [
        ([], {}, "Bearer stored"),
        ([], {"HF_TOKEN_PATH": "$HF_HOME/other"}, "Bearer other"),
        ([], {"HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer old"),
        ([], {"HF_TOKEN": "new", "HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer new"),
        ([], {"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        (["--hf-token"], {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, "Bearer stored"),
        (["--hf-token", "flag"], {"HF_TOKEN": "new"}, "Bearer flag"),
    ],
)
def test_the_token_is_where_huggingface_hub_has_it(hub, tmp_path, flags, env, token):
    (tmp_path / "token").write_text("stored\r\n")
    (tmp_path / "other").write_text("other")
    hub.faults = [(400,)]
    failure(hub, NAME, *flags, **env)
    assert hub.tokens == {token}


def test_a_mount_with_no_links_is_filled(hub, tmp_path):
    source = "#include <errno.h>\nint symlink(const char* from, const char* to) { errno = EPERM; return -1; }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "mount.so"], input=source, text=True, check=True
    )
    assert serves(hub, LD_PRELOAD=str(tmp_path / "mount.so"))
    assert not any(path.is_symlink() for path in hub.folder.rglob("*"))
    assert not list((hub.folder / "blobs").iterdir()), "nothing is kept twice"
    hub.requests.clear()
    assert serves(hub)
    assert not hub.requests


def test_the_hubs_refusals_are_told_apart(hub):
    assert "nor a model on the hub" in failure(hub, "someone/else", HF_TOKEN="good")
    assert "has no revision 'v9'" in failure(hub, NAME, "--revision", "v9")
    hub.gated = True
    assert "Accept its licence" in failure(hub, HF_TOKEN="good")
    assert "and set HF_TOKEN" in failure(hub)
    assert "token has expired" in failure(hub, HF_TOKEN="expired")
    hub.gated = False
    assert serves(hub, HF_TOKEN="expired")


def replace_files(hub, files):
    hub.files = files
    hub.digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def test_a_stale_index_is_ignored(hub):
    stale = {"model.safetensors.index.json": hub.files["model.safetensors.index.json"]}
    replace_files(hub, {path.name: path.read_bytes() for path in (FIXTURES / "qwen3").iterdir()} | stale)
    assert serves(hub)
    (hub.folder / "snapshots" / COMMIT / "model.safetensors.index.json").write_bytes(*stale.values())
    assert serves(hub, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "unheard_of"}, "is not supported"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"intermediate_size": 1 << 29, "num_hidden_layers": 64}, "weights take"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights(hub, change, message):
    replace_files(hub, hub.files | {"config.json": json.dumps(json.loads(hub.files["config.json"]) | change).encode()})
    assert message in failure(hub, NAME, "--device", "cpu")
    assert not [path for _, path, _ in hub.requests if path.endswith(".safetensors")]


def test_sigterm_while_loading_exits_cleanly(hub):
    hub.open.clear()
    with subprocess.Popen([BINARY, "serve", NAME], env=hub.env, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: hub.requests)
        process.terminate()
        assert process.wait(30) == 0


@pytest.fixture
def gguf_hub(hub, tmp_path):
    """As publishers lay it out: a config.json with no safetensors, towers in several types, and recipes in folders."""
    model = unpack("smolvlm", tmp_path).read_bytes()
    tower = (tmp_path / "mmproj-smolvlm.gguf").read_bytes()
    (tmp_path / "Q8_0").mkdir()
    write_gguf(tmp_path / "Q8_0" / "tiny-Q8_0.gguf", floats(), split_max_tensors=12)
    hub.files = {f"tiny-{recipe}.gguf": model for recipe in ["Q4_K_M", "UD-Q4_K_M", "Q6_K"]}
    hub.files |= {"config.json": b"{}", "mmproj-F32.gguf": b"unwanted", "mmproj-BF16.gguf": tower}
    hub.files |= {f"Q8_0/{path.name}": path.read_bytes() for path in (tmp_path / "Q8_0").iterdir()}
    hub.digests = {name: hashlib.sha256(name.encode()).hexdigest() for name in hub.files}
    return hub


@pytest.mark.parametrize(
    ("tag", "flags", "wanted"),
    [
        ("", [], {"tiny-Q4_K_M.gguf", "mmproj-BF16.gguf"}),
        (":q6_k", ["--mmproj", "none"], {"tiny-Q6_K.gguf"}),
        (":UD-Q4_K_M", [], {"tiny-UD-Q4_K_M.gguf", "mmproj-BF16.gguf"}),
        (":Q8_0", [], {"tiny-Q8_0-00001-of-00002.gguf", "tiny-Q8_0-00002-of-00002.gguf", "mmproj-BF16.gguf"}),
    ],
)
def test_only_the_gguf_files_needed_are_fetched_and_only_once(gguf_hub, tag, flags, wanted):
    for fetched in [wanted, set()]:
        gguf_hub.requests.clear()
        with Server(NAME + tag, *flags, env=gguf_hub.env) as server:
            assert server.chat(max_tokens=1)["usage"]["completion_tokens"] == 1
        assert {path.rsplit("/", 1)[1] for _, path, _ in gguf_hub.requests if "/resolve/" in path} == fetched
    assert not gguf_hub.requests


def test_a_missing_recipe_lists_those_there_are(gguf_hub):
    assert "tiny-Q8_0, tiny-Q4_K_M, tiny-Q6_K, tiny-UD-Q4_K_M" in failure(gguf_hub, f"{NAME}:Q5_K_M")
    del gguf_hub.files["tiny-Q4_K_M.gguf"], gguf_hub.files["tiny-UD-Q4_K_M.gguf"]
    message = failure(gguf_hub)
    assert "Q4_K_M" in message and "tiny-Q8_0, tiny-Q6_K" in message


def test_prepare_fetches_all_that_serving_needs(hub):
    assert run("prepare", NAME, "--device", "cpu", env=hub.env).returncode == 0
    hub.requests.clear()
    assert serves(hub, HF_HUB_OFFLINE="1")
    assert not hub.requests
    refused = run("prepare", NAME, "--max-model-len", "9999999", env=hub.env)
    assert refused.returncode == 1 and "--max-model-len" in refused.stderr
