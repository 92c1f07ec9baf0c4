"""When a model stops being served, by the lists in the installed SDKs. They are read as text, which saves an import."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def shutdown_date(provider: str, model: str) -> date | None:
    """None when none is announced. Clouds that resell a model keep dates of their own, which are not known."""
    return _dates(provider).get(model)


@cache
def _dates(provider: str) -> dict[str, date]:
    return dict(_openai() if provider == "openai" else _anthropic() if provider == "anthropic" else ())


def _openai() -> Iterator[tuple[str, date]]:
    for item in _source("openai", "types/shared/chat_model.py").split("\n- ")[1:]:
        if day := re.search(r"shutdown\s+date:\s+(\d{4}-\d\d-\d\d)", item):
            yield from ((name, date.fromisoformat(day[1])) for name in re.findall(r'"(\S+)"', item[: day.start()]))


def _anthropic() -> Iterator[tuple[str, date]]:
    listed = _source("anthropic", "_data/deprecated_models.py")
    for name, month, day, year in re.findall(r'"(\S+)": "(\w+) (\d+)\w*, (\d{4})"', listed):
        yield name, datetime.strptime(f"{month} {day} {year}", "%B %d %Y").date()


def _source(package: str, name: str) -> str:
    found = find_spec(package)
    path = Path(found.origin).parent / name if found and found.origin else None
    return path.read_text(encoding="utf-8") if path and path.is_file() else ""
