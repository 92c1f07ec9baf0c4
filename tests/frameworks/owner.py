"""An owner who sets an agent up from docs/frameworks.md."""

import os
import re
import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest
from workspace import eventually, says

PAGE = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
SPEC = """\
---
agent_id: bot
{front}
---
{prompt}
## [CONSTRAINTS]
- Say {word}!
<!-- END_CONSTRAINTS -->

## [FEW_SHOT_EXAMPLES]
### Example 1
Input: "An example question"
Output: "An example answer"
<!-- END_FEW_SHOT_EXAMPLES -->
"""
PROMPT = "\n## [SYSTEM_PROMPT]\nSay hello!\n<!-- END_SYSTEM_PROMPT -->\n"


def documented(heading):
    """The front matter under a heading of the page."""
    return re.search(rf"^## {heading}\n.*?^```yaml\n(.*?)^```", PAGE, re.M | re.S)[1]


def real(variable):
    """The program that a variable names. It would call home, so it runs only where there is nothing but loopback."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace of its own"
    return os.environ[variable]


def ended(pid):
    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(gone, seconds=20, pause=0.02)


class Owner:
    """Their PATH holds a few plain tools and what a test installs, so never a coding agent of this machine."""

    def __init__(self, project, programs, monkeypatch):
        self.project, self.programs, self.folder = project, programs, project.spec.parent
        for found in filter(None, map(shutil.which, ("git", "sh", "bash", "cat", "grep", "sleep", "touch", "node"))):
            (programs / Path(found).name).symlink_to(found)
        monkeypatch.setenv("PATH", str(programs))
        for name, code in re.findall(r"^```py\n# (\S+)\n(.*?)^```", PAGE, re.M | re.S):
            (self.folder / name).write_text(code)
        self.app = project.root / "app"
        self.app.mkdir()
        (self.app / "notes.txt").write_text("The parcel is in Oslo.\n")

    def install(self, name, code):
        (self.programs / name).write_text(f"#!{sys.executable}\n{code}")
        (self.programs / name).chmod(0o755)

    def write(self, front, word="alpha", cases=1, assertions=(), more=""):
        evals = [
            {"id": n, "prompt": f"Where is parcel {n}?", "assertions": [says("beta"), *assertions]}
            for n in range(cases)
        ]
        prompt = "" if "source:" in front else PROMPT
        self.project.write(evals, spec=SPEC.format(front=front.strip(), prompt=prompt, word=word) + more)

    def attempt(self, front, *options, **spec):
        self.write(front, **spec)
        return self.project.cli("eval", "--agent", "bot", "--json", *options)

    def evaluate(self, front, *options, **spec):
        done = self.attempt(front, *options, **spec)
        assert done.code == 0, done.out + done.err
        return done.json
