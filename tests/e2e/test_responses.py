"""The Responses API as agents use it: their tools, whole tool loops, and what the server keeps."""

import json
from pathlib import Path

import pytest
from chat_apis import RESPONSES, events, revealed, say, user, whole
from harness import FIXTURES, HELLO, MODEL, Server, data_url

AGENT_TOOLS = json.loads((Path(__file__).parent / "agent_tools.json").read_text())
RUN, EDIT = AGENT_TOOLS["custom"]
HARBOUR = AGENT_TOOLS["namespace"][1]


def assistant(content):
    return {"role": "assistant", "content": content}


def call(name):
    return {"type": "function_call", "call_id": name, "name": "run", "arguments": "{}"}


def result(name, output):
    return {"type": "function_call_output", "call_id": name, "output": output}


def turns(server, **body):
    return revealed(server, RESPONSES, **body)["messages"]


def both_ways(server, **body):
    """The response, having checked that a stream's deltas and last event say the same."""
    response, streamed = whole(server, RESPONSES, **body), events(server, RESPONSES, **body)
    assert [event["sequence_number"] for event in streamed] == list(range(len(streamed)))
    assert streamed[-1]["type"] == f"response.{response['status']}"
    for index, (item, twin) in enumerate(zip(response["output"], streamed[-1]["response"]["output"], strict=True)):
        assert item | {"id": "", "call_id": ""} == twin | {"id": "", "call_id": ""}
        deltas = [event for event in streamed if "delta" in event and event["output_index"] == index]
        part = item.get("content", [item])[0]
        assert "".join(event["delta"] for event in deltas) == part.get("text", part.get("input", part.get("arguments")))
        assert [entry for event in deltas for entry in event.get("logprobs", [])] == part.get("logprobs", [])
    return response


@pytest.mark.parametrize(
    ("kind", "names"), [("web_search", ["run"]), ("custom", ["run", "edit"]), ("namespace", ["run", "harbour__moor"])]
)
def test_the_model_sees_each_tool_that_the_client_runs(scripted, kind, names):
    seen = revealed(scripted, RESPONSES, input="Hello", tools=AGENT_TOOLS[kind])
    assert [tool["function"]["name"] for tool in seen["tools"]] == names
    _, item = both_ways(scripted, input="Hello", tools=AGENT_TOOLS[kind], **say("run"))["output"]
    assert (item["type"], item["name"], item["arguments"]) == ("function_call", "run", '{"command": "ls"}')


def test_a_custom_tool_takes_free_text(scripted):
    lark = EDIT | {"format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}}
    [item] = both_ways(scripted, input="Hello", tools=[lark], **say("edit"))["output"]
    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "edit", '+ "a"\n- b')
    [cut] = both_ways(scripted, input="Hello", tools=[lark], max_output_tokens=2, **say("edit"))["output"]
    assert (cut["input"], cut["status"]) == ('+ "a"\n', "incomplete")

    output = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Done"}
    seen = revealed(scripted, RESPONSES, input=[*HELLO, item, output], tools=[lark])
    assert seen["messages"][1]["tool_calls"][0]["function"] == {"name": "edit", "arguments": {"input": item["input"]}}
    assert seen["messages"][2] == {"role": "tool", "content": "Done", "tool_call_id": item["call_id"]}
    assert "start: /.+/" in json.dumps(seen["tools"])


def test_a_forced_custom_tool_follows_its_regex(tiny):
    tools = [RUN, EDIT | {"format": {"type": "grammar", "syntax": "regex", "definition": "a{3}|b{3}"}}]
    [item] = whole(tiny, RESPONSES, input="Hello", tools=tools, tool_choice={"type": "custom", "name": "edit"})[
        "output"
    ]
    assert item["input"] in {"aaa", "bbb"}


def test_a_namespaced_call_keeps_its_namespace(scripted):
    for choice in ["auto", {"type": "function", "name": "moor"}]:
        [item] = whole(
            scripted,
            RESPONSES,
            input="Hello",
            tools=[RUN, HARBOUR],
            tool_choice=choice,
            max_output_tokens=60,
            seed=1,  # a forced call's grammar takes the model off its script, and then all tokens are as likely
            **say("moor"),
        )["output"][-1:]
        assert (item["namespace"], item["name"]) == ("harbour", "moor")
    assert turns(scripted, input=[*HELLO, item])[1]["tool_calls"][0]["function"]["name"] == "harbour__moor"


def test_tools_may_come_as_items_and_hosted_calls_are_left_out(scripted):
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [RUN, EDIT]},
        *HELLO,
        {"type": "web_search_call"},
    ]
    seen = revealed(scripted, RESPONSES, input=items, tools=[RUN])
    assert (seen["messages"], [tool["function"]["name"] for tool in seen["tools"]]) == (HELLO, ["run", "edit"])
    forced = scripted.refusal(
        RESPONSES, input="Hello", tools=AGENT_TOOLS["web_search"], tool_choice={"type": "web_search"}
    )
    assert forced["param"] == "tool_choice"


def test_reasoning_a_call_and_text_are_one_turn(scripted):
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Noon."}]}
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "So."}]}
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "x"}
    items = [*HELLO, thought, call("1"), assistant("Wait"), call("2"), result("1", "a"), result("2", "b"), summary]
    seen = turns(scripted, input=[*items, assistant("Ebb"), sealed, *HELLO])
    assert [turn["role"] for turn in seen] == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert (seen[1]["reasoning_content"], seen[1]["content"], len(seen[1]["tool_calls"])) == ("Noon.", "Wait", 2)
    assert (seen[4]["reasoning_content"], seen[4]["content"]) == ("So.", "Ebb")


def test_included_logprobs_are_those_of_the_text(scripted, tiny):
    asked = {"input": "Hello", "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    response = both_ways(scripted, **asked, **say("ponder"))
    entries = response["output"][1]["content"][0]["logprobs"]
    assert [(entry["token"], len(entry["top_logprobs"])) for entry in entries] == [("It ", 2), ("ebbs!", 2)]
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == 4

    letters = {"allowed_token_ids": tiny.post("/tokenize", prompt="xyz")["tokens"], "temperature": 0}
    [item] = both_ways(tiny, **asked, **letters, max_output_tokens=5)["output"]
    [choice] = tiny.chat(**letters, max_tokens=5, logprobs=True, top_logprobs=2)["choices"]
    assert item["content"][0]["logprobs"] == choice["logprobs"]["content"]


def test_truncation_drops_the_oldest_items(scripted):
    def size(*items, **fields):
        return whole(scripted, RESPONSES, input=items, instructions="Be brief", max_output_tokens=100, **fields)[
            "usage"
        ]["input_tokens"]

    rule = {"role": "developer", "content": "No jokes"}
    old, recent = (
        [user("x" * 100_000), assistant("a"), user("x" * 2000), call("1"), result("1", "y")],
        [user("x" * 2000), assistant("b")],
    )
    assert scripted.refusal(RESPONSES, input=[*old, *recent])["code"] == "context_length_exceeded"
    assert size(rule, *old, *recent, *HELLO, truncation="auto") == size(rule, *recent, *HELLO)
    assert size(*recent, *HELLO, truncation="auto") == size(*recent, *HELLO)
    steps = [item for name in "1234" for item in [call(name), result(name, name * 1500)]]
    assert size(*recent, *HELLO, *steps, truncation="auto") == size(*HELLO, *steps[4:])
    assert scripted.refusal(RESPONSES, input="x" * 5000, truncation="auto")["code"] == "context_length_exceeded"


def test_images_are_kept_and_dropped_with_their_messages(vision):
    def picture(name):
        return user([{"type": "input_image", "image_url": data_url((FIXTURES / "media" / name).read_bytes())}])

    greedy = {"temperature": 0, "max_output_tokens": 4}
    expected = whole(vision, RESPONSES, input=[picture("wide.png")], **greedy)
    items = [picture("tall.png"), assistant("x" * 50_000), picture("wide.png")]
    cut = whole(vision, RESPONSES, input=items, truncation="auto", **greedy)
    assert cut["output"][0]["content"] == expected["output"][0]["content"]

    resent = whole(vision, RESPONSES, input=[picture("wide.png"), *expected["output"], *HELLO], **greedy)
    continued = whole(vision, RESPONSES, previous_response_id=expected["id"], input="Hello", **greedy)
    assert continued["output"][0]["content"] == resent["output"][0]["content"]
    assert continued["usage"]["input_tokens"] == resent["usage"]["input_tokens"]


def test_references_and_previous_responses_stand_for_their_items(scripted):
    first = whole(scripted, RESPONSES, input="Tide?", instructions="Once", **say("ponder"))
    second = events(scripted, RESPONSES, input="List", previous_response_id=first["id"], tools=[RUN], **say("run"))[-1][
        "response"
    ]
    answer = result(second["output"][1]["call_id"], "a.txt")
    items = [user("Tide?"), *first["output"], user("List"), *second["output"], answer]
    expected = turns(scripted, input=items)
    assert [turn["content"] for turn in expected] == ["Tide?", "It ebbs!", "List", "On it.", "a.txt"]
    assert (second["store"], second["previous_response_id"]) == (True, first["id"])
    assert turns(scripted, previous_response_id=second["id"], input=[answer]) == expected
    for kind in [{"type": "item_reference"}, {}]:
        assert (
            turns(scripted, input=[kind | {"id": item["id"]} if "id" in item else item for item in items]) == expected
        )
    assert scripted.client.responses.create(model=MODEL, input="And?", previous_response_id=first["id"]).output_text


def is_kept(server, response, key="unused", **fields):
    """By its id and by its item's, which agree."""
    found = set()
    reference = {"type": "item_reference", "id": response["output"][0]["id"]}
    for body, cure in [
        ({"input": "Hi", "previous_response_id": response["id"]}, "send the whole conversation"),
        ({"input": [reference]}, "send the item itself"),
    ]:
        reply = server.http.post(
            RESPONSES, json=body | fields | {"store": False}, headers={"Authorization": f"Bearer {key}"}
        )
        assert reply.status_code == 200 or (reply.status_code == 400 and cure in reply.json()["error"]["message"])
        found.add(reply.is_success)
    [kept] = found
    return kept


def test_what_is_kept_is_apart_by_key_and_salt(scripted):
    response = whole(scripted, RESPONSES, input="Hello", cache_salt="mine")
    assert is_kept(scripted, response, cache_salt="mine")
    assert not is_kept(scripted, response)
    assert not is_kept(scripted, response, cache_salt="yours")
    assert not is_kept(scripted, response, key="another", cache_salt="mine")
    assert not is_kept(scripted, whole(scripted, RESPONSES, input="Hello", store=False))


def test_no_client_chooses_a_kept_id(scripted):
    items = [user("Hello") | {"id": "msg_mine"}]
    ids = [
        scripted.http.post(RESPONSES, json={"input": items}, headers={"X-Request-Id": "mine"}).json()["id"]
        for _ in range(2)
    ]
    assert ids[0] != ids[1]
    assert scripted.refusal(RESPONSES, input="Hi", previous_response_id="resp_mine")["param"] == "previous_response_id"
    assert scripted.refusal(RESPONSES, input=[{"id": "msg_mine"}])["param"] == "input[0].id"


def test_the_least_recently_used_make_room(scripted_folder):
    with Server(scripted_folder, "--threads", 1, "--response-store-bytes", "10k") as server:

        def create(size=2000, **fields):
            return whole(server, RESPONSES, input=[user("Hello") | {"padding": "x" * size}], **fields)

        used, unused, _ = create(), create(), create()
        assert is_kept(server, used)
        follower = create(previous_response_id=used["id"])
        assert [is_kept(server, response) for response in [used, unused, follower]] == [True, False, True]
        assert not create(20_000)["store"]
        assert not create(5000, previous_response_id=follower["id"])["store"]
        assert is_kept(server, follower)


def test_a_store_of_no_bytes_is_off(scripted_folder):
    with Server(scripted_folder, "--threads", 1, "--response-store-bytes", 0) as server:
        response = whole(server, RESPONSES, input="Hello")
        assert (response["store"], is_kept(server, response)) == (False, False)


def test_a_failure_in_a_stream_is_an_event(tiny):
    only_a = {"grammar": 'root ::= "ab"', "allowed_token_ids": tiny.post("/tokenize", prompt="a")["tokens"]}
    last = events(tiny, RESPONSES, input="Hello", **only_a)[-1]
    assert (last["type"], last["response"]["store"]) == ("response.failed", False)
