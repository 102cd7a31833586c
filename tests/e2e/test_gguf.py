"""GGUF files: every family as llama.cpp converts it, every type as the gguf package decodes it, and broken files."""

import itertools
import json
import shutil

import gguf
import numpy as np
import pytest
import zstandard
from gguf import GGMLQuantizationType as Type
from harness import FIXTURES, Server, data_url, in_parallel, run
from random_models import WIDTH, normal, scores, write_gguf
from test_accuracy import FLAGS, check, with_media

FAMILIES = sorted(path.name.split(".")[0] for path in (FIXTURES / "gguf").glob("*.zst") if "mmproj" not in path.name)
PICTURE = {"type": "image_url", "image_url": {"url": data_url((FIXTURES / "media/tall.png").read_bytes())}}
# Where each block has its f16 scales.
SCALES = {
    Type.Q4_0: [0],
    Type.Q4_1: [0, 2],
    Type.Q5_0: [0],
    Type.Q5_1: [0, 2],
    Type.Q8_0: [0],
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.IQ4_NL: [0],
    Type.IQ3_S: [0],
    Type.IQ4_XS: [0],
    Type.MXFP4: [],
}


def unpack(family, folder, prefixes=("", "mmproj-")):
    """scripts/fixtures/gguf_files.py stores each file as its difference from the fixture's weights."""
    weights = b"".join(file.read_bytes() for file in sorted((FIXTURES / family).glob("*.safetensors")))
    known = zstandard.ZstdCompressionDict(weights, zstandard.DICT_TYPE_RAWCONTENT)
    for packed in filter(lambda path: path.exists(), [FIXTURES / "gguf" / f"{p}{family}.gguf.zst" for p in prefixes]):
        (folder / packed.stem).write_bytes(zstandard.ZstdDecompressor(dict_data=known).decompress(packed.read_bytes()))
    return folder / f"{family}.gguf"


def unrecorded(family):
    """Flags for the settings that GGUF has no key for, and in which a fixture differs from published models."""
    config = json.loads((FIXTURES / family / "config.json").read_text())
    text = config.get("text_config", config)
    keys = ["query_pre_attn_scalar", "layer_types", "sliding_window_pattern"] if "gemma3" in family else []
    changes = {key: text[key] for key in keys if key in text}
    if family == "qwen3_moe":
        changes = {"norm_topk_prob": text.get("norm_topk_prob", False)}
    if family == "glm":
        changes = {"rope_parameters": {"rope_theta": text["rope_theta"], "partial_rotary_factor": 0.5}}
        changes["max_position_embeddings"] = text["max_position_embeddings"]
    if family == "granite":  # the converter leaves out its head_dim
        changes = {"rope_parameters": {"partial_rotary_factor": 1}}
    if family == "mistral":
        changes = {"model_type": "mistral", "sliding_window": text["sliding_window"]}
    if "vision_config" in config and changes:
        changes = {"text_config": changes}
    processor = {
        "gemma4": {"max_soft_tokens": 70},
        "qwen2_vl": {"min_pixels": 6272, "max_pixels": 15680},
        "qwen2_5_vl": {"min_pixels": 3136, "max_pixels": 200704},
        "qwen3_": {"min_pixels": 4096, "max_pixels": 262144},
    }
    kwargs = next((value for key, value in processor.items() if family.startswith(key)), {})
    return ["--hf-overrides", json.dumps(changes), "--mm-processor-kwargs", json.dumps(kwargs)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_converted_checkpoint_answers_as_transformers(family, tmp_path):
    cases = json.loads((FIXTURES / family / "cases.json").read_text())
    cases = [case | {"request": with_media(case["request"])} for name, case in cases.items() if "video" not in name]
    with Server(str(unpack(family, tmp_path)), "--threads", 1, *FLAGS, *unrecorded(family)) as server:
        in_parallel(lambda case: check(server, case, True), cases)


def random_blocks(random, kind, rows):
    """Any codes at all, with scales that keep the weights of a usual size and about 0."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (rows * WIDTH // values, size), np.uint8)

    def decoded_with(*scales):
        for place, scale in zip(SCALES[kind], scales, strict=False):
            blocks[:, place : place + 2] = np.full(len(blocks), scale, np.float16).view(np.uint8).reshape(-1, 2)
        return gguf.dequantize(blocks, kind)

    if kind == Type.MXFP4:
        blocks[:, 0] = random.integers(120, 123, len(blocks))
    else:
        offset = -decoded_with(1, 0).mean() / decoded_with(0, 1).mean() if len(SCALES[kind]) == 2 else 0
        scale = random.uniform(0.5, 1.5, len(blocks)) * WIDTH**-0.5 / decoded_with(1, offset).std()
        decoded_with(scale, scale * offset)
    return blocks.reshape(rows, -1), kind


def coded_and_decoded(folder, kinds):
    def matrices(decode):
        random, turns = np.random.default_rng(0), itertools.cycle(kinds)

        def matrix(rows):
            blocks, kind = random_blocks(random, next(turns), rows)
            return (gguf.dequantize(blocks, kind), None) if decode else (blocks, kind)

        return matrix

    return write_gguf(folder / "coded.gguf", matrices(False)), write_gguf(folder / "decoded.gguf", matrices(True))


@pytest.mark.parametrize("kinds", [[kind] for kind in SCALES] + [list(SCALES)], ids=lambda kinds: kinds[-1].name)
def test_each_type_answers_as_its_decoded_weights(kinds, tmp_path):
    coded, decoded = coded_and_decoded(tmp_path, kinds)
    exact = scores(decoded)
    assert scores(coded, "--dtype", "float32") == pytest.approx(exact, abs=0.005)
    assert scores(coded) == pytest.approx(exact, abs=0.1), "with activations in 8 bits"


def test_a_mixture_of_all_types_runs_on_a_gpu(tmp_path):
    coded, decoded = coded_and_decoded(tmp_path, list(SCALES))
    exact = scores(decoded)
    assert scores(coded, "--device", "opencl", "--dtype", "float32") == pytest.approx(exact, abs=0.005)
    assert scores(coded, "--device", "opencl") == pytest.approx(exact, abs=0.1)


def test_the_log_does_not_call_coded_weights_floats(tmp_path):
    coded, decoded = coded_and_decoded(tmp_path, [Type.Q4_K])
    for path, flags, name in [(coded, [], "gguf"), (decoded, [], "f32"), (decoded, ["--quantization", "q8"], "q8")]:
        with Server(str(path), *flags) as server:
            assert f", {name}) on " in server.log()


def test_a_mixture_keeps_its_fusions(tmp_path):
    def products(path):
        return run("graph", path, "--device", "cpu").stdout.count("Linear")

    coded, decoded = coded_and_decoded(tmp_path, [Type.Q4_K, Type.Q6_K, Type.Q5_0])
    assert products(coded) == products(decoded) > 0
    assert "q6g16" in run("graph", coded, "--device", "cpu").stdout


def floats():
    random = np.random.default_rng(0)
    return lambda rows: (normal(random, rows, WIDTH), None)


def failure(*arguments):
    result = run("serve", *arguments, "--device", "cpu", "--port", 0)
    assert result.returncode == 1
    return result.stderr


def test_parts_are_found_from_any_one(tmp_path):
    whole = scores(write_gguf(tmp_path / "whole.gguf", floats()))
    write_gguf(tmp_path / "tiny-F32.gguf", floats(), split_max_tensors=8)
    parts = sorted(tmp_path.glob("tiny-*"))
    assert len(parts) == 3
    assert list(scores(parts[1])) == list(scores(f"{tmp_path}:f32")) == list(whole)
    parts[2].unlink()
    assert parts[2].name in failure(parts[0])
    assert "one of 3 parts" in failure(parts[0].rename(tmp_path / "renamed.gguf"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"general.architecture": "mamba"}}, "mamba"),
        ({"settings": {"tokenizer.ggml.pre": "unheard-of"}}, "unheard-of"),
        ({"settings": {"tokenizer.ggml.model": "rwkv"}}, "rwkv"),
        ({"settings": {"llama.block_count": None}}, "llama.block_count"),
        ({"settings": {"llama.block_count": 3}}, "layers.2"),
        ({"settings": {"llama.embedding_length": 2**30}}, "llama.embedding_length"),
        ({"settings": {"llama.feed_forward_length": 128}}, "ffn_"),
        ({"settings": {"llama.attn_logit_softcapping": 50.0}}, "attn_logit_softcapping"),
        ({"extra": {"blk.0.attn_sub_norm": (np.ones(WIDTH, np.float32), None)}}, "attn_sub_norm"),
        ({"extra": {"output": (np.zeros((8, 66), np.uint8), Type.IQ2_XXS)}}, "IQ2_XXS"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(changes, cause, tmp_path):
    message = failure(write_gguf(tmp_path / "odd.gguf", floats(), **changes))
    assert cause in message and "odd.gguf" in message


def test_a_broken_file_is_named(tmp_path):
    path = write_gguf(tmp_path / "broken.gguf", floats())
    whole = path.read_bytes()
    huge = (2**62).to_bytes(8, "little")
    for data in [b"", whole[:3], whole[:900], whole[:-1000], whole[:8] + huge + whole[16:], b"<html>" + whole]:
        path.write_bytes(data)
        assert "broken.gguf" in failure(path)
    assert "there is no file" in failure(tmp_path / "missing.gguf")


def test_another_tokenizer_may_stand_in(tmp_path):
    path = write_gguf(tmp_path / "odd.gguf", floats(), {"tokenizer.ggml.pre": "unheard-of"})
    with Server(str(path), "--tokenizer", FIXTURES / "llama") as server:
        assert server.prompt([{"role": "user", "content": "Hi"}]).startswith("<|begin_of_text|>")


def test_the_file_gives_stop_tokens_and_sampling_defaults(tmp_path):
    path = write_gguf(tmp_path / "tiny.gguf", floats(), {"general.sampling.top_k": 1})
    with Server(str(path)) as server:
        assert len({server.complete(max_tokens=8, seed=seed)["choices"][0]["text"] for seed in range(4)}) == 1
        [end] = server.post("/tokenize", prompt="<|eot_id|>")["tokens"]
        assert server.complete(logit_bias={str(end): 100})["choices"][0]["finish_reason"] == "stop"


def test_sentencepiece_merges_by_score(tmp_path):
    pieces = {"<unk>": 0, "<s>": 0, "▁": -9, "a": -9, "b": -9, "c": -9, "ab": -5, "bc": -1, "▁a": -7, "<0x21>": 0}
    settings = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(pieces),
        "tokenizer.ggml.scores": [float(score) for score in pieces.values()],
        "tokenizer.ggml.token_type": [2, 3, 1, 1, 1, 1, 1, 1, 1, 6],
        "tokenizer.ggml.merges": None,
        "tokenizer.ggml.bos_token_id": 1,
    }
    with Server(str(write_gguf(tmp_path / "spm.gguf", floats(), settings))) as server:
        tokens = server.post("/tokenize", prompt="abc!")["tokens"]
        assert [list(pieces)[token] for token in tokens] == ["<s>", "▁a", "bc", "<0x21>"]


def test_only_the_models_own_tower_is_taken(tmp_path):
    def sees(*flags):
        with Server(str(model), *flags) as server:
            message = {"role": "user", "content": [PICTURE]}
            return server.http.post("/v1/chat/completions", json={"messages": [message], "max_tokens": 1}).is_success

    model = unpack("smolvlm", tmp_path)
    assert sees() and not sees("--mmproj", "none")
    other = shutil.move(tmp_path / "mmproj-smolvlm.gguf", tmp_path / "mmproj-another-f16.gguf")
    assert not sees() and sees("--mmproj", other)
    unpack("gemma3", tmp_path, ["mmproj-"])
    wrong = shutil.move(tmp_path / "mmproj-gemma3.gguf", tmp_path / "mmproj-F16.gguf")
    assert not sees()
    assert "mmproj-F16.gguf is not a supported vision tower" in failure(model, "--mmproj", wrong)
    assert "is a vision tower" in failure(other)
