import pytest

from nightforge.adapters import client as caller


@pytest.fixture(autouse=True)
def nights(prefect, monkeypatch):
    monkeypatch.setattr(caller, "FIRST_DELAY", 0.01)
