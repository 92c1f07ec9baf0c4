import pytest

from nightforge.adapters import client


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "FIRST_DELAY", 0.01)
