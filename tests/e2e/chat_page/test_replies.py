"""How replies are shown, copied, regenerated and stopped."""

import pytest
from harness import force, wait_for
from playwright.sync_api import expect

from .chat import Chat

SELECT = """(element, text) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(text));
  const start = walker.currentNode.data.indexOf(text);
  getSelection().setBaseAndExtent(walker.currentNode, start, walker.currentNode, start + text.length);
}"""


def test_markdown_is_rendered_and_markup_stays_text(page, tiny):
    markup = '<img src=x onerror="document.title=1"> <script>document.title=1</script>'
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    chat = Chat(page, tiny)
    chat.extra = force(f"**bold** {markup} [a](javascript:void(0)) ![b](/leak)\n```python\nimport os\n```")
    reply = chat.ask(markup)
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply.locator("pre .hljs-keyword")).to_have_text("import")
    expect(reply).to_contain_text(markup)
    expect(page.locator(".user")).to_have_text(markup)
    expect(chat.listed()).to_contain_text(markup)
    expect(page.locator("body img, body script, body [href^=javascript]")).to_have_count(0)
    assert page.title() == "Windlass"
    assert all(url.startswith(tiny.url) and "leak" not in url for url in fetched)


def test_column_alignment_and_line_breaks_show(page, tiny):
    chat = Chat(page, tiny)
    chat.extra = force("one\ntwo\n\n|a|b|c|\n|:-|:-:|-:|\n|1|2|3|")
    reply = chat.ask("Table")
    assert reply.locator("p").inner_text() == "one\ntwo"
    alignments = reply.locator("th, td").evaluate_all("(all) => all.map((cell) => getComputedStyle(cell).textAlign)")
    assert alignments == ["left", "center", "right"] * 2


@pytest.mark.parametrize("is_secure", [True, False])
def test_replies_and_code_are_copied(page, tiny, is_secure):
    text = "Run:\n```python\nif a < b:\n    pass\n```"
    chat = Chat(page, tiny)
    chat.extra = force(text)
    chat.ask("Code")
    page.evaluate("window.board = navigator.clipboard")
    if not is_secure:
        page.evaluate("delete Navigator.prototype.clipboard")
    for place, copied in [(".code", "if a < b:\n    pass"), ("footer", text)]:
        page.locator(place).get_by_role("button", name="Copy").click()
        wait_for(lambda copied=copied: page.evaluate("board.readText()") == copied)


def test_a_selection_holds_while_the_reply_grows(page, proxy):
    chat = Chat(page, proxy)
    chat.start("Go")
    proxy.write("Let me think", field="reasoning")
    page.get_by_text("Reasoning").click()
    for shown, selected, piece, field in [
        ("Let me think", "me think", " more", "reasoning"),
        ("think more", "more", "First words, and **bo", "content"),
        ("and **bo", "First words", "ld** ones.\n\n```python\nvalue = 1\n", "content"),
        ("value = 1", "value", "import os\n```\nLast *wo", "content"),
    ]:
        expect(page.locator(".assistant")).to_contain_text(shown)
        page.locator(".assistant").evaluate(SELECT, selected)
        proxy.write(piece, field=field)
        expect(chat.footer).to_contain_text(f"{proxy.tokens} tokens ·")  # not a rate, such as 12.5 tokens/s
        assert page.evaluate("getSelection().toString()") == selected

    # Selected text that is about to become emphasis waits until it is let go.
    chat.replies.locator("p").last.evaluate(SELECT, "*wo")
    proxy.finish("rd*")
    expect(chat.button("Regenerate")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == "*wo"
    chat.box.click()
    expect(chat.replies.locator("em")).to_have_text("word")


def test_the_last_turn_is_regenerated_and_edited(page, tiny):
    chat = Chat(page, tiny)
    chat.extra = force("A")
    chat.ask("One")
    chat.ask("Two")
    chat.box.fill("Draft")
    chat.extra = force("B")
    chat.button("Regenerate").click()
    expect(chat.replies).to_have_text(["A", "B"])
    assert chat.contents() == ["One", "A", "Two"]

    chat.button("Edit").click()
    page.keyboard.type(" wrong")
    page.keyboard.press("Escape")
    chat.button("Edit").click()
    page.keyboard.type(" again")
    chat.extra = force("C")
    page.keyboard.press("Enter")
    expect(chat.replies).to_have_text(["A", "C"])
    expect(chat.questions).to_have_text(["One", "Two again"])
    assert chat.contents() == ["One", "A", "Two again"]
    expect(chat.box).to_have_value("Draft")

    chat.extra = {"n": 0}
    chat.button("Regenerate").click()
    expect(chat.notice).to_be_visible()
    expect(chat.replies).to_have_text(["A", "C"])


def test_stop_cancels_the_request(page, slow_server):
    with slow_server() as server:
        chat = Chat(page, server)
        chat.extra = {"ignore_eos": True}
        chat.type("Go on")
        expect(chat.footer).to_contain_text("tokens/s")
        chat.button("Stop").click()
        expect(chat.footer).to_contain_text("stopped")
        wait_for(lambda: server.metric("vllm:request_success_total", "abort") == 1)


def test_dark_and_narrow(page, tiny):
    page.set_viewport_size({"width": 320, "height": 600})
    page.emulate_media(color_scheme="dark")
    chat = Chat(page, tiny)
    chat.extra = force("x" * 200 + "\n```\n" + "y" * 200 + "\n```")
    chat.ask("z" * 200)
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 28)")
    assert page.evaluate("[document.body, document.querySelector('#log')].map((box) => box.scrollWidth)") == [320, 320]
