"""Writes a shape as a GGUF file of random weights, for timing. Needs the `gguf` package."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from common import GGUF_TYPES

Config = dict[str, Any]
DISTINCT_ROWS = 61
# Types that the package cannot quantise, and where each block has its f16 scales.
SCALE_PLACES = {"Q2_K": [80, 82], "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0]}


class RandomModel:
    def __init__(self, path: Path, architecture: str, config: Config, weights: str) -> None:
        self.writer = gguf.GGUFWriter(path, architecture)
        self.config = config
        self.weights = weights
        self.hidden = config["hidden_size"]
        self.head_size = config.get("head_dim", self.hidden // config["num_attention_heads"])
        self.query_width = self.head_size * config["num_attention_heads"]
        self.kv_width = self.head_size * config["num_key_value_heads"]
        self.layers = [f"blk.{layer}." for layer in range(config["num_hidden_layers"])]
        self.random = np.random.default_rng(0)

    def matrix(self, name: str, rows: int, columns: int, held: str | None = None) -> None:
        kind = gguf.GGMLQuantizationType[held or GGUF_TYPES.get(self.weights, self.weights)]
        if kind.name in SCALE_PLACES:  # any codes will do, with small scales
            block, size = gguf.GGML_QUANT_SIZES[kind]
            blocks = self.random.integers(0, 256, (DISTINCT_ROWS, columns // block, size), np.uint8)
            for place in SCALE_PLACES[kind.name]:
                blocks[..., place : place + 2] = np.array([1e-4], np.float16).view(np.uint8)
            pool = blocks.reshape(DISTINCT_ROWS, -1)
        else:
            values = self.random.standard_normal((DISTINCT_ROWS, columns), np.float32) / columns**0.5
            pool = gguf.quantize(values, kind)
        self.writer.add_tensor(f"{name}.weight", np.resize(pool, (rows, pool.shape[1])), raw_dtype=kind)

    def vector(self, name: str, length: int, value: float = 1) -> None:
        self.writer.add_tensor(name, np.full(length, value, np.float32))

    def attention(self, layer: str, query_rows: int) -> None:
        for name, rows in [("attn_q", query_rows), ("attn_k", self.kv_width), ("attn_v", self.kv_width)]:
            self.matrix(layer + name, rows, self.hidden)
        self.matrix(layer + "attn_output", self.hidden, self.query_width)

    def norms(self, layer: str, width: int, *names: str) -> None:
        for name in names:
            self.vector(f"{layer}{name}.weight", width)

    def add_common(self, tied: bool) -> None:
        config, writer = self.config, self.writer
        inner = config["intermediate_size"]
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(self.hidden)
        writer.add_feed_forward_length(inner)
        writer.add_block_count(len(self.layers))
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])

        # As llama-quantize chooses for the output head of a Q4_0 file.
        head = None if self.weights != "q4" else "Q8_0" if self.hidden % 256 else "Q6_K"
        for name in ["token_embd"] if tied else ["token_embd", "output"]:
            self.matrix(name, config["vocab_size"], self.hidden, head)
        self.norms("", self.hidden, "output_norm")
        for layer in self.layers:
            self.norms(layer, self.hidden, "attn_norm")
            self.matrix(layer + "ffn_gate", inner, self.hidden)
            self.matrix(layer + "ffn_up", inner, self.hidden)
            self.matrix(layer + "ffn_down", self.hidden, inner)


def qwen2(model: RandomModel) -> None:
    for layer in model.layers:
        model.attention(layer, model.query_width)
        for name, rows in [("attn_q", model.query_width), ("attn_k", model.kv_width), ("attn_v", model.kv_width)]:
            model.vector(f"{layer}{name}.bias", rows, 0.01)
        model.norms(layer, model.hidden, "ffn_norm")


def qwen3(model: RandomModel) -> None:
    for layer in model.layers:
        model.attention(layer, model.query_width)
        model.norms(layer, model.head_size, "attn_q_norm", "attn_k_norm")
        model.norms(layer, model.hidden, "ffn_norm")


def gemma3(model: RandomModel) -> None:
    model.writer.add_sliding_window(model.config["sliding_window"])
    for layer in model.layers:
        model.attention(layer, model.query_width)
        model.norms(layer, model.head_size, "attn_q_norm", "attn_k_norm")
        model.norms(layer, model.hidden, "post_attention_norm", "ffn_norm", "post_ffw_norm")


def qwen3_5(model: RandomModel) -> None:
    config, writer, hidden = model.config, model.writer, model.hidden
    key_heads, value_heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size, taps = config["linear_key_head_dim"], config["linear_conv_kernel_dim"]
    channels = (2 * key_heads + value_heads) * size
    rope = config["rope_parameters"]
    writer.add_rope_dimension_count(int(model.head_size * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_ssm_conv_kernel(taps)
    writer.add_ssm_inner_size(value_heads * size)
    writer.add_ssm_state_size(size)
    writer.add_ssm_time_step_rank(value_heads)
    writer.add_ssm_group_count(key_heads)
    writer.add_full_attention_interval(config["full_attention_interval"])
    for number, layer in enumerate(model.layers, 1):
        model.norms(layer, hidden, "post_attention_norm")
        if number % config["full_attention_interval"] == 0:
            model.attention(layer, 2 * model.query_width)
            model.norms(layer, model.head_size, "attn_q_norm", "attn_k_norm")
            continue
        model.matrix(layer + "attn_qkv", channels, hidden)
        model.matrix(layer + "attn_gate", value_heads * size, hidden)
        model.matrix(layer + "ssm_beta", value_heads, hidden)
        model.matrix(layer + "ssm_alpha", value_heads, hidden)
        model.matrix(layer + "ssm_conv1d", channels, taps, "F32")
        model.vector(layer + "ssm_dt.bias", value_heads, 0)
        model.vector(layer + "ssm_a", value_heads, -1)
        model.norms(layer, size, "ssm_norm")
        model.matrix(layer + "ssm_out", hidden, value_heads * size)


# By `model_type`: llama.cpp's name for it, and what adds its own tensors.
FAMILIES: dict[str, tuple[str, Callable[[RandomModel], None]]] = {
    "qwen2": ("qwen2", qwen2),
    "qwen3": ("qwen3", qwen3),
    "gemma3_text": ("gemma3", gemma3),
    "qwen3_5": ("qwen35", qwen3_5),
}


def write_random_gguf(shape: Path, weights: str, path: Path) -> None:
    """`weights` is one of common.FORMATS, or a GGUF type for every matrix."""
    config = json.loads((shape / "config.json").read_text())
    if config["model_type"] not in FAMILIES:
        raise SystemExit(f"{shape} is a {config['model_type']}; random files are made only of {', '.join(FAMILIES)}")
    architecture, add_family = FAMILIES[config["model_type"]]
    unfinished = path.with_suffix(".part")
    model = RandomModel(unfinished, architecture, config.get("text_config", config), weights)
    model.add_common(tied=config.get("tie_word_embeddings", True))
    add_family(model)
    model.writer.write_header_to_file()
    model.writer.write_kv_data_to_file()
    model.writer.write_tensors_to_file()
    model.writer.close()
    unfinished.rename(path)
