"""Template variables: `{{name}}` or `{name}`."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}|\{([A-Za-z_][\w.]*)\}")


def fill(text: str, variables: Mapping[str, Any], quote: Callable[[str], str] = str) -> str:
    """One pass, so a value is never read as a template. `a.b` looks inside `a`. Unknown names stay as written."""

    def value(match: re.Match[str]) -> str:
        found: Any = variables
        for step in (match[1] or match[2]).split("."):
            if not isinstance(found, Mapping) or step not in found:
                return match[0]
            found = found[step]
        return quote(found if isinstance(found, str) else json.dumps(found, ensure_ascii=False))

    return PLACEHOLDER.sub(value, text) if variables else text
