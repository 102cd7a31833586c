"""FP8, FP4 and int8 in safetensors, in each spelling, against the same weights decoded here."""

import json
import re

import numpy as np
import pytest
from harness import FIXTURES, run
from random_models import LLAMA, PROJECTIONS, VOCABULARY, WIDTH, normal, scores, write_folder

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def e4m3(codes):
    exponent, fraction = codes.astype(int) >> 3 & 15, (codes & 7) / 8
    return np.where(codes > 127, -1, 1) * np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)


def spread(scales, rows, block):
    return np.kron(scales, np.ones(block))[:rows]


def fp8(block, name, flat=False):
    def pack(random, rows):
        codes = (random.integers(0, 127, (rows, WIDTH)) + 128 * random.integers(0, 2, (rows, WIDTH))).astype(np.uint8)
        shape = block or (rows, WIDTH)
        scales = random.uniform(4e-4, 8e-4, (-(-rows // shape[0]), WIDTH // shape[1])).astype(np.float32)
        stored = {"weight": ("F8_E4M3", codes), name: scales.reshape(()) if flat else scales, "input_scale": 0.5}
        return e4m3(codes) * spread(scales, rows, shape), stored

    return pack


def int8(packed):
    def pack(random, rows):
        steps, group = random.integers(-128, 128, (rows, WIDTH)), 64 if packed else WIDTH
        scales = random.uniform(5e-4, 1e-3, (rows, WIDTH // group)).astype(np.float32)
        words = {"weight_packed": ("I32", (steps + 128).astype(np.uint8).view(np.int32))}
        codes = words if packed else {"weight": ("I8", steps.astype(np.int8))}
        return steps * spread(scales, rows, (1, group)), codes | {"weight_scale": scales}

    return pack


def nibbles(random, *shape):
    codes = random.integers(0, 16, shape, np.uint8)
    return E2M1[codes], ("U8", codes[..., ::2] | codes[..., 1::2] << 4)


def nvfp4(name, global_scale):
    def pack(random, rows):
        values, codes = nibbles(random, rows, WIDTH)
        scales = random.integers(100, 120, (rows, WIDTH // 16), np.uint8)
        stored = {name: codes, "weight_scale": ("F8_E4M3", scales)} | global_scale
        return values * spread(e4m3(scales), rows, (1, 16)) / 5000, stored

    return pack


def mxfp4(random, rows, columns=WIDTH):
    values, codes = nibbles(random, rows, columns)
    scales = random.integers(120, 123, (rows, columns // 32), np.uint8)
    weight = values * spread(2.0 ** (scales.astype(int) - 127), rows, (1, 32))
    return weight, {"weight_packed": codes, "weight_scale": ("U8", scales)}


def compressed(name, **weights):
    groups = {"all": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": name, "config_groups": groups, "ignore": ["lm_head"]}


FLOAT8 = {"type": "float", "num_bits": 8}
FLOAT4 = {"type": "float", "num_bits": 4}
FORMATS = {
    "fp8 in blocks": ({"quant_method": "fp8", "weight_block_size": [96, 128]}, fp8((96, 128), "weight_scale_inv")),
    "fp8 whole": ({"quant_method": "fp8", "weight_block_size": None}, fp8(None, "weight_scale_inv", flat=True)),
    "fp8 by channel": (compressed("float-quantized", **FLOAT8), fp8((1, WIDTH), "weight_scale")),
    "fp8 in small blocks": (
        compressed("float-quantized", **FLOAT8, block_structure=[32, 64]),
        fp8((32, 64), "weight_scale"),
    ),
    "fp8 of modelopt": ({"quant_method": "modelopt", "quant_algo": "FP8"}, fp8(None, "weight_scale", flat=True)),
    "w8a8": (compressed("int-quantized", num_bits=8, strategy="channel"), int8(packed=False)),
    "w8a16": (compressed("pack-quantized", num_bits=8, group_size=64), int8(packed=True)),
    "nvfp4": (
        compressed("nvfp4-pack-quantized", **FLOAT4, group_size=16),
        nvfp4("weight_packed", {"weight_global_scale": [5000]}),
    ),
    "nvfp4 of modelopt": (
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        nvfp4("weight", {"weight_scale_2": 2e-4}),
    ),
    "mxfp4": (compressed("mxfp4-pack-quantized", **FLOAT4, group_size=32), mxfp4),
}


def outside_projections(random):
    tensors = {f"{name}.weight": normal(random, VOCABULARY, WIDTH) for name in ["model.embed_tokens", "lm_head"]}
    norms = [f"layers.{layer}.{norm}_layernorm" for layer in range(2) for norm in ["input", "post_attention"]]
    return tensors | {f"model.{norm}.weight": np.ones(WIDTH) for norm in ["norm", *norms]}


def packed_and_decoded(folder, quantization, pack):
    random = np.random.default_rng(0)
    decoded = outside_projections(random)
    packed = dict(decoded)
    for layer in range(2):
        for name, (_, rows) in PROJECTIONS.items():
            module = f"model.layers.{layer}.{name}"
            decoded[f"{module}.weight"], parts = pack(random, rows)
            packed |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
    config = LLAMA | {"quantization_config": quantization}
    return write_folder(folder / "packed", config, packed), write_folder(folder / "decoded", LLAMA, decoded)


@pytest.mark.parametrize("name", FORMATS)
def test_it_answers_as_its_decoded_weights(name, tmp_path):
    packed, decoded = packed_and_decoded(tmp_path, *FORMATS[name])
    exact = scores(decoded)
    assert scores(packed, "--dtype", "float32") == pytest.approx(exact, abs=0.005)
    assert scores(packed, "--dtype", "bfloat16") == pytest.approx(exact, abs=0.1)
    assert scores(packed, "--dtype", "bfloat16", "--device", "opencl") == pytest.approx(exact, abs=0.1)


def test_gpt_oss_has_its_experts_in_mxfp4(tmp_path):
    random, experts, inner = np.random.default_rng(0), 3, 64
    config = LLAMA | {"model_type": "gpt_oss", "intermediate_size": inner, "attention_bias": False}
    config |= {"num_local_experts": experts, "num_experts_per_tok": 2}
    shared, packed, decoded = outside_projections(random), {}, {}
    for layer in ["model.layers.0", "model.layers.1"]:
        for name, (_, rows) in list(PROJECTIONS.items())[:4]:
            shared[f"{layer}.{name}.weight"] = normal(random, rows, WIDTH)
        shared[f"{layer}.self_attn.sinks"] = normal(random, 4)
        shared[f"{layer}.mlp.router.weight"] = normal(random, experts, WIDTH)
        shared[f"{layer}.mlp.router.bias"] = normal(random, experts)
        for name, rows, columns in [("gate_up_proj", 2 * inner, WIDTH), ("down_proj", WIDTH, inner)]:
            stack = f"{layer}.mlp.experts.{name}"
            weight, parts = mxfp4(random, experts * rows, columns)
            shared[f"{stack}_bias"] = normal(random, experts, rows)
            decoded[stack] = np.ascontiguousarray(weight.reshape(experts, rows, columns).transpose(0, 2, 1))
            packed[f"{stack}_blocks"] = ("U8", parts["weight_packed"][1].reshape(experts, rows, -1, 16))
            packed[f"{stack}_scales"] = ("U8", parts["weight_scale"][1].reshape(experts, rows, -1))
    exact = scores(write_folder(tmp_path / "decoded", config, shared | decoded))
    config["quantization_config"] = {"quant_method": "mxfp4"}
    folder = write_folder(tmp_path / "packed", config, shared | packed)
    for device in ["cpu", "opencl"]:
        assert scores(folder, "--dtype", "float32", "--device", device) == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize(
    ("transposed", "block"), [(False, (96, 128)), (True, (96, 128)), (True, (1, WIDTH)), (False, None)]
)
def test_fp8_experts_may_be_stacked(transposed, block, tmp_path):
    random, experts = np.random.default_rng(0), 3
    config = LLAMA | {"model_type": "qwen3_moe", "head_dim": 64, "moe_intermediate_size": WIDTH}
    config |= {"num_experts": experts, "num_experts_per_tok": 2}
    shared, packed, decoded = outside_projections(random), {}, {}

    def stacked(matrices):
        return np.ascontiguousarray(np.stack([matrix.T if transposed else matrix for matrix in matrices]))

    for layer in ["model.layers.0", "model.layers.1"]:
        for name, (_, rows) in list(PROJECTIONS.items())[:4]:
            shared[f"{layer}.{name}.weight"] = normal(random, rows, WIDTH)
        shared |= {f"{layer}.self_attn.{name}_norm.weight": np.ones(64) for name in "qk"}
        shared[f"{layer}.mlp.gate.weight"] = normal(random, experts, WIDTH)
        for name, rows in [("gate_up_proj", 2 * WIDTH), ("down_proj", WIDTH)]:
            stack = f"{layer}.mlp.experts.{name}"
            weights, parts = zip(*(fp8(block, "scales")(random, rows) for _ in range(experts)), strict=True)
            decoded[stack] = stacked(weights)
            packed[stack] = ("F8_E4M3", stacked(part["weight"][1] for part in parts))
            packed[f"{stack}_scale_inv"] = stacked(part["scales"] for part in parts)
    exact = scores(write_folder(tmp_path / "decoded", config, shared | decoded))
    config["quantization_config"] = FORMATS["fp8 in blocks"][0]
    folder = write_folder(tmp_path / "packed", config, shared | packed)
    assert scores(folder, "--dtype", "float32") == pytest.approx(exact, abs=0.005)
    assert scores(folder, "--dtype", "bfloat16") == pytest.approx(exact, abs=0.1)


def test_fp8_is_made_from_floats(tmp_path):
    _, decoded = packed_and_decoded(tmp_path, *FORMATS["w8a8"])
    errors = np.abs(scores(decoded, "--quantization", "fp8", "--dtype", "float32") - scores(decoded))
    assert 0.001 < errors.mean() < 0.1


def test_scales_that_do_not_fit_are_named(tmp_path):
    def pack(random, rows):
        weight, parts = fp8((128, 128), "weight_scale_inv")(random, rows)
        return weight, parts | {"weight_scale_inv": np.ones((3, 7))}

    packed, _ = packed_and_decoded(tmp_path, FORMATS["fp8 in blocks"][0], pack)
    assert "weight_scale_inv, F32 [3, 7], does not fit" in run("serve", packed, "--device", "cpu").stderr


@pytest.mark.parametrize(
    ("quantization", "flags", "expected"),
    [
        (FORMATS["fp8 in blocks"][0], [], {"q8", "bf16"}),
        (FORMATS["fp8 in blocks"][0], ["--dtype", "float32"], {"fp8g128"}),
        (FORMATS["nvfp4"][0], [], {"fp4g16", "bf16"}),
        (FORMATS["w8a8"][0] | {"ignore": ["re:.*"]}, [], {"bf16"}),
        (None, ["--quantization", "q4_k_m"], {"q4+offset", "q6g16"}),
    ],
)
def test_dummy_weights_have_the_formats_encodings(quantization, flags, expected):
    changes = LLAMA | {"quantization_config": quantization, "torch_dtype": "bfloat16", "tie_word_embeddings": False}
    dummy = ["--load-format", "dummy", "--hf-overrides", json.dumps(changes), "--device", "cpu", "--format", "json"]
    result = run("graph", FIXTURES / "llama", *dummy, *flags)
    assert set(re.findall(r'"encoding": ?"([^"]+)"', result.stdout)) - {"f32"} == expected, result.stderr
