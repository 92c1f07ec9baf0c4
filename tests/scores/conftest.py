import pytest

from nightforge.adapters import client as caller


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(caller, "FIRST_DELAY", 0.01)
