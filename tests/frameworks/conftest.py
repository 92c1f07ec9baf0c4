import pytest
from frameworks.owner import Owner
from frameworks.wire import Wire


@pytest.fixture
def wire(project, monkeypatch):
    server = Wire()
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def owner(project, wire, tmp_path_factory, monkeypatch):
    return Owner(project, tmp_path_factory.mktemp("bin"), monkeypatch)
