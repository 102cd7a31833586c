"""Videos as people send them."""

import base64
import re
import subprocess

import pytest
from harness import Server, data_url
from test_media import ask, cells, ffmpeg, picture, save


def clip(folder, name, source, *options):
    ffmpeg("-f", "lavfi", "-i", source, *options, folder / name)
    return (folder / name).read_bytes()


def video(source, **extra):
    return ask(source, kind="video_url", **extra)


def answer(server, messages):
    reply = server.chat(messages, max_tokens=1, temperature=0, logprobs=True, top_logprobs=5)
    return reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]


def stamps(server, messages):
    return [float(time) for time in re.findall(r"<([\d.]+) seconds>", server.prompt(messages))]


def peak_bytes(server):
    with open(f"/proc/{server.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+) kB", status.read())[1]) * 1024


def test_a_4k_clip_is_shrunk_before_it_is_in_memory(tmp_path):
    file = clip(tmp_path, "4k.mp4", "color=red:size=3840x2160:rate=2:duration=16", "-preset", "ultrafast")
    with Server("qwen2_5_vl") as server:
        assert 1000 < answer(server, video(file))[0] < 2048
        assert peak_bytes(server) < 200e6 < 32 * 3840 * 2160 * 3


def test_a_clip_shot_upright_is_shrunk_upright(tmp_path):
    clip(tmp_path, "stored.mp4", "color=red:size=1280x320:rate=2:duration=1")
    ffmpeg("-i", tmp_path / "stored.mp4", "-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "turned.mp4")
    ffmpeg("-i", tmp_path / "turned.mp4", "-qp", 0, tmp_path / "upright.mp4")
    with Server("qwen2_5_vl", "--max-request-pixels", "700k") as server:
        turned, upright = (
            answer(server, video((tmp_path / name).read_bytes())) for name in ["turned.mp4", "upright.mp4"]
        )
        assert turned == upright


def test_frames_are_thinned_evenly_and_keep_their_times(tmp_path):
    file = clip(tmp_path, "long.mp4", "testsrc=size=64x64:rate=5:duration=80")
    with Server("qwen3_vl", "--max-video-frames", 8) as server:
        assert stamps(server, video(file)) == [5, 25, 45, 65]
    source = "testsrc=size=56x56:rate=2:duration=40"
    every = clip(tmp_path, "every.mkv", source, "-c:v", "png")
    tenth = clip(tmp_path, "tenth.mkv", source, "-vf", "framestep=10", "-c:v", "png")
    with Server("qwen2_5_vl", "--max-video-frames", 8) as server:
        assert answer(server, video(every)) == answer(server, video(tenth, fps=0.2))


@pytest.mark.parametrize("model", ["qwen2_5_vl", "qwen3_vl"])
def test_long_clips_fit_the_models_own_context_beside_their_text(tmp_path, model):
    file = clip(tmp_path, "long.mp4", "testsrc=size=160x120:rate=2:duration=500", "-preset", "ultrafast")
    with Server(model) as server:
        context = server.client.models.list().data[0].max_model_len
        for messages in [video(file), video(file) + video(file, text="and " * 200)]:
            assert context / 3 < server.post("/tokenize", messages=messages)["count"] < context


def test_a_browsers_recording(vision):
    command = "ffmpeg -loglevel error -f lavfi -i testsrc=size=56x56:duration=4 -f lavfi -i sine=duration=4"
    command += " -c:v libvpx -c:a libopus -live 1 -f webm -"  # with no duration in its header
    file = subprocess.run(command.split(), check=True, capture_output=True).stdout
    assert cells(vision, video(data_url(file, "video/webm;codecs=vp8,opus"))) == 4 * 4


def test_a_list_of_frames_is_a_video(vision, tmp_path):
    frames = [save(picture(seed=seed)) for seed in range(4)]
    for index, frame in enumerate(frames):
        (tmp_path / f"{index}.png").write_bytes(frame)
    ffmpeg("-framerate", 2, "-i", tmp_path / "%d.png", "-c:v", "copy", tmp_path / "clip.mkv")

    def listed(files):
        return video("data:video/jpeg;base64," + ",".join(base64.b64encode(file).decode() for file in files))

    assert answer(vision, listed(frames)) == answer(vision, video((tmp_path / "clip.mkv").read_bytes()))
    assert cells(vision, listed([save(picture(), "JPEG")])) == 6
    assert cells(vision, listed([save(picture(size), "JPEG") for size in [(84, 56), (90, 60), (84, 56)]])) == 12
    assert "frame 2" in vision.refusal(messages=listed([frames[0], b"broken"]))["message"]


@pytest.mark.parametrize("name", ["clip.ts", "clip.webm"])
def test_a_recording_that_starts_between_key_frames(vision, tmp_path, name):
    clip(tmp_path, name, "testsrc=size=56x56:rate=10:duration=6", "-g", 20, "-keyint_min", 20, "-sc_threshold", 0)
    ffmpeg("-i", tmp_path / name, "-ss", 0.7, "-c", "copy", "-copyinkf", tmp_path / f"late-{name}")
    assert cells(vision, video((tmp_path / f"late-{name}").read_bytes())) == 4 * 4
