"""Media that a request names instead of carrying. Every host here is a mock on loopback."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from harness import FIXTURES, Server, run, wait_for
from test_media import CLIP, URL, ask, cells, picture, save, seen

PNG = save(picture())
LIMIT = 200_000


class Host(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.paths = []
        self.release = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # the server hangs up on what is too large


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        route, _, query = self.path.partition("?")
        files = {
            "/my%20cat.png": PNG,
            "/a%c3%b1o": PNG,
            "/held": PNG,
            "/clip": CLIP,
            "/half": PNG.ljust(LIMIT // 2 + 1, b"\0"),
        }
        if route == "/held":
            self.server.release.wait()
        location = {"/moved": unquote(query), "/loop": "/loop"}.get(route)
        self.send_response(302 if location else 404 if route == "/missing" else 200)
        if location:
            self.send_header("Location", location)
        if route == "/huge":
            self.send_header("Content-Length", str(LIMIT + 1))
        self.end_headers()
        self.wfile.write(files.get(route.lower(), b""))
        while route == "/endless":
            self.wfile.write(bytes(4096))


@pytest.fixture(scope="module")
def host():
    with Host() as listed:
        yield listed


@pytest.fixture(scope="module")
def other():
    with Host() as unlisted:
        yield unlisted
        assert unlisted.paths == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name in ["media/año 1/cat.png", "media-private/cat.png"]:
        (root / name).parent.mkdir(parents=True)
        (root / name).write_bytes(PNG)
    (root / "media/inside.png").symlink_to(root / "media/año 1/cat.png")
    (root / "media/outside").symlink_to(root / "media-private")
    (root / "media/huge.png").write_bytes(bytes(LIMIT + 1))
    os.mkfifo(root / "media/pipe")
    (root / "link").symlink_to(root / "media")
    return root / "media"


@pytest.fixture(scope="module")
def server(host, other, folder):
    domains = ["--allowed-media-domains", host.url, f"localhost:{other.server_port}"]
    files = ["--allowed-local-media-path", f"{folder.parent}/link/", "--max-media-bytes", LIMIT]
    with Server("qwen2_5_vl", *domains, *files, "--media-timeout", 1, env={"http_proxy": other.url}) as server:
        yield server


def why(server, url):
    error = server.refusal(messages=ask(url))
    assert error["param"] == URL
    return error["message"]


def test_nothing_is_read_by_default(vision, other, folder):
    assert "only data: URLs" in why(vision, f"{other.url}/picture.png")
    assert "/picture.png" not in vision.log()
    assert "--allowed-media-domains" in why(vision, f"{other.url}/my%20cat.png")
    assert "--allowed-local-media-path" in why(vision, (folder / "inside.png").as_uri())
    assert other.paths == []


@pytest.mark.parametrize("path", ["/my%20cat.png", "/my cat.png \n", "/año", "/moved?/my%2520cat.png"])
def test_a_download_is_the_same_picture(server, host, path):
    assert seen(server, host.url + path) == seen(server, PNG)


def test_a_signed_query_arrives_as_it_was_sent(server, host):
    path = "/my%20cat.png?X-Signature=a%2Fb%3D+c&expires=1"
    seen(server, host.url + path)
    assert host.paths[-1] == path


def test_videos_and_responses_take_urls_too(server, host):
    assert cells(server, ask(f"{host.url}/clip", kind="video_url")) == cells(server, ask(CLIP, kind="video_url"))
    content = [{"type": "input_image", "image_url": f"{host.url}/my%20cat.png"}]
    assert server.post("/v1/responses", input=[{"role": "user", "content": content}], max_output_tokens=1)["output"]


@pytest.mark.parametrize("redirected", [False, True])
def test_a_host_that_is_not_listed_is_never_reached(server, host, other, redirected):
    def refusal(url):
        return why(server, f"{host.url}/moved?{quote(url)}" if redirected else url)

    assert "not among --allowed-media-domains" in refusal(other.url)
    assert "not among --allowed-media-domains" in refusal(f"{host.url}@127.0.0.1:{other.server_port}")
    assert "private address" in refusal(f"http://localhost:{other.server_port}")
    assert other.paths == []


def test_a_redirect_cannot_name_a_file(server, host, folder):
    assert "redirects to file:" in why(server, f"{host.url}/moved?{(folder / 'inside.png').as_uri()}")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/missing", "answered 404"),
        ("/loop", "redirects more than 5 times"),
        ("/huge", "--max-media-bytes"),
        ("/endless", "--max-media-bytes"),
        ("/held", "--media-timeout"),
        ("/empty", "not a readable"),
    ],
)
def test_a_failed_download_is_named(server, host, path, cause):
    assert cause in why(server, host.url + path)


def test_the_limit_on_bytes_is_for_the_whole_request(server, host):
    half = ask(f"{host.url}/half")
    assert server.chat(half, max_tokens=1)["choices"]
    assert "--max-media-bytes" in server.refusal(messages=half * 2)["message"]


def test_a_slow_host_holds_up_nobody_else():
    with (
        ThreadPoolExecutor(20) as pool,
        Host() as slow,
        Server("qwen2_5_vl", "--allowed-media-domains", slow.url, "--media-timeout", 200) as server,
    ):
        waiting = [pool.submit(seen, server, f"{slow.url}/held") for _ in range(20)]
        wait_for(lambda: len(slow.paths) >= 16)
        assert server.chat(max_tokens=1)["choices"]
        inline = seen(server, PNG)
        assert not any(request.done() for request in waiting)
        slow.release.set()
        assert [request.result() for request in waiting] == [inline] * 20


@pytest.mark.parametrize("form", ["file://{}/año 1/cat.png", "file:{}/a%C3%B1o%201/cat.png", "FILE://{}/inside.png"])
def test_a_file_inside_the_folder_is_the_same_picture(server, folder, form):
    assert seen(server, form.format(folder)) == seen(server, PNG)


@pytest.mark.parametrize(
    "path",
    [
        "-private/cat.png",
        "-private/absent.png",
        "/../media-private/cat.png",
        "/%2e%2e/media-private/cat.png",
        "/outside/cat.png",
        "/inside.png%00",
        "/pipe",
        "/",
    ],
)
def test_anything_else_is_refused_in_the_same_words(server, folder, path):
    assert why(server, f"file://{folder}{path}").endswith("no such file inside --allowed-local-media-path.")


def test_a_bad_file_url_is_named(server, folder):
    assert "--max-media-bytes" in why(server, (folder / "huge.png").as_uri())
    assert "file:///FOLDER/NAME" in why(server, "file://inside.png")
    assert "must be a data:" in why(server, str(folder / "inside.png"))


@pytest.mark.parametrize("flag", ["--allowed-media-domains", "--allowed-local-media-path"])
def test_a_bad_entry_stops_the_server_from_starting(flag):
    result = run("serve", FIXTURES / "qwen2", "--port", 0, flag, "a.example/images")
    assert result.returncode == 1
    assert flag in result.stderr
