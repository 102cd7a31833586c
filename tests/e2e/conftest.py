import pytest
from chat_apis import REPLIES, TEMPLATE
from harness import SMOLLM, Server
from scripted_model import write_scripted_model


@pytest.fixture(scope="session")
def tiny():
    """A random text model, whose output head is wider than its tokenizer."""
    with Server("qwen2") as server:
        yield server


@pytest.fixture(scope="session")
def vision():
    with Server("qwen2_5_vl") as server:
        yield server


@pytest.fixture(scope="session")
def smollm():
    with Server(SMOLLM, "--max-model-len", 2048) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_folder(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("scripted"), REPLIES, TEMPLATE)


@pytest.fixture(scope="session")
def scripted(scripted_folder):
    with Server(scripted_folder, "--threads", 1) as server:
        yield server
