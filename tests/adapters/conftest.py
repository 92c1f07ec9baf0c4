import re
from pathlib import Path

import pytest
from workspace import SPEC

PAGE = "".join((Path(__file__).parents[2] / "docs" / name).read_text() for name in ("adapters.md", "providers.md"))


@pytest.fixture
def documented(project):
    """Write the agent with the manual's own settings for a framework, and these files beside it."""

    def write(framework, evals=None, files=(), swap=("", ""), more=""):
        settings = re.search(rf"```yaml\n(framework: {framework}\n.*?)```", PAGE, re.S)[1].replace(*swap)
        usual = "framework: anthropic-sdk\n" + "model: claude-sonnet-4-6\n" * ("model:" in settings)
        files = {"agent.py": re.search(r"```py\n(.*?)```", PAGE, re.S)[1]} | dict(files)
        for name, text in files.items():
            (project.spec.parent / name).write_text(text)
        project.write(evals, spec=SPEC.format(name="bot", front=more, more="").replace(usual, settings))

    return write
