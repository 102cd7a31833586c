"""Real agents read a file through a tool, with the settings that docs/clients.md gives."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, MODEL, ROOT, Server
from scripted_model import write_scripted_model

pytestmark = pytest.mark.slow

NOTE, ANSWER = "High water at noon", "The tide turns at twelve."
# The model answers only once the note has come back to it. The agents' long prompts would only cost time.
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool.function.name }} {% endfor %}<tool_call>"arguments"
{%- for turn in messages %}[{{ turn.role }}]{{ turn.content[:100] }}{% endfor %}
{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join %}
{%- if not results %}{cue call}{% elif 'NOTE' in results %}{cue answer}{% endif %}""".replace("NOTE", NOTE)
CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics = { enabled = false }
features = { plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }
"""


@pytest.fixture(scope="module")
def installed():
    folder = shutil.copytree(Path(__file__).parent / "agents", BINARY.parent / "agents", dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    return folder


def documented(language, server, opening=""):
    block = re.search(rf"```{language}\n({opening}.*?)```", (ROOT / "docs" / "clients.md").read_text(), re.DOTALL)[1]
    return block.replace("http://127.0.0.1:8000", server.url).replace("local", MODEL)


@pytest.fixture
def round_trip(tmp_path):
    """Takes the call for the model to make, and a function from the server and a home folder to the agent's command."""

    def run(name, arguments, command_for):
        home, model, work = (tmp_path / name for name in ["home", "model", "work"])
        for folder in [home, model, work]:
            folder.mkdir()
        (work / "note.txt").write_text(NOTE)
        call = ["I will look.\n<tool_call>", json.dumps({"name": name, "arguments": arguments}) + "</tool_call>"]
        with Server(
            write_scripted_model(model, {"call": call, "answer": [ANSWER]}, TEMPLATE), "--threads", 1
        ) as server:
            env = {"PATH": os.environ["PATH"], "HOME": str(home)}
            result = subprocess.run(
                command_for(server, home), cwd=work, env=env, input="", capture_output=True, text=True, timeout=300
            )
            assert ANSWER in result.stdout, result.stdout + result.stderr + server.log()
            statuses = re.findall(r" /\S* (\d{3}) ", server.log())
            assert len(statuses) >= 2
            assert set(statuses) == {"200"}, server.log()
        return result.stdout

    return run


def test_codex(installed, round_trip):
    def command(server, home):
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(CODEX_OFFLINE + documented("toml", server))
        return [installed / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "What does the note say?"]

    round_trip("exec_command", {"cmd": "cat note.txt"}, command)


def test_claude_code(installed, round_trip, tmp_path):
    def command(server, _home):
        settings = documented("sh", server, "export").removesuffix("claude\n")
        program = installed / "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs"
        return ["sh", "-c", settings + 'exec node "$0" -p "What does the note say?"', program]

    round_trip("Read", {"file_path": str(tmp_path / "work" / "note.txt")}, command)


def test_vercels_ai_sdk_over_two_turns(installed, round_trip):
    said = round_trip(
        "read", {"path": "note.txt"}, lambda server, _: ["node", installed / "read_note.js", f"{server.url}/v1", MODEL]
    )
    assert said.splitlines() == [ANSWER, ANSWER]
