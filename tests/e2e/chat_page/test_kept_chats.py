"""What the browser keeps: chats, pictures and drafts."""

import json

from harness import FIXTURES, force
from playwright.sync_api import expect

from .chat import Chat

PICTURE = {"a.png": ("image/png", (FIXTURES / "media" / "wide.png").read_bytes())}
OPEN_NEWER_STORE = """() => new Promise((resolve) => {
  indexedDB.open("windlass", 1000).onsuccess = ({ target }) => resolve(target.result.close());
})"""


def test_a_chat_is_kept_reopened_exported_and_deleted(page, vision):
    chat = Chat(page, vision)
    chat.extra = force("A ship")
    chat.attach(PICTURE)
    chat.ask("What is this?")
    chat.attach(PICTURE)
    expect(page.locator("#attachments img")).to_have_count(1)
    chat.box.fill("And this")

    def expect_all_there():
        expect(chat.questions).to_have_text(["What is this?"])
        expect(chat.replies).to_have_text(["A ship"])
        expect(chat.box).to_have_value("And this")
        expect(page.locator(".user img, #attachments img")).to_have_count(2)

    page.reload()
    expect_all_there()
    chat.new_chat()
    expect(chat.box).to_have_value("")
    chat.box.fill("Unsent")
    rows = chat.listed()
    expect(rows.get_by_role("link")).to_have_text(["Draft: Unsent", "What is this?"])
    with page.expect_download() as download:
        rows.last.get_by_role("button", name="Export").click()
    assert download.value.suggested_filename == "What-is-this.json"
    exported = json.loads(download.value.path().read_text())
    assert exported["messages"] == [*chat.sent[0]["messages"], {"role": "assistant", "content": "A ship"}]
    assert exported["draft"]["content"][-1]["text"] == "And this"
    vision.post("/v1/chat/completions", **exported, max_tokens=1)
    rows.last.get_by_role("link").click()
    expect_all_there()

    page.on("dialog", lambda question: question.accept())
    chat.listed().last.get_by_role("button", name="Delete").click()
    expect(rows.get_by_role("link")).to_have_text(["Draft: Unsent"])
    expect(chat.questions).to_have_count(0)


def test_leaving_in_the_middle_of_a_reply_keeps_what_came(page, proxy):
    chat = Chat(page, proxy)
    for leave in [page.reload, lambda: (chat.new_chat(), page.go_back())]:
        chat.new_chat()
        chat.start("Hello")
        proxy.write("So")
        expect(chat.replies).to_have_text(["So"])
        proxy.write(" far")
        expect(chat.replies).to_have_text(["So far"])
        leave()
        expect(chat.replies).to_have_text(["So far"])
        expect(chat.footer).to_contain_text("2 tokens ·")
        proxy.hang_up()


def test_two_tabs_lose_nothing(context, proxy):
    left, right = Chat(context.new_page(), proxy), Chat(context.new_page(), proxy)
    right.box.fill("Its own")
    left.start("One")
    proxy.write("Slow")
    right.listed().filter(has_text="One").get_by_role("link").click()
    expect(right.replies).to_have_text(["Slow"])

    slow = proxy.set_aside()
    right.start("Two")
    proxy.finish("Quick")
    proxy.events = slow
    proxy.finish(" reply")
    expect(left.questions).to_have_count(2)
    left.box.fill("Shared")
    for chat in [right, left]:
        for _ in ["as it happened", "as it was stored"]:
            expect(chat.replies).to_have_text(["Slow reply", "Quick"])
            expect(chat.box).to_have_value("Shared")
            chat.page.reload()

    left.page.on("dialog", lambda question: question.accept())
    rows = left.listed()
    rows.filter(has_text="One").get_by_role("button", name="Delete").click()
    expect(rows.get_by_role("link")).to_have_text(["Draft: Its own"])
    expect(right.questions).to_have_count(0)


def test_a_store_of_a_later_version_is_left_alone_and_chatting_goes_on(page, tiny):
    chat = Chat(page, tiny)
    page.evaluate(OPEN_NEWER_STORE)
    page.reload()
    expect(chat.notice).to_contain_text("not keeping your chats")
    chat.ask("One")
    chat.ask("Two")
    assert len(chat.contents()) == 3
