"""The files that come with a skill, and the tool with which a model reads them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nightforge.adapters.tools import LONGEST_RESULT, Function
from nightforge.adapters.workspace import Workspace
from nightforge.models import Tool
from nightforge.spec.document import Spec
from nightforge.suite import Suite

_FOLDERS = ("references", "reference", "scripts", "assets")
MOST_LISTED, PAGE = 200, LONGEST_RESULT - 100


class SkillFiles:
    """Those in a skill's usual folders, and others that its text names. Never one that holds evals."""

    def __init__(self, spec: Spec, suite: Suite | None) -> None:
        assert spec.source_path
        home, named = spec.source_path.parent, set(re.findall(r"\w[\w./-]*\w", spec.source_text or ""))
        self.paths = {
            name: path
            for name, path in Workspace(home, suite, lambda name: name in named or name.split("/")[0] in _FOLDERS).files
            if path.is_relative_to(home) and path not in spec.files and not name.startswith("evals/")
        }

    @property
    def tool(self) -> tuple[Tool, Function]:
        listed = ", ".join(sorted(self.paths)[:MOST_LISTED])
        properties = {"path": {"type": "string"}, "page": {"type": "integer", "description": "From 1, for a long file"}}
        schema = {"type": "object", "properties": properties, "required": ["path"]}
        return Tool(
            "read_skill_file", f"Read a file of the skill. Scripts cannot be run. Files: {listed}", schema
        ), self._read

    async def _read(self, arguments: Mapping[str, Any]) -> str:
        if not (path := self.paths.get(Path(str(arguments.get("path"))).as_posix())):
            raise ValueError("the skill has no such file")
        text, page = path.read_text("utf-8"), int(arguments.get("page") or 1)
        more = f"\n[Goes on in page {page + 1}]" * (len(text) > page * PAGE)
        return text[(page - 1) * PAGE : page * PAGE] + more
