import json
import shutil

import pytest
from harness import FIXTURES, Server
from playwright.sync_api import expect, sync_playwright

from .proxy import Proxy

expect.set_options(timeout=30_000)


# Not for the session: Playwright runs an event loop in this thread, which other tests' asyncio.run would refuse.
@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def context(browser):
    """A browser profile, in whose tabs no script may fail or break the page's policy."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as profile:
        profile.on("weberror", lambda fault: faults.append(fault.error))
        profile.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield profile
    assert faults == []


@pytest.fixture
def page(context):
    return context.new_page()


@pytest.fixture
def proxy(tiny):
    with Proxy(tiny) as started:
        yield started


@pytest.fixture
def slow_server(tmp_path):
    """Starts a model that writes for minutes, at a pace that a page can follow."""
    config = json.loads((FIXTURES / "qwen2" / "config.json").read_text())
    larger = {"intermediate_size": 65536, "max_position_embeddings": 32768}
    (tmp_path / "config.json").write_text(json.dumps(config | larger))
    same = ["--load-format", "dummy", "--tokenizer", FIXTURES / "qwen2", "--threads", 1]
    return lambda *flags: Server(tmp_path, *same, *flags)
