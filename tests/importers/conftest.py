import json
from pathlib import Path

import pytest

from nightforge.importers.binding import bind
from nightforge.importers.draft import Choices, Prompt
from nightforge.importers.evals import as_suite, read_evals
from nightforge.importers.split import hold_out


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes text, or anything else as JSON, in the working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = Path(name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


@pytest.fixture
def imported():
    """The draft of a file, and its cases in order as a night would read them."""

    def read(path, prompt="Help.", **options):
        choices = Choices(**options)
        draft = read_evals(path, choices)
        bind(draft, draft.prompt or Prompt(None, prompt), choices)
        hold_out(draft, choices)
        suite = as_suite(draft)
        return draft, sorted((*suite.training, *suite.held_out), key=lambda case: case.id)

    return read
