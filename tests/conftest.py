import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# No test may see the developer's keys, Prefect server or git settings.
for name in list(os.environ):
    if name.startswith(
        ("PREFECT_", "ANTHROPIC_", "OPENAI_", "AZURE_", "AWS_", "VERTEX_", "CLOUD_ML_", "NIGHTFORGE_", "GIT_")
    ):
        del os.environ[name]
_scratch = tempfile.TemporaryDirectory(prefix="nightforge-tests-", ignore_cleanup_errors=True)
os.environ |= {
    "PREFECT_HOME": _scratch.name,
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "DO_NOT_TRACK": "1",
    "DSPY_CACHEDIR": f"{_scratch.name}/dspy",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",  # else DSPy downloads a price list
    "NIGHTFORGE_EMBEDDING_MODEL": "none",
    "NIGHTFORGE_VOCABULARY": "none",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
}
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def prefect_server():
    """One real server for all tests that run flows."""
    from nightforge.stores.prefect_server import Server, new_password

    server = Server(Path(_scratch.name), 0, new_password(), temporary=True)
    server.start()
    yield server.address
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    import nightforge.flows  # noqa: F401

    EventsWorker.drain_all()
    APILogWorker.drain_all()
    server.stop()


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """A client of that server, which is also the configured one in this process and its children."""
    from prefect import get_client
    from prefect.settings import temporary_settings

    import nightforge.flows  # noqa: F401

    for name, value in prefect_server.client_settings.items():
        monkeypatch.setenv(name, value)
    url, password = prefect_server.client_settings.values()
    with temporary_settings({"api.url": url, "api.auth_string": password}), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def models(monkeypatch):
    from loopback import Models

    with Models() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def project(tmp_path, monkeypatch, capsys, models):
    """A git repository with the agent `bot`, as the working folder."""
    from workspace import Workspace

    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, models, capsys, monkeypatch)
