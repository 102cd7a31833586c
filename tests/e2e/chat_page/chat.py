"""Drives the page as a user does."""

from playwright.sync_api import expect


class Chat:
    """The page, with `extra` fields added to each request that it sends."""

    def __init__(self, page, server):
        self.page, self.extra, self.sent = page, {"max_tokens": 4, "ignore_eos": True}, []
        self.box = page.get_by_label("Message")
        self.notice = page.get_by_role("alert")
        self.questions = page.locator(".user")
        self.replies = page.locator(".assistant .content")
        self.footer = page.locator(".assistant footer").last
        page.route("**/chat/completions", self.forward)
        page.goto(server.url)

    def forward(self, route):
        self.sent.append(route.request.post_data_json)
        route.continue_(post_data=self.sent[-1] | self.extra)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def type(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        earlier = self.questions.count()
        self.type(text)
        expect(self.questions).to_have_count(earlier + 1)
        expect(self.button("Regenerate")).to_be_visible()
        return self.replies.last

    def start(self, text):
        """Returns once a server that may be slow to reply has taken the question."""
        with self.page.expect_response("**/chat/completions"):
            self.type(text)

    def attach(self, files):
        expect(self.button("Image")).to_be_visible()
        given = [{"name": name, "mimeType": kind, "buffer": data} for name, (kind, data) in files.items()]
        self.page.locator("#files").set_input_files(given)

    def listed(self):
        self.button("Chats").click()
        return self.page.get_by_role("dialog").get_by_role("listitem")

    def new_chat(self):
        self.button("New chat").click()
        expect(self.questions).to_have_count(0)

    def contents(self):
        """Of the last request's messages."""
        return [message["content"] for message in self.sent[-1]["messages"]]
