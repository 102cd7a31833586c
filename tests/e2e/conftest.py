import pytest
from harness import SMOLLM, Server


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
