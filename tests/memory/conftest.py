import pytest

from nightforge.adapters.providers.embeddings import VARIABLE

HANDBOOK = {
    "returns.md": "# Returns\n\nA kettle can be returned within 45 days.\n\n# Repairs\n\nA repair costs 19 euros.\n",
    "shipping.txt": "Parcels to Norway take nine days.\n",
}


@pytest.fixture
def references(project):
    folder = project.root / "agents/bot/references"
    folder.mkdir()
    for name, text in HANDBOOK.items():
        (folder / name).write_text(text)
    project.commit()
    return folder


@pytest.fixture
def embedder(monkeypatch):
    """The real default model, for tests marked `local`."""
    monkeypatch.delenv(VARIABLE)
