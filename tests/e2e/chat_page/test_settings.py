"""The settings and the API key."""

from harness import MODEL, Server
from playwright.sync_api import expect

from .chat import Chat


def test_settings_and_history_reach_the_request(page, tiny):
    chat = Chat(page, tiny)
    chat.button("Settings").click()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.reload()
    chat.ask("One")
    chat.ask("Two")
    assert chat.sent[-1]["temperature"] == 0
    assert [message["role"] for message in chat.sent[-1]["messages"]] == ["system", "user", "assistant", "user"]
    chat.new_chat()
    chat.ask("Three")
    assert chat.contents() == ["Be brief.", "Three"]


def test_settings_that_the_first_release_stored_are_used(page):
    stored = {"system": "Be brief.", "temperature": ".5", "top_p": "9e-1", "max_tokens": "1e3", "seed": "-07"}
    for name, value in stored.items():
        page.add_init_script(f"localStorage.setItem('windlass.{name}', '{value}')")
    page.add_init_script("sessionStorage.setItem('windlass.key', 'secret')")
    with Server("qwen2", "--api-key", "secret") as server:
        chat = Chat(page, server)
        chat.ask("Hello")
    assert chat.contents() == ["Be brief.", "Hello"]
    assert [chat.sent[0][name] for name in ["temperature", "top_p", "max_tokens", "seed"]] == [0.5, 0.9, 1000, -7]


def test_wrong_numbers_are_explained_at_their_fields_and_right_ones_sent_exactly(page, tiny):
    chat = Chat(page, tiny)
    chat.button("Settings").click()
    for label, wrong, rule, right in [
        ("Temperature", ["5", "1e", "0x1"], "Use a number from 0 to 2.", " 0,7 "),
        ("Top-p", ["-0.1"], "Use a number from 0 to 1.", "１"),
        ("Max tokens", ["0", "2.5", "1,000"], "Use a whole number from 1 to 2 billion.", "20"),
        ("Seed", [str(2**64), "1e19"], "Use a whole number that fits 64 bits.", str(2**64 - 1)),
    ]:
        field = page.get_by_label(label)
        for text in wrong:
            field.fill(text)
            expect(field).to_have_accessible_description(rule)
        chat.type("Hello")
        expect(field).to_be_focused()
        field.fill(right)
        expect(field).to_have_accessible_description("")
    chat.ask("Hello")
    [sent] = chat.sent
    assert [sent[name] for name in ["temperature", "top_p", "max_tokens", "seed"]] == [0.7, 1, 20, 2**64 - 1]


def test_a_refused_question_is_kept_until_the_key_is_accepted(page):
    with Server("qwen2", "--api-key", "secret") as server:
        chat = Chat(page, server)
        key = page.get_by_label("API key")
        chat.start("Hello")
        expect(chat.notice).to_contain_text("API key")
        expect(chat.box).to_have_value("Hello")
        key.fill("wrong")
        expect(key).to_have_accessible_description("Not accepted.")
        expect(chat.notice).to_be_hidden()
        key.fill("“secret”")
        expect(key).to_have_accessible_description("Not accepted. Try it without the quotation marks.")
        key.fill(" secret ")
        expect(page.locator("#model")).to_have_text(MODEL)
        expect(key).to_have_accessible_description("")
        chat.ask("Hello")
        assert "secret" not in page.evaluate("JSON.stringify(localStorage)")
