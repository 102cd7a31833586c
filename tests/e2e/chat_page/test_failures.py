"""A server that goes away, and a context that fills."""

from harness import Server, force
from playwright.sync_api import expect

from .chat import Chat


def test_a_dead_server_is_told_from_a_stop_and_its_return_is_noticed(page, slow_server):
    dying = slow_server()
    try:
        chat = Chat(page, dying)
        chat.extra = {"ignore_eos": True}
        chat.type("Go on")
        expect(chat.footer).to_contain_text("tokens/s")
    finally:
        dying.process.kill()
        dying.process.wait()
    expect(chat.footer).to_contain_text("The reply was cut off.")
    expect(chat.notice).to_contain_text("The server cannot be reached.")
    with Server("qwen2", "--port", dying.port):
        expect(chat.notice).to_have_text("The server is back.")
        chat.extra = force("Whole")
        chat.button("Retry").click()
        expect(chat.replies).to_have_text(["Whole"])
        expect(chat.footer).not_to_contain_text("cut off")
        expect(chat.notice).to_be_hidden()


def test_a_stream_that_a_proxy_ends_early_does_not_look_whole(page, proxy):
    chat = Chat(page, proxy)
    chat.start("Hello")
    proxy.write("Half a")
    proxy.hang_up()
    expect(chat.footer).to_contain_text("The reply was cut off.")
    expect(chat.replies).to_have_text(["Half a"])
    expect(chat.button("Retry")).to_be_visible()


def test_a_full_context_has_a_way_on_that_keeps_the_chat(page):
    with Server("qwen2", "--max-model-len", 256) as server:

        def text_of(tokens):
            """A question that makes a prompt of at least so many tokens."""
            text = "x"
            while server.post("/tokenize", messages=[{"role": "user", "content": text}])["count"] < tokens:
                text += " 1 2 3"
            return text

        chat = Chat(page, server)
        shorten = chat.button("Continue without the oldest messages")
        long = text_of(170)
        chat.extra = force("A")
        chat.ask(long)
        chat.ask("Two")
        chat.type(long)
        expect(chat.notice).to_contain_text("This chat is now longer than the model can read")
        shorten.click()
        expect(chat.replies).to_have_text(["A"] * 3)
        assert chat.contents() == ["Two", "A", long]
        expect(page.locator("section").nth(1)).to_contain_text("no longer sees", use_inner_text=True)

        chat.extra = {"ignore_eos": True}
        chat.button("Regenerate").click()
        expect(chat.footer).to_contain_text("filled the model's context")
        assert chat.contents() == ["Two", "A", long]
        chat.extra = force("B")
        shorten.click()
        expect(chat.replies).to_have_text(["A", "A", "B"])
        assert chat.contents() == [long]

        chat.type(long * 3)
        shorten.click()
        expect(chat.notice).to_contain_text("This message is longer than the model can read")
        expect(chat.box).to_have_value(long * 3)
        expect(chat.questions).to_have_count(3)
