"""A real checkpoint whose replies are written in advance.

Its one layer does nothing, and its embeddings map each token to the next. Each piece of a reply is a token, and the
chat template ends the prompt with the token that cues a reply.
"""

import json
import shutil
import struct
from array import array

from harness import FIXTURES

WIDTH, VOCABULARY, END = 64, 384, 283


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        start, data = len(data), data + values.tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_scripted_model(folder, replies, template, other_tokens=()):
    """`replies` maps a name to its pieces, which all differ. `template` cues one by ending in `{cue NAME}`."""
    tokenizer = json.loads((FIXTURES / "qwen2" / "tokenizer.json").read_text())
    embedding, head = array("f", [0]) * (VOCABULARY * WIDTH), array("f", [0]) * (VOCABULARY * WIDTH)

    def add_token(text):
        assert text not in tokenizer["model"]["vocab"]  # it would keep its old id
        token = tokenizer["added_tokens"][-1]["id"] + 1
        tokenizer["added_tokens"].append(
            tokenizer["added_tokens"][0] | {"id": token, "content": text, "special": False}
        )
        return token

    def link(token, following):
        axis = max(token - END, 0)
        embedding[token * WIDTH + axis], head[following * WIDTH + axis] = 1, 10

    for token in range(END + 1):
        link(token, END)
    for name, pieces in replies.items():
        tokens = [add_token(text) for text in [f"{{cue {name}}}", *pieces]]
        for token, following in zip(tokens, [*tokens[1:], END], strict=True):
            link(token, following)
    for text in other_tokens:
        link(add_token(text), END)

    tensors = {
        "model.embed_tokens.weight": ([VOCABULARY, WIDTH], embedding),
        "lm_head.weight": ([VOCABULARY, WIDTH], head),
    }
    for name in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        tensors[f"model.{name}.weight"] = ([WIDTH], array("f", [1]) * WIDTH)
    for name in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj.weight"] = ([WIDTH, WIDTH], array("f", [0]) * WIDTH**2)
    write_safetensors(folder / "model.safetensors", tensors)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": False}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    config |= {"vocab_size": VOCABULARY, "max_position_embeddings": 4096, "eos_token_id": END, "bos_token_id": 281}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)
    shutil.copy(FIXTURES / "qwen2" / "tokenizer_config.json", folder)
    return str(folder)
