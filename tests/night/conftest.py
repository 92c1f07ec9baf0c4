import pytest

from nightforge.adapters import client


@pytest.fixture(autouse=True)
def nights(prefect, monkeypatch):
    monkeypatch.setattr(client, "FIRST_DELAY", 0.01)
