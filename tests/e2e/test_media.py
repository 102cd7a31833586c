"""Images and videos as people send them. A picture is judged by the logprobs that it leads to."""

import io
import random
import struct
import subprocess
import zlib

import pytest
from harness import FIXTURES, MODEL, Server, data_url, wait_for
from PIL import Image, ImageDraw, ImageFont, ImageOps

URL = "messages[0].content[0].image_url.url"
CLIP = (FIXTURES / "media" / "clip.mkv").read_bytes()


def picture(size=(84, 56), seed=0):
    blocks = Image.frombytes("RGB", (6, 4), random.Random(seed).randbytes(72))
    return blocks.resize(size, Image.Resampling.BILINEAR)


def save(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def ask(source, text="What is this?", kind="image_url", **extra):
    url = source if isinstance(source, str) else data_url(source)
    return [{"role": "user", "content": [{"type": kind, kind: {"url": url}, **extra}, {"type": "text", "text": text}]}]


def seen(server, source):
    reply = server.chat(ask(source), max_tokens=1, temperature=0, logprobs=True, top_logprobs=5)
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


def cells(server, messages):
    return server.prompt(messages).count("_pad|>")


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("kind", ["WEBP", "GIF", "BMP", "TIFF"])
def test_lossless_formats_give_the_same_pixels(vision, kind):
    image = picture().quantize(64).convert("RGB")
    assert seen(vision, save(image, kind, lossless=True)) == seen(vision, save(image)) != seen(vision, save(picture()))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(vision, kind, orientation):
    # Flat 8x8 blocks of grey, which JPEG holds exactly.
    stored = picture((12, 7)).convert("L").resize((96, 56), Image.Resampling.NEAREST)
    file = save(
        stored, kind, exif=oriented(orientation), **({"quality": 100} if kind == "JPEG" else {"lossless": True})
    )
    assert seen(vision, file) == seen(vision, save(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("P", "GIF"), ("RGBA", "WEBP"), ("RGBA", "TIFF"), ("LA", "TIFF")],
)
def test_transparency_is_composited_over_white(vision, mode, kind):
    lettering = Image.new("RGBA", (84, 56))
    ImageDraw.Draw(lettering).text((5, 10), "Hi", fill="black", font=ImageFont.load_default(36))
    file = save(lettering.quantize(16) if mode == "P" else lettering.convert(mode), kind, lossless=True)
    flat = Image.alpha_composite(Image.new("RGBA", (84, 56), "white"), Image.open(io.BytesIO(file)).convert("RGBA"))
    assert seen(vision, file) == seen(vision, save(flat.convert("RGB")))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("1", "PNG"), ("1", "TIFF"), ("P", "TIFF"), ("P", "BMP")],
)
def test_other_colour_models(vision, mode, kind):
    blocks = picture((12, 7)).resize((96, 56), Image.Resampling.NEAREST)
    file = save(blocks.convert(mode), kind, **({"quality": 100, "subsampling": 0} if kind == "JPEG" else {}))
    assert seen(vision, file) == seen(vision, save(Image.open(io.BytesIO(file)).convert("RGB")))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[("1", name) for name in ["group3", "group4", "tiff_ccitt"]],
        *[("RGB", name) for name in ["jpeg", "tiff_lzw", "tiff_adobe_deflate", "packbits", "lzma"]],
        ("YCbCr", "jpeg"),
        ("L", "jpeg"),
        *[(mode, "tiff_lzw") for mode in ["P", "I", "F"]],
    ],
)
def test_tiffs_of_scanners_and_pillow(vision, mode, compression):
    blocks = picture((6, 4)).resize((96, 64), Image.Resampling.NEAREST)
    file = save(blocks.convert(mode), "TIFF", compression=compression)
    assert seen(vision, file) == seen(vision, save(Image.open(io.BytesIO(file)).convert("RGB")))


def test_files_as_other_programs_save_them(vision):
    sideways, upright, scanned = (
        (FIXTURES / "media" / name).read_bytes()
        for name in ["sideways_prefixed_exif.webp", "upright.png", "ycbcr_jpeg.tif"]
    )
    assert seen(vision, sideways) == seen(vision, upright)
    assert seen(vision, scanned) == seen(vision, save(Image.open(io.BytesIO(scanned)).convert("RGB")))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(vision, kind):
    grey = picture().convert("L")
    deep = Image.frombytes("I;16", grey.size, bytes(byte for value in grey.tobytes() for byte in (value, value)))
    assert seen(vision, save(deep, kind)) == seen(vision, save(grey))


def test_labels_and_base64_layout_do_not_matter(vision):
    file = save(picture())
    head, digits = data_url(file, "image/jpeg").split(",")
    wrapped = "\r\n".join(digits[at : at + 76] for at in range(0, len(digits), 76))
    for text in [digits, wrapped, digits.rstrip("=").replace("+", "-").replace("/", "_")]:
        assert seen(vision, f"{head},{text}") == seen(vision, file)


@pytest.mark.parametrize(("size", "count"), [((70, 70), 4), ((257, 27), 9), ((1, 1), 4)])
def test_odd_sizes_get_a_valid_grid(vision, size, count):
    assert cells(vision, ask(save(picture(size)))) == count


def png_declaring(width, height):
    file = save(picture())
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def truncated(kind):
    file = save(Image.effect_noise((200, 200), 60), kind)
    return file[: len(file) * 3 // 4]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *[
            pytest.param(truncated(kind), "not a readable", id=kind)
            for kind in ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]
        ],
        pytest.param(b"<svg/>", "not a readable PNG, JPEG", id="svg"),
        pytest.param(png_declaring(50_000, 50_000), "50000x50000", id="huge"),
        pytest.param(save(picture((10_000, 1))), "", id="thin"),
        ("data:image/png;base64,@@@@", "base64"),
        ("data:image/png,abc", "base64"),
        ("file:picture.png", "only data: URLs"),
    ],
)
def test_a_bad_image_is_named(vision, source, cause):
    error = vision.refusal(messages=ask(source))
    assert error["param"] == URL
    assert cause in error["message"]


def test_a_typed_placeholder_is_text(vision):
    [pad] = vision.post("/tokenize", prompt="<|image_pad|>")["tokens"]
    messages = ask(save(picture()), "<|vision_start|><|image_pad|><|vision_end|>")
    assert vision.chat(messages, max_tokens=1, return_token_ids=True)["prompt_token_ids"].count(pad) == 6


def test_only_a_new_image_goes_through_the_tower(vision):
    def encoded(seed, question):
        before = vision.metric("windlass:media_encoded_total")
        vision.chat(ask(save(picture((168, 112), seed)), question), max_tokens=3, ignore_eos=True)
        return vision.metric("windlass:media_encoded_total") - before

    assert [encoded(11, "One?"), encoded(11, "Two?"), encoded(12, "One?")] == [1, 0, 1]


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-loglevel", "error", *map(str, arguments)], check=True)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm", "clip.gif"])
def test_video_is_sampled_at_two_frames_a_second(vision, tmp_path, name):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=56x56:rate=25:duration=4", tmp_path / name)
    file = (tmp_path / name).read_bytes()
    per_pair = cells(vision, ask(file, kind="video_url", fps=0.5))
    assert cells(vision, ask(file, kind="video_url")) == 4 * per_pair


def test_a_very_short_video_gives_one_frame(vision, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=56x56:rate=25:duration=0.08", tmp_path / "clip.mp4")
    assert cells(vision, ask((tmp_path / "clip.mp4").read_bytes(), kind="video_url")) > 0


def test_a_video_that_is_broken_or_names_other_files_is_refused(vision, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=56x56:duration=1", tmp_path / "other.ts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path}/other.ts\n#EXT-X-ENDLIST\n"
    for file in [b"not a video", CLIP[: len(CLIP) // 2], playlist.encode()]:
        assert "could not read it as a video" in vision.refusal(messages=ask(file, kind="video_url"))["message"]


def test_media_limits():
    with Server("qwen2_5_vl", "--max-request-pixels", "100k") as server:
        error = server.refusal(messages=ask(save(picture((300, 200)))) * 2)
        assert error["param"].startswith("messages[1]")
        assert "--max-request-pixels" in error["message"]


def test_ffmpeg_missing_or_hanging(tmp_path):
    with Server("qwen2_5_vl", "--video-timeout", 1, env={"PATH": str(tmp_path)}) as server:
        assert "needs the ffmpeg program" in server.refusal(messages=ask(CLIP, kind="video_url"))["message"]
        (tmp_path / "ffmpeg").write_text("#!/bin/sh\nexec /bin/sleep 600\n")
        (tmp_path / "ffmpeg").chmod(0o755)
        assert "--video-timeout" in server.refusal(messages=ask(CLIP, kind="video_url"))["message"]


@pytest.mark.slow
@pytest.mark.parametrize("weights", [[], ["--quantization", "q8"]], ids=["bf16", "q8"])
def test_smolvlm_reads_a_word_from_a_rotated_photo(weights):
    photo = Image.new("RGB", (1600, 1200), (225, 220, 205))
    ImageDraw.Draw(photo).text((800, 600), "HARBOR", fill="navy", font=ImageFont.load_default(300), anchor="mm")
    file = save(photo.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=oriented(6))
    flags = ["--max-model-len", 2048, "--mm-processor-kwargs", '{"do_image_splitting": false}']
    with Server("HuggingFaceTB/SmolVLM-256M-Instruct", *flags, *weights) as server:
        chat = server.client.chat.completions
        messages = ask(file, "What word is written in the image?")
        with server.send_raw("/v1/completions", prompt="Once", max_tokens=2000, ignore_eos=True):
            before = wait_for(lambda: server.metric("vllm:generation_tokens_total"))
            answer = chat.create(model=MODEL, messages=messages, temperature=0, max_tokens=20)
            beside = server.metric("vllm:generation_tokens_total") - before - 2 * answer.usage.completion_tokens
        assert "harbor" in answer.choices[0].message.content.lower()
        assert beside >= 6, "the text stream should have moved while the image was encoded"

        messages += [answer.choices[0].message, {"role": "user", "content": "What colour is it?"}]
        second = chat.create(model=MODEL, messages=messages, temperature=0, max_tokens=10)
        assert second.usage.prompt_tokens_details.cached_tokens >= 64
        assert server.metric("windlass:media_encoded_total") == 1
