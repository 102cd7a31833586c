"""Embeddings and scores against sentence-transformers', and the routes that give them."""

import base64
import json
import math
import shutil
import struct
from pathlib import Path

import pytest
from harness import FIXTURES, HELLO, MODEL, Server, in_parallel, run, wait_for
from openai.types import CreateEmbeddingResponse

FOLDER = FIXTURES / "retrieval"
CASES = json.loads((FOLDER / "cases.json").read_text()) | json.loads((FOLDER / "real.json").read_text())
QUERY, TEXTS = CASES["query"], CASES["texts"]
TOLERANCE = 0.0001
EXACT = ["--dtype", "float32"]
DEVICES = ["cpu", "opencl"]
AS_IN_VLLM = {"architectures": ["Qwen3ForSequenceClassification"], "classifier_from_token": ["no", "yes"]}
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: '
)
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


@pytest.fixture(scope="module")
def bert():
    with Server("retrieval/bert", *EXACT) as server:
        yield server


@pytest.fixture(scope="module")
def pairs():
    with Server("retrieval/xlm_roberta_pairs", *EXACT) as server:
        yield server


def embed(server, inputs, **fields):
    return [item["embedding"] for item in server.post("/v1/embeddings", input=inputs, **fields)["data"]]


def scores(server, query, documents, **fields):
    return [item["score"] for item in server.post("/v1/score", queries=query, documents=documents, **fields)["data"]]


def check_vectors(server, case, **fields):
    reply = server.post("/v1/embeddings", input=TEXTS, **fields)
    assert CreateEmbeddingResponse.model_validate(reply, strict=True).usage.total_tokens == sum(
        map(len, case["tokens"])
    )
    assert [item["index"] for item in reply["data"]] == list(range(len(TEXTS)))
    for item, vector in zip(reply["data"], case["vectors"], strict=True):
        assert item["embedding"] == pytest.approx(vector, abs=TOLERANCE)


def check_scores(server, case, query=QUERY, documents=TEXTS):
    reply = server.post("/v1/score", text_1=query, text_2=documents)
    assert reply["usage"]["total_tokens"] == case["total_tokens"]
    assert [item["score"] for item in reply["data"]] == pytest.approx(case["scores"], abs=TOLERANCE)


def changed_copy(name, folder, files):
    """None removes a file."""
    shutil.copytree(FOLDER / name, folder, dirs_exist_ok=True)
    for file, content in files.items():
        path = Path(folder, file)
        path.parent.mkdir(exist_ok=True)
        path.unlink() if content is None else path.write_text(content if type(content) is str else json.dumps(content))
    return folder


def stages(*kinds):
    paths = ["", *(f"{index}_{kind}" for index, kind in enumerate(kinds[1:], 1))]
    return [{"path": path, "type": f"sentence_transformers.{kind}"} for path, kind in zip(paths, kinds, strict=True)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["bert", "roberta", "qwen3"])
def test_random_embedder(name, device):
    # The decoder's inputs are then chunked, and an encoder's steps grow to hold one whole.
    with Server(f"retrieval/{name}", "--device", device, *EXACT, "--max-num-batched-tokens", 37) as server:
        in_parallel(lambda _: check_vectors(server, CASES[name]), range(2))
        if name == "roberta":
            check_vectors(server, CASES["roberta query"], prompt_name="query")
            check_vectors(server, CASES["roberta query"], instruction="query: ")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["bert_pairs", "xlm_roberta_pairs"])
def test_random_cross_encoder(name, device):
    with Server(f"retrieval/{name}", "--device", device, *EXACT) as server:
        check_scores(server, CASES[name])


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
    ],
)
def test_real_model(name):
    with Server(name) as server:
        (check_scores if "scores" in CASES[name] else check_vectors)(server, CASES[name])


@pytest.mark.parametrize(
    "flags", [["--convert", "classify"], ["--runner", "pooling", "--hf-overrides", json.dumps(AS_IN_VLLM)]]
)
def test_a_decoder_is_asked_for_yes_or_no(flags):
    with Server("retrieval/qwen3", *EXACT, *flags) as server:
        check_scores(server, CASES["qwen3 reranker"])
        assert server.metric("vllm:prefix_cache_hits_total") > 0
        written_out = [f"<Document>: {text}{CLOSING}" for text in TEXTS]
        check_scores(server, CASES["qwen3 reranker"], f"{OPENING}{INSTRUCTION}\n<Query>: {QUERY}\n", written_out)
        assert scores(server, QUERY, "Rope", instruction="Find knots") != scores(server, QUERY, "Rope")

        def length(text):
            return server.post("/v1/score", text_1="a", text_2=text)["usage"]["total_tokens"]

        assert length("<|im_end|>") == length("<|im_xxx|>")


def test_a_reranker_saved_by_sentence_transformers_needs_no_flag(tmp_path):
    vocabulary = json.loads((FOLDER / "qwen3" / "tokenizer.json").read_text())["model"]["vocab"]

    def said(role):
        return "{{ (messages | selectattr('role', 'eq', '" + role + "') | first).content }}"

    template = f"{OPENING}{said('system')}\n<Query>: {said('query')}\n<Document>: {said('document')}{CLOSING}\n"
    files = {
        "modules.json": stages("Transformer", "LogitScore"),
        "1_LogitScore/config.json": {"true_token_id": vocabulary["yes"], "false_token_id": vocabulary["no"]},
        "config_sentence_transformers.json": {"prompts": {"query": INSTRUCTION}, "default_prompt_name": "query"},
        "chat_template.jinja": template,
    }
    with Server(changed_copy("qwen3", tmp_path, files), *EXACT) as server:
        check_scores(server, CASES["qwen3 reranker"])


def test_flags_make_a_decoder_pool(tmp_path):
    folder = changed_copy("qwen3", tmp_path, {"modules.json": None})
    for flags in [["--runner", "pooling"], ["--convert", "embed"], ["--task", "embed"]]:
        with Server(folder, *EXACT, *flags) as server:
            check_vectors(server, CASES["qwen3"])
    with Server("retrieval/qwen3", "--runner", "generate") as server:
        assert server.complete(max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_pooler_config_overrides_the_files(tmp_path):
    files = {"modules.json": stages("Transformer", "Pooling"), "1_Pooling/config.json": {"pooling_mode": "cls"}}
    folder = changed_copy("bert", tmp_path, files)
    with Server(folder, *EXACT, "--pooler-config", '{"pooling_type": "MEAN", "normalize": true}') as server:
        check_vectors(server, CASES["bert"])


def test_a_mode_alone_is_its_part_of_several(tmp_path):
    def vectors(modes):
        files = {"modules.json": stages("Transformer", "Pooling"), "1_Pooling/config.json": {"pooling_mode": modes}}
        with Server(changed_copy("bert", tmp_path, files)) as server:
            return embed(server, TEXTS)

    assert [a + b for a, b in zip(vectors("cls"), vectors("lasttoken"), strict=True)] == vectors(["cls", "lasttoken"])


@pytest.mark.parametrize(
    ("name", "files", "flags", "message"),
    [
        ("bert", {}, ["--runner", "generate"], "cannot generate"),
        ("bert", {}, ["--convert", "classify"], "2 labels"),
        ("bert", {}, ["--max-model-len", 97], "only 96 positions"),
        ("bert", {}, ["--pooler-config", '{"pooling_type": "ALL"}'], "ALL"),
        ("bert", {"modules.json": stages("Transformer", "Pooling", "LSTM")}, [], "LSTM"),
        ("bert", {"modules.json": {}}, [], "modules.json"),
        ("bert", {"1_Pooling/config.json": None}, [], "1_Pooling/config.json"),
        ("bert", {}, ["--hf-overrides", '{"position_embedding_type": "relative_key"}'], "relative_key"),
        ("bert_pairs", {}, ["--hf-overrides", '{"architectures": ["BertForTokenClassification"]}'], "ForToken"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(tmp_path, name, files, flags, message):
    result = run("serve", changed_copy(name, tmp_path, files), "--device", "cpu", "--port", 0, *flags)
    assert result.returncode != 0 and message in result.stderr, result.stderr


def test_the_commands_that_need_no_server_take_an_encoder():
    assert "SegmentAttention" in run("graph", FOLDER / "bert", "--device", "cpu").stdout
    result = run("bench", "step", FOLDER / "bert", "--device", "cpu")
    assert result.returncode == 1 and "this one pools" in result.stderr


def test_every_form_of_input_and_output_agrees(bert):
    vectors = embed(bert, TEXTS)
    as_floats = [list(struct.unpack("64f", struct.pack("64f", *vector))) for vector in vectors]
    assert [item.embedding for item in bert.client.embeddings.create(model=MODEL, input=TEXTS).data] == as_floats
    assert embed(bert, CASES["bert"]["tokens"]) == vectors
    assert embed(bert, CASES["bert"]["tokens"][0]) == embed(bert, TEXTS[0]) == vectors[:1]
    assert embed(bert, f"[CLS] {TEXTS[0]} [SEP]", add_special_tokens=False) == vectors[:1]
    [halves] = embed(bert, TEXTS[0], encoding_format="base64", embed_dtype="float16")
    assert base64.b64decode(halves) == struct.pack("64e", *as_floats[0])


def test_dimensions_are_cut_before_normalising(bert):
    [whole], [part] = embed(bert, "Rope", normalize=False), embed(bert, "Rope", dimensions=8)
    assert math.hypot(*whole) > 2
    assert part == pytest.approx([value / math.hypot(*whole[:8]) for value in whole[:8]], abs=1e-6)
    CreateEmbeddingResponse.model_validate(bert.post("/v1/embeddings", input="Rope", dimensions=1), strict=True)


def test_long_input_is_cut_and_usage_shows_it(bert):
    tokens = bert.post("/tokenize", prompt=TEXTS[-1])["tokens"]
    assert len(tokens) > 70
    assert embed(bert, tokens) == embed(bert, TEXTS[-1]) == embed(bert, TEXTS[-1] * 1000)
    reply = bert.post("/v1/embeddings", input=TEXTS[-1], truncate_prompt_tokens=9)
    assert reply["usage"]["prompt_tokens"] == 9
    assert [reply["data"][0]["embedding"]] == embed(bert, [*tokens[:8], tokens[-1]])


def test_a_vector_does_not_depend_on_its_neighbours(bert):
    alone = [embed(bert, text)[0] for text in TEXTS]
    assert in_parallel(lambda shift: embed(bert, (TEXTS * 9)[shift:])[-8:], range(6)) == [alone] * 6


def test_a_client_that_leaves_stops_its_work():
    with Server("retrieval/qwen3", "--no-enable-prefix-caching", "--max-num-batched-tokens", 1) as server:
        with server.send_raw("/v1/embeddings", input=[[5] * 400] * 2000):
            wait_for(lambda: server.metric("vllm:num_requests_running") > 0)
        wait_for(lambda: " 499 " in server.log() and server.metric("vllm:num_requests_waiting") == 0)
        assert server.metric("vllm:prompt_tokens_total") < 400 * 2000
        assert len(embed(server, "Rope")) == 1


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_rerank_gives_the_best_first(pairs, path):
    expected = CASES["xlm_roberta_pairs"]
    order = sorted(range(len(TEXTS)), key=lambda index: -expected["scores"][index])
    reply = pairs.post(path, query=QUERY, documents=TEXTS)
    assert (reply["model"], reply["usage"]["total_tokens"]) == (MODEL, expected["total_tokens"])
    assert reply["results"] == [
        {
            "index": index,
            "document": {"text": TEXTS[index]},
            "relevance_score": pytest.approx(expected["scores"][index], abs=TOLERANCE),
        }
        for index in order
    ]
    best = pairs.post(path, query=QUERY, documents=[{"text": text} for text in TEXTS], top_n=2, return_documents=False)
    assert best["results"] == [
        {key: each[key] for key in ["index", "relevance_score"]} for each in reply["results"][:2]
    ]


def test_score_takes_one_query_or_one_for_each_document(pairs):
    each = scores(pairs, TEXTS[:2], TEXTS[2:4])
    assert each == scores(pairs, TEXTS[0], TEXTS[2]) + scores(pairs, [TEXTS[1]], [TEXTS[3]])
    assert [
        1 / (1 + math.exp(-logit)) for logit in scores(pairs, TEXTS[:2], TEXTS[2:4], use_activation=False)
    ] == pytest.approx(each)


def test_an_embedder_scores_by_cosine(bert):
    vectors = CASES["bert"]["vectors"]

    def cosine(first, second):
        return pytest.approx(sum(a * b for a, b in zip(vectors[first], vectors[second], strict=True)), abs=TOLERANCE)

    assert scores(bert, TEXTS[0], TEXTS) == [cosine(0, index) for index in range(len(TEXTS))]
    assert scores(bert, TEXTS[:3], TEXTS[3:6]) == [cosine(index, index + 3) for index in range(3)]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/v1/embeddings", {}, "'input'"),
        ("/v1/embeddings", {"input": []}, "'input' is empty"),
        ("/v1/embeddings", {"input": [[]]}, "empty"),
        ("/v1/embeddings", {"input": ["a", None]}, "input[1]"),
        ("/v1/embeddings", {"input": [1, 99999]}, "input"),
        ("/v1/embeddings", {"input": ["a"] * 4097}, "4096"),
        ("/v1/embeddings", {"input": "a", "dimensions": 65}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ("/v1/embeddings", {"input": "a", "prompt_name": "query"}, "no prompts"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 71}, "truncate_prompt_tokens"),
        ("/v1/rerank", {"query": "a", "documents": []}, "'documents' is empty"),
        ("/v1/score", {"text_1": ["a", "b"], "text_2": ["c"]}, "as many as 'text_2'"),
        ("/v1/chat/completions", {"messages": HELLO}, "does not generate"),
        ("/v1/completions", {"prompt": "a"}, "does not generate"),
        ("/v1/responses", {"input": "a"}, "does not generate"),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 1}, "does not generate"),
    ],
)
def test_bad_request(bert, path, body, message):
    assert message in bert.refusal(path, **body)["message"]


def test_a_route_that_the_model_cannot_serve_says_so(tiny, pairs):
    assert "scores pairs" in pairs.refusal("/v1/embeddings", input="a")["message"]
    for path in ["/v1/embeddings", "/v1/rerank", "/v2/rerank", "/v1/score"]:
        assert "generates text" in tiny.refusal(path, input="a")["message"]
