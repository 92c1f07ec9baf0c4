import pytest
from forge import TOKEN, Forge


@pytest.fixture
def forge(project, tmp_path_factory):
    """A remote that has the project with its workflows."""
    assert project.cli("ci", "init").code == 0
    project.commit()
    with Forge(tmp_path_factory.mktemp("forge"), project.root) as server:
        yield server
        server.shutdown()


@pytest.fixture
def on_a_runner(project, forge, prefect, monkeypatch):
    """Does a night's three commands in this process, in a fresh clone. Returns what `ci publish` did.

    Without edits, it leaves the night out.
    """
    for name, value in (forge.variables() | {"GITHUB_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)

    def night(*edits, meanwhile=lambda: None, checkout=(), **options):
        monkeypatch.chdir(forge.checkout(*checkout))
        assert (done := project.cli("ci", "prepare")).code == 0, done.err
        ran = project.night(*edits, options=["--review"], **options).json if edits else None
        meanwhile()
        published = project.cli("ci", "publish")
        published.night = ran
        return published

    return night
