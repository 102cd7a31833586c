"""The message box and its pictures."""

import base64
import io

from harness import FIXTURES, Server
from PIL import ExifTags, Image
from playwright.sync_api import expect

from .chat import Chat

PICTURE = (FIXTURES / "media" / "wide.png").read_bytes()
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 1"><rect width="8" height="1" fill="red"/></svg>'
GIVE_FILE = """([type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
  const Event = type === "drop" ? DragEvent : ClipboardEvent;
  document.dispatchEvent(new Event(type, { dataTransfer: data, clipboardData: data }));
}"""


def red(kind, size=(64, 64)):
    file = io.BytesIO()
    Image.new("RGB", size, "red").save(file, kind)
    return file.getvalue()


def sent_files(chat):
    return [base64.b64decode(part["image_url"]["url"].split(",")[1]) for part in chat.contents()[-1][:-1]]


def test_a_double_click_on_send_gives_one_whole_reply(page, proxy):
    chat = Chat(page, proxy)
    chat.box.fill("Hello")
    with page.expect_response("**/chat/completions"):
        chat.button("Send").dblclick(delay=50)
    proxy.finish("Whole")
    expect(chat.replies).to_have_text(["Whole"])
    assert len(chat.sent) == 1
    expect(chat.box).to_be_focused()


def test_typing_goes_on_after_send_and_stop_and_is_kept_apart(page, proxy):
    chat = Chat(page, proxy)
    chat.box.fill("First")
    with page.expect_response("**/chat/completions"):
        chat.button("Send").click()
    page.keyboard.type("Sec")
    chat.button("Stop").click()
    page.keyboard.type("ond")
    expect(chat.footer).to_contain_text("Not answered")
    expect(chat.questions).to_have_text(["First"])
    expect(chat.box).to_have_value("Second")

    proxy.hang_up()
    with page.expect_response("**/chat/completions"):
        chat.button("Retry").click()
    proxy.finish("At last")
    expect(chat.replies).to_have_text(["At last"])
    assert chat.contents() == ["First"]


def test_images_by_paste_and_drop(page, vision):
    chat = Chat(page, vision)
    expect(chat.button("Image")).to_be_visible()
    for event in ["paste", "drop"]:
        page.evaluate(GIVE_FILE, [event, list(PICTURE)])
    expect(page.locator("#attachments img")).to_have_count(2)
    chat.ask("Compare")
    assert [part["type"] for part in chat.sent[0]["messages"][0]["content"]] == ["image_url", "image_url", "text"]

    chat.button("Edit").click()
    chat.button("Remove a.png").first.click()
    with page.expect_response("**/chat/completions"):
        chat.button("Ask again").click()
    assert sent_files(chat) == [PICTURE]


def test_what_the_browser_draws_is_converted_and_the_rest_refused_by_name(page, vision):
    chat = Chat(page, vision)
    chat.attach(
        {
            "notes.txt": ("text/plain", b"words"),
            "logo.svg": ("image/svg+xml", SVG),
            "fake.png": ("image/png", b"words"),
            "photo.avif": ("image/avif", red("AVIF")),
            "endless.jpg": ("image/jpeg", red("JPEG") + b"trailer"),
            "unnamed": ("application/octet-stream", PICTURE),
        }
    )
    expect(chat.notice).to_contain_text("notes.txt is not a picture")
    expect(chat.notice).to_contain_text("fake.png is not a picture")
    expect(page.locator("#attachments img")).to_have_count(4)
    chat.ask("Look")
    *converted, unchanged = sent_files(chat)
    assert unchanged == PICTURE
    logo, *others = [Image.open(io.BytesIO(file)).convert("RGB") for file in converted]
    assert (logo.size, logo.getpixel((9, 9)), logo.getpixel((999, 9))) == ((1024, 64), (255, 0, 0), (255, 255, 255))
    for picture in others:
        assert picture.size == (64, 64)
        assert [channel > 128 for channel in picture.getpixel((9, 9))] == [True, False, False]


def test_a_huge_photograph_is_shrunk_and_stays_upright(page, vision):
    file, turned = io.BytesIO(), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.new("L", (8192, 2304)).save(file, "JPEG", exif=turned)
    chat = Chat(page, vision)
    chat.attach({"photo.jpg": ("image/jpeg", file.getvalue())})
    url = page.locator("#attachments img").get_attribute("src")
    shrunk = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    assert (shrunk.format, shrunk.size) == ("JPEG", (2172, 7723))


def test_an_error_clears_at_a_good_file_or_a_new_chat(page, vision):
    chat = Chat(page, vision)
    for mend in [lambda: chat.attach({"a.png": ("image/png", PICTURE)}), chat.new_chat]:
        chat.attach({"fake.png": ("image/png", b"words")})
        expect(chat.notice).to_be_visible()
        mend()
        expect(chat.notice).to_be_hidden()


def test_a_wide_picture_fits_a_phone_and_can_be_removed(page, vision):
    page.set_viewport_size({"width": 360, "height": 640})
    chat = Chat(page, vision)
    chat.attach({"strip.png": ("image/png", red("PNG", (3000, 60)))})
    expect(chat.button("Remove strip.png")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    chat.button("Remove strip.png").click()
    page.keyboard.type("Hi")
    expect(chat.box).to_have_value("Hi")
    expect(page.locator("#attachments img")).to_have_count(0)


def test_a_picture_that_the_server_refuses_is_named(page):
    with Server("qwen2_5_vl", "--limit-mm-per-prompt", '{"image": 1}') as server:
        chat = Chat(page, server)
        chat.attach({"first.png": ("image/png", PICTURE)})
        chat.ask("One")
        chat.attach({"second.png": ("image/png", red("PNG"))})
        chat.type("Two")
        expect(chat.notice).to_contain_text("second.png is one image too many")
        chat.button("Continue without the oldest messages").click()
        expect(chat.button("Include them")).to_be_visible()
        assert sent_files(chat) == [red("PNG")]
