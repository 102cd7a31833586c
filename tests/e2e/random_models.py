"""Small models made on the spot, in any format, and the comparison of two of them."""

import json
import shutil

import gguf
import numpy as np
from harness import FIXTURES, Server, in_parallel

WIDTH = 256
VOCABULARY = 285
LLAMA = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 128,
}
PROJECTIONS = {
    "self_attn.q_proj": ("attn_q", WIDTH),
    "self_attn.k_proj": ("attn_k", WIDTH // 2),
    "self_attn.v_proj": ("attn_v", WIDTH // 2),
    "self_attn.o_proj": ("attn_output", WIDTH),
    "mlp.gate_proj": ("ffn_gate", WIDTH),
    "mlp.up_proj": ("ffn_up", WIDTH),
    "mlp.down_proj": ("ffn_down", WIDTH),
}
PROMPTS = [[(7 * index + 3 * length) % 280 for index in range(length)] for length in (2, 9, 40)]


def normal(random, *shape):
    return random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)


def scores(model, *flags):
    """Of each prompt's tokens after the first, and of the likeliest next token."""

    def score(prompt):
        reply = server.complete(prompt, max_tokens=1, temperature=0, echo=True, logprobs=0, ignore_eos=True)
        return reply["choices"][0]["logprobs"]["token_logprobs"][1:]

    with Server(str(model), "--threads", 1, *flags) as server:
        return np.concatenate(in_parallel(score, PROMPTS))


def write_folder(folder, config, tensors):
    """A tensor is an f32 array, or the name of a type and an array of its bytes."""
    folder.mkdir()
    header, data = {}, b""
    for name, tensor in tensors.items():
        kind, array = tensor if isinstance(tensor, tuple) else ("F32", np.asarray(tensor, np.float32))
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(FIXTURES / "llama" / "tokenizer.json", folder)
    return folder


def write_gguf(path, matrix, settings=None, extra=None, **options):
    """`matrix(rows)` gives each matrix as an array and its type."""
    writer = gguf.GGUFWriter(path, (settings or {}).get("general.architecture", "llama"), **options)
    tokenizer = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())
    special = [token["content"] for token in tokenizer["added_tokens"]]
    ordinary = [text for text in tokenizer["model"]["vocab"] if text not in special]
    metadata = {
        "llama.block_count": 2,
        "llama.context_length": 128,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 4,
        "llama.attention.head_count_kv": 2,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": ordinary + special,
        "tokenizer.ggml.token_type": [1] * len(ordinary) + [3] * len(special),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
        "tokenizer.chat_template": "{% for turn in messages %}{{ turn.content }}{% endfor %}",
    }
    for key, value in (metadata | (settings or {})).items():
        if value is not None and key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    tensors = {"token_embd": matrix(VOCABULARY), "output": matrix(VOCABULARY)}
    ones = (np.ones(WIDTH, np.float32), None)
    for layer in range(2):
        tensors |= {f"blk.{layer}.{name}": matrix(rows) for name, rows in PROJECTIONS.values()}
        tensors |= {f"blk.{layer}.attn_norm": ones, f"blk.{layer}.ffn_norm": ones}
    for name, (array, kind) in (tensors | {"output_norm": ones} | (extra or {})).items():
        writer.add_tensor(f"{name}.weight", array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
