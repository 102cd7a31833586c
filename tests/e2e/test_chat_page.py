"""The chat page, in headless Chromium."""

import shutil

import pytest
from harness import FIXTURES, MODEL, Server, force, wait_for

playwright_api = pytest.importorskip("playwright.sync_api")
expect = playwright_api.expect
pytestmark = pytest.mark.slow

PICTURE = list((FIXTURES / "media" / "wide.png").read_bytes())
GIVE_FILE = """([type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
  const Event = type === "drop" ? DragEvent : ClipboardEvent;
  document.dispatchEvent(new Event(type, { dataTransfer: data, clipboardData: data }));
}"""


class Chat:
    """The page, with `extra` fields added to each request that it sends."""

    def __init__(self, page, server):
        self.page, self.extra, self.sent, self.fetched = page, {"max_tokens": 4, "ignore_eos": True}, [], []
        page.on("request", lambda request: self.fetched.append(request.url))
        page.route("**/chat/completions", self.forward)
        page.goto(server.url)

    def forward(self, route):
        self.sent.append(route.request.post_data_json)
        route.continue_(post_data=self.sent[-1] | self.extra)

    def type(self, text):
        self.page.get_by_label("Message").fill(text)
        self.page.keyboard.press("Enter")

    def ask(self, text):
        self.type(text)
        expect(self.page.locator(".assistant footer").last).to_contain_text("tokens/s")
        expect(self.page.get_by_role("button", name="Send")).to_be_visible()
        return self.page.locator(".assistant .content").last


@pytest.fixture(scope="module")
def browser():
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        yield opened


def test_markdown_is_rendered_and_markup_stays_text(page, tiny):
    markup = '<img src=x onerror="document.title=1"> <script>document.title=1</script>'
    chat = Chat(page, tiny)
    chat.extra = force(f"**bold** {markup} [a](javascript:void(0)) ![b](/leak)\n```python\nimport os\n```")
    reply = chat.ask(markup)
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply.locator("pre .hljs-keyword")).to_have_text("import")
    expect(reply).to_contain_text(markup)
    expect(page.locator(".user")).to_have_text(markup)
    expect(page.locator("#log img, #log script, #log [href^=javascript]")).to_have_count(0)
    assert page.title() == "Windlass"
    assert all(url.startswith(tiny.url) and "leak" not in url for url in chat.fetched)


def test_settings_and_history_reach_the_request(page, tiny):
    chat = Chat(page, tiny)
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.reload()
    chat.ask("One")
    chat.ask("Two")
    assert chat.sent[-1]["temperature"] == 0
    assert [message["role"] for message in chat.sent[-1]["messages"]] == ["system", "user", "assistant", "user"]
    page.get_by_role("button", name="New chat").click()
    chat.ask("Three")
    assert [message["content"] for message in chat.sent[-1]["messages"]] == ["Be brief.", "Three"]


def test_stop_cancels_the_request(page, tiny):
    aborted = tiny.metric("vllm:request_success_total", "abort")
    chat = Chat(page, tiny)
    chat.extra = {"n": 64, "ignore_eos": True}
    chat.type("Go on")
    expect(page.locator(".assistant footer")).to_contain_text("tokens/s")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".assistant footer")).to_contain_text("stopped")
    wait_for(lambda: tiny.metric("vllm:request_success_total", "abort") > aborted)


def test_images_by_paste_and_drop(page, vision):
    chat = Chat(page, vision)
    expect(page.get_by_role("button", name="Image", exact=True)).to_be_visible()
    for event in ["paste", "drop"]:
        page.evaluate(GIVE_FILE, [event, PICTURE])
    expect(page.locator("#attachments img")).to_have_count(2)
    chat.ask("Compare")
    assert [part["type"] for part in chat.sent[0]["messages"][0]["content"]] == ["image_url", "image_url", "text"]


def test_a_refused_question_is_kept_until_the_key_is_given(page):
    with Server("qwen2", "--api-key", "secret") as server:
        chat = Chat(page, server)
        chat.type("Hello")
        expect(page.get_by_role("alert")).to_contain_text("API key")
        expect(page.get_by_label("Message")).to_have_value("Hello")
        page.get_by_label("API key").fill("secret")
        chat.ask("Hello")
        expect(page.locator("#model")).to_have_text(MODEL)


def test_dark_and_narrow(page, tiny):
    page.set_viewport_size({"width": 320, "height": 600})
    page.emulate_media(color_scheme="dark")
    chat = Chat(page, tiny)
    chat.extra = force("x" * 200 + "\n```\n" + "y" * 200 + "\n```")
    chat.ask("z" * 200)
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 28)")
    assert page.evaluate("[document.body, document.querySelector('#log')].map((box) => box.scrollWidth)") == [320, 320]
