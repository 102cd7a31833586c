"""Writes a Qwen2-shaped GGUF file of random weights, for timing llama.cpp and its forks. Needs the `gguf` package."""

import json
from pathlib import Path

import gguf
import numpy as np
from common import GGUF_TYPES


def write_random_gguf(shape: Path, weights: str, path: Path) -> None:
    config = json.loads((shape / "config.json").read_text())
    hidden, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    kv_width = hidden // heads * config["num_key_value_heads"]
    random = np.random.default_rng(0)
    unfinished = path.with_suffix(".part")

    writer = gguf.GGUFWriter(unfinished, "qwen2")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    def matrix(name: str, rows: int, columns: int, held: str = weights) -> None:
        kind = gguf.GGMLQuantizationType[GGUF_TYPES[held]]
        pool = gguf.quantize(random.standard_normal((61, columns), np.float32) / columns**0.5, kind)
        writer.add_tensor(f"{name}.weight", np.resize(pool, (rows, pool.shape[1])), raw_dtype=kind)

    def vector(name: str, length: int, value: float) -> None:
        writer.add_tensor(name, np.full(length, value, np.float32))

    # Windlass keeps these at 8 bits in q4, as llama-quantize does for widths that do not divide by 256.
    for name in ["token_embd"] if config["tie_word_embeddings"] else ["token_embd", "output"]:
        matrix(name, config["vocab_size"], hidden, "q8" if weights == "q4" else weights)
    vector("output_norm.weight", hidden, 1)
    for layer in range(config["num_hidden_layers"]):
        for name, rows in [("attn_q", hidden), ("attn_k", kv_width), ("attn_v", kv_width)]:
            matrix(f"blk.{layer}.{name}", rows, hidden)
            vector(f"blk.{layer}.{name}.bias", rows, 0.01)
        matrix(f"blk.{layer}.attn_output", hidden, hidden)
        matrix(f"blk.{layer}.ffn_gate", inner, hidden)
        matrix(f"blk.{layer}.ffn_up", inner, hidden)
        matrix(f"blk.{layer}.ffn_down", hidden, inner)
        vector(f"blk.{layer}.attn_norm.weight", hidden, 1)
        vector(f"blk.{layer}.ffn_norm.weight", hidden, 1)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(path)
