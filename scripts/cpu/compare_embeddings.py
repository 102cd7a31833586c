#!/usr/bin/env python3
"""Times an embedding model on passages of mixed lengths, against sentence-transformers, ONNX Runtime and llama.cpp.

Every engine goes from text to vectors, at one precision, and must agree with sentence-transformers. Only Windlass
answers over HTTP. The libraries run in this process, on passages sorted by length so that little is padding. Each peer
has the settings that it was fastest with in a trial. The engines take turns, a slice of the passages at a time, so that
all meet the same noise.

With --gpu it times Windlass on a GPU against sentence-transformers on CUDA, both in bf16.
"""

import argparse
import base64
import functools
import os
import pydoc_data.topics
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import post, print_header, print_row, serving
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

# Gives the seconds that it took, and the vectors.
Embed = Callable[[list[str]], tuple[float, Any]]

TRIAL_PASSAGES = 64


def make_passages(count: int, model: SentenceTransformer) -> list[str]:
    """Runs of 8 to 200 words of Python's manual. None needs cutting, which llama.cpp does not do."""
    words = re.findall(r"[A-Za-z]+[.,]?", " ".join(pydoc_data.topics.topics.values()))
    chance = random.Random(0)
    passages: list[str] = []
    while len(passages) < count:
        first = chance.randrange(len(words) - 200)
        passage = " ".join(words[first : first + chance.randint(8, 200)])
        if len(model.tokenizer(passage)["input_ids"]) <= model.max_seq_length:
            passages.append(passage)
    return passages


def over_http(address: str, batch: int, passages: list[str]) -> Any:
    def embed(first: int) -> list[Any]:
        reply = post(
            f"{address}/v1/embeddings", {"input": passages[first : first + batch], "encoding_format": "base64"}
        )
        return [np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in reply["data"]]

    with ThreadPoolExecutor(4) as clients:
        return np.concatenate(list(clients.map(embed, range(0, len(passages), batch))))


def in_torch(model: SentenceTransformer, batch: int, passages: list[str]) -> Any:
    return model.encode(passages, batch_size=batch)


def in_onnx(session: Any, tokenizer: Any, batch: int, passages: list[str]) -> Any:
    """Pools by the mean, and normalises."""
    tokens = tokenizer(passages)["input_ids"]
    order = np.argsort([len(ids) for ids in tokens])
    vectors = []
    for first in range(0, len(order), batch):
        rows = [tokens[index] for index in order[first : first + batch]]
        mask = (np.arange(len(rows[-1])) < np.array([[len(row)] for row in rows])).astype(np.int64)
        ids = np.zeros_like(mask)
        ids[mask == 1] = np.concatenate(rows)
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        vectors.append((mask[:, None].astype(np.float32) @ states)[:, 0])
    sums = np.concatenate(vectors)[np.argsort(order)]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def in_llama_cpp(command: list[object], batch: int, passages: list[str]) -> tuple[float, Any]:
    """Times llama-embedding from when the model is loaded until it begins to print. `batch` counts tokens."""
    marks, vectors = [], []
    with tempfile.NamedTemporaryFile("w") as file:
        Path(file.name).write_text("\n".join(passages + ["a"] * 4))  # it may exit with its last lines unprinted
        command = [*command, "--file", file.name, "--ctx-size", batch, "--batch-size", batch]
        words = [*map(str, command), "--embd-output-format", "raw", "--verbosity", "3"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            for line in process.stdout or []:
                if is_vector := re.match(r"-?\d\.\d{7} ", line):
                    vectors.append(np.array(line.split(), np.float32))
                if is_vector or "system_info" in line:
                    marks.append(time.perf_counter())
    if len(marks) <= len(passages):
        raise SystemExit(f"this gave no vectors: {' '.join(words)}")
    return marks[1] - marks[0], vectors[: len(passages)]


def timed(embed: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    start = time.perf_counter()
    vectors = embed(*arguments)
    return time.perf_counter() - start, vectors


def batched(name: str, batches: list[int], call: Callable[..., Any], *arguments: Any) -> dict[str, Embed]:
    return {f"{name}, batches of {batch}": functools.partial(call, *arguments, batch) for batch in batches}


def fastest(settings: dict[str, Embed], trial: list[str]) -> dict[str, Embed]:
    next(iter(settings.values()))(trial[:8])
    name = min(settings, key=lambda name: settings[name](trial)[0])
    return {name: settings[name]}


def onnx_session(path: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would spin in the next engine's turn
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def engines(arguments: Any, address: str, model: SentenceTransformer) -> Iterator[dict[str, Embed]]:
    """Each one's settings. Windlass comes first, and sentence-transformers second."""
    batches = [64, 256, 1024] if arguments.gpu else [1, 4, 16]
    yield batched("Windlass", [128 if arguments.gpu else 32], timed, over_http, address)
    yield batched("sentence-transformers", batches, timed, in_torch, model)
    if not arguments.gpu:
        path = arguments.onnx if Path(arguments.onnx).exists() else hf_hub_download(arguments.onnx, "onnx/model.onnx")
        yield batched("ONNX Runtime", batches, timed, in_onnx, onnx_session(path, arguments.threads), model.tokenizer)
    if arguments.llama_embedding:
        command = [arguments.llama_embedding, "--model", arguments.gguf, "--threads", arguments.threads]
        plain = batched("llama.cpp", [256, 512], in_llama_cpp, [*command, "--flash-attn", "off"])
        yield plain | batched("llama.cpp, flash attention", [256, 512], in_llama_cpp, [*command, "--flash-attn", "on"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=Path("build/windlass"))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--onnx", default="Xenova/all-MiniLM-L6-v2", help="its export: a file, or a Hugging Face name")
    parser.add_argument("--llama-embedding", type=Path)
    parser.add_argument("--gguf", type=Path, help="the model in F32, for llama.cpp")
    parser.add_argument("--passages", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    device, dtype, tolerance = ("cuda", torch.bfloat16, 0.02) if arguments.gpu else ("cpu", torch.float32, 0.002)
    model = SentenceTransformer(arguments.model, device=device, model_kwargs={"dtype": dtype})
    passages = make_passages(arguments.passages, model)
    trial = passages if arguments.gpu else passages[:TRIAL_PASSAGES]
    flags = ["--device", "gpu", "--dtype", "bfloat16"] if arguments.gpu else ["--device", "cpu", "--dtype", "float32"]
    with serving(arguments.binary, "serve", arguments.model, *flags, "--threads", arguments.threads) as address:
        found: dict[str, Embed] = {}
        for settings in engines(arguments, address, model):
            found |= fastest(settings, trial)
        seconds = dict.fromkeys(found, 0.0)
        vectors: dict[str, list[Any]] = {name: [] for name in found}
        for turn in range(arguments.turns):
            for name, embed in found.items():
                taken, answers = embed(passages[turn :: arguments.turns])
                seconds[name] += taken
                vectors[name].extend(answers)

    ours, reference, *_ = found
    tokens = sum(map(len, model.tokenizer(passages)["input_ids"]))
    print(f"{len(passages)} passages, {tokens} tokens, {dtype}, {arguments.threads} threads\n")
    print_header(["Engine", "Passages a second", "Windlass's lead", "Largest difference"])
    differences = {name: np.abs(np.array(vectors[name]) - np.array(vectors[reference])).max() for name in found}
    for name, taken in seconds.items():
        print_row(name, f"{len(passages) / taken:.1f}", f"{taken / seconds[ours]:.2f}×", f"{differences[name]:.1e}")
    if max(differences.values()) > tolerance:
        raise SystemExit("the engines did not compute the same vectors")


if __name__ == "__main__":
    main()
