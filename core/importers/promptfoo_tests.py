"""promptfoo's tests: inline, in scenarios, or in the YAML, JSON, JSONL, CSV and xlsx files that a config names."""

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.importers.documents import DOCUMENTS, read_document, read_plain
from nightforge.importers.draft import Choices, Draft, Entry, keyed, listed
from nightforge.importers.promptfoo_asserts import from_cell
from nightforge.importers.split import take_mark
from nightforge.importers.tables import TABLES, Table, read_table
from nightforge.spec.promptfoo_templates import FILE, is_code, named_file, parsed

MAX_DEPTH, MAX_ASSERTIONS = 10, 500_000
_SAVE_THEM = "Save what its function returns as JSON, and name that file under `tests`"
Placed = Iterator[tuple[str, Entry]]
"""Tests, each after its place. A test's keys and those of its `options` are in lower case."""


def has_expected(table: Table) -> bool:
    return any(column.startswith("__expected") for column in table.columns)


def matches(reference: str, folder: Path) -> list[Path]:
    """The files that a path or a pattern names. A path that names none is returned, for its reader to refuse."""
    path = named_file(reference, folder)[0]
    pattern = str(path / "*" if path.is_dir() else path)
    return ([] if path.is_file() else sorted(map(Path, glob.glob(pattern, recursive=True)))) or [path]  # noqa: PTH207


class Reader:
    """Reads tests as they are written. `config` is the document that `$ref` points into, in `folder`."""

    def __init__(self, draft: Draft, choices: Choices, folder: Path, config: Entry) -> None:
        self._draft, self._choices, self._folder, self._config = draft, choices, folder, config
        self._open: list[Path] = []
        self._count = self._assertion_count = 0

    def tests(self, written: Any) -> Placed:
        for entry in listed(self._followed(written, "tests")):
            if isinstance(entry, dict) and "path" in entry:
                entry = str(entry["path"])
            if isinstance(entry, str):
                yield from self._in_files(entry)
            else:
                self._count += 1
                yield f"test {self._count}", self.test(entry, f"test {self._count}")

    def scenarios(self, written: Any) -> Placed:
        """Each of a scenario's tests under each entry of its `config`. Those under one entry are a conversation."""
        files = (
            [read_document(path) for path in matches(one, self._folder)] if isinstance(one, str) else [one]
            for one in listed(written)
        )
        for number, scenario in enumerate((one for file in files for found in file for one in listed(found)), 1):
            scenario = self._mapping(scenario, f"scenario {number}")
            tests = list(self.tests(scenario["tests"])) if "tests" in scenario else [("", self.test({}, ""))]
            for row, (_, shared) in enumerate(list(self.tests(scenario.get("config"))), 1):
                place = f"scenario {number}, config {row}"
                for own_place, test in tests:
                    merged = {name: shared[name] | test[name] for name in ("vars", "options", "metadata")}
                    merged["metadata"].setdefault("conversationId", place)
                    merged["assert"] = shared["assert"] + test["assert"]
                    yield ", ".join(filter(None, [place, own_place])), shared | test | merged

    def table(self, table: Table) -> Placed:
        for row_place, row in table.rows:
            place = f"{table.where}, {row_place}"
            test = self.test({}, place)
            test["metadata"] |= take_mark(row, place)
            for column, cell in row.items():
                name = table.spelling.get(column, column)
                if not column.startswith("__"):
                    test["vars"][name] = cell
                elif not cell or column == "__metric":
                    continue
                elif column.startswith("__expected"):
                    test["assert"].append(from_cell(cell))
                elif column.startswith("__metadata:") and column.endswith("[]"):
                    items = re.split(r"(?<!\\),", cell)
                    test["metadata"][name[11:-2]] = [item.strip().replace("\\,", ",") for item in items]
                elif column.startswith("__metadata:"):
                    test["metadata"][name[11:]] = cell
                elif column in ("__description", "__threshold", "__provideroutput"):
                    test[column[2:]] = parsed(cell) if column == "__threshold" else cell
                else:
                    self._draft.leave_out(f"the column {name}", table.where)
            yield place, test

    def test(self, written: Any, place: str) -> Entry:
        test = self._mapping(self.loaded(written), place)
        variables = test.get("vars", {})
        if isinstance(variables, str | list) and all(isinstance(one, str) for one in listed(variables)):
            documents = [read_document(path) for one in listed(variables) for path in self._variable_files(one)]
            if all(isinstance(document, dict) for document in documents):
                variables = {name: value for document in documents for name, value in document.items()}
        metadata = test.get("metadata", {})
        if not isinstance(variables := self._followed(variables, place), dict) or not isinstance(metadata, dict):
            raise BadInput(f"{self._draft.where}, {place}: vars and metadata must be names and values. Mend them.")
        options = self._mapping(test.get("options"), f"{place}, options")
        assertions = list(self._assertions(test.get("assert"), place))
        return test | {"vars": variables, "metadata": dict(metadata), "options": options, "assert": assertions}

    def loaded(self, value: Any) -> Any:
        """What a `file://` names. Any other value, and a file of code, stays as it is."""
        if not isinstance(value, str) or not value.startswith(FILE) or is_code(value):
            return value
        path = named_file(value, self._folder)[0]
        return read_document(path) if path.suffix.lower() in DOCUMENTS else read_plain(path, MEGABYTE).strip()

    def _variable_files(self, reference: str) -> list[Path]:
        """Beside the file of tests that names them, or else beside the config."""
        beside = matches(reference, self._open[-1].parent if self._open else self._folder)
        return beside if beside[0].is_file() else matches(reference, self._folder)

    def _in_files(self, reference: str) -> Placed:
        name, _, sheet = reference.partition("#")
        if "://" in reference.removeprefix(FILE):
            self._draft.leave_out(f"the tests from {reference}: nothing is fetched, so save them as a file")
            return
        for file in matches(name, self._folder):
            if file.suffix.lower() in TABLES:
                self._draft.origins.append(file)
                choices = replace(self._choices, sheet=sheet or self._choices.sheet)
                yield from self.table(read_table(file, choices, self._draft))
            elif file.suffix.lower() not in DOCUMENTS:
                self._draft.leave_out(f"the tests from {shown(file)}: init runs no code. {_SAVE_THEM}")
            elif file in self._open or len(self._open) == MAX_DEPTH or self._draft.origins.count(file) == 100:
                raise BadInput(f"{shown(file)} is named inside itself, 100 times, or {MAX_DEPTH} files deep. Mend it.")
            else:
                self._draft.origins.append(file)
                self._open.append(file)
                yield from self.tests(read_document(file))
                self._open.pop()

    def _assertions(self, written: Any, place: str, depth: int = 0) -> Iterator[Entry]:
        if depth > MAX_DEPTH:
            raise BadInput(f"{self._draft.where}, {place}: assertions nest more than {MAX_DEPTH} deep. Flatten them.")
        for entry in listed(self._followed(self.loaded(written), place)):
            if isinstance(entry := self._followed(self.loaded(entry), place), list):
                yield from self._assertions(entry, place, depth + 1)
                continue
            entry, self._assertion_count = self._mapping(entry, f"{place}, assert"), self._assertion_count + 1
            if self._assertion_count > MAX_ASSERTIONS:
                raise BadInput(f"{self._draft.where} passes the limit of {MAX_ASSERTIONS:,} assertions. Import fewer.")
            if "assert" in entry:
                entry["assert"] = list(self._assertions(entry["assert"], place, depth + 1))
            value = self._followed(entry.get("value"), place)
            yield entry | {"value": list(map(self.loaded, value)) if isinstance(value, list) else self.loaded(value)}

    def _mapping(self, value: Any, place: str) -> Entry:
        value = self._followed(value, place)
        if not isinstance(value, dict | None):
            raise BadInput(f"{self._draft.where}, {place}: expected keys and values, got {value!r:.40}")
        return keyed(value or {})

    def _followed(self, value: Any, place: str) -> Any:
        if not isinstance(value, dict) or value.keys() != {"$ref"}:
            return value
        file, _, pointer = str(value["$ref"]).partition("#")
        found = read_document(named_file(file, self._folder)[0]) if file else self._config
        for step in filter(None, pointer.split("/")):
            fields = {str(n): item for n, item in enumerate(found)} if isinstance(found, list) else found
            if not isinstance(fields, dict) or step not in fields:
                raise BadInput(f"{self._draft.where}, {place}: $ref {value['$ref']} leads nowhere. Mend it.")
            found = fields[step]
        return found
