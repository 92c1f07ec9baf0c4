import pytest

from nightforge.adapters import caller


@pytest.fixture(autouse=True)
def nights(prefect, monkeypatch):
    monkeypatch.setattr(caller, "FIRST_DELAY", 0.01)
