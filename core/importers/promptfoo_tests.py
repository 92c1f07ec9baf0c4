"""promptfoo's tests: inline, or in the YAML, JSON, JSONL, CSV and xlsx files that a config names."""

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.importers.documents import DOCUMENTS, parse_yaml, read_document, read_plain
from nightforge.importers.draft import Choices, Draft, Entry, key, keyed, listed
from nightforge.importers.promptfoo_asserts import convert, from_cell
from nightforge.importers.split import take_mark
from nightforge.importers.tables import TABLES, Table, read_table
from nightforge.templates import fill

FILE = "file://"
MAX_DEPTH = 10
_CODE = re.compile(r"\.(py|rb|[cm]?[jt]s)(:[\w.]+)?$")
_MEDIA = re.compile(r"\.(png|jpe?g|gif|webp|pdf|mp[34]|wav|mov)$", re.IGNORECASE)
_READ = {"vars", "assert", "description", "metadata", "options"}


def named_file(reference: str, folder: Path) -> Path:
    return (folder / reference.removeprefix(FILE).replace("\\", "/")).resolve()


def is_code(reference: str) -> bool:
    return bool(_CODE.search(reference))


def has_expected(table: Table) -> bool:
    return any(column.startswith("__expected") for column in table.columns)


class Tests:
    """Adds tests to a draft. `config` is the document that `$ref` points into, and `folder` is where it stands."""

    def __init__(self, draft: Draft, choices: Choices, folder: Path, config: Entry) -> None:
        self._draft, self._choices, self._folder, self._config = draft, choices, folder, config
        self._defaults: Entry = {}
        self._options: Entry = {}
        self._shared: list[Entry] = []
        self._read: set[Path] = set()
        self._count = 0

    def set_defaults(self, written: Any) -> None:
        test = self._mapping(self.loaded(written), "defaultTest")
        self._defaults = self._variables(test, "defaultTest") or {}
        self._options = self._own_options(test, "defaultTest")
        self._shared = list(self._assertions(test.get("assert"), "defaultTest"))
        self._draft.shared |= {"assertions": self._shared} if self._shared else {}

    def add(self, written: Any, depth: int = 0) -> None:
        for entry in listed(written):
            if isinstance(entry, dict) and "path" in entry:
                entry = str(entry["path"])
            if isinstance(entry, str):
                self._add_files(entry, depth)
            else:
                self._count += 1
                self._add_test(self._mapping(entry, f"test {self._count}"), f"test {self._count}")

    def add_table(self, table: Table) -> None:
        for row_place, row in table.rows:
            place = f"{table.where}, {row_place}"
            test: Entry = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
            for column, cell in row.items():
                if not column.startswith("__"):
                    test["vars"][column] = cell
                elif not cell or column == "__metric":
                    continue
                elif column.startswith("__expected"):
                    test["assert"].append(from_cell(cell))
                elif column.startswith("__metadata:") and column.endswith("[]"):
                    items = re.split(r"(?<!\\),", cell)
                    test["metadata"][column[11:-2]] = [item.strip().replace("\\,", ",") for item in items]
                elif column.startswith("__metadata:"):
                    test["metadata"][column[11:]] = cell
                elif column == "__description":
                    test["description"] = cell
                else:
                    self._draft.leave_out(f"the column {column}", table.where)
            test["metadata"] |= take_mark(test["vars"], place)
            self._add_test(test, place)

    def loaded(self, value: Any) -> Any:
        """What a `file://` names. Any other value, and a file of code, stays as it is."""
        if not isinstance(value, str) or not value.startswith(FILE) or is_code(value):
            return value
        path = named_file(value, self._folder)
        return read_document(path) if path.suffix.lower() in DOCUMENTS else read_plain(path, MEGABYTE).strip()

    def _add_files(self, reference: str, depth: int) -> None:
        if is_code(reference) or "://" in reference.removeprefix(FILE):
            self._draft.leave_out(f"the tests from {reference}: code is not run, and nothing is fetched")
            return
        name, _, sheet = reference.partition("#")
        path = named_file(name, self._folder)
        pattern = str(path / "*" if path.is_dir() else path)
        found = [] if path.is_file() else sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        for file in found or [path]:
            if file.suffix.lower() in TABLES:
                choices = replace(self._choices, sheet=sheet or self._choices.sheet)
                self._draft.origins.append(file)
                self.add_table(read_table(file, choices, self._draft))
            elif file.suffix.lower() not in DOCUMENTS:
                self._draft.leave_out(f"the tests from {shown(file)}: it is no table, YAML or JSON")
            elif file in self._read or depth == MAX_DEPTH:
                raise BadInput(f"{shown(file)} is named twice, or more than {MAX_DEPTH} files deep. Name it once.")
            else:
                self._read.add(file)
                self._draft.origins.append(file)
                self.add(read_document(file), depth + 1)

    def _add_test(self, test: Entry, place: str) -> None:
        options = self._options | self._own_options(test, place)
        assertions = list(self._assertions(test.get("assert"), place))
        if (variables := self._variables(test, place)) is None:
            return
        if not assertions and not self._shared:
            self._draft.leave_out("tests with nothing left to check", place)
            return
        metadata = self._mapping(test.get("metadata"), f"{place}, metadata")
        case = take_mark(metadata, place) | ({"notes": test["description"]} if "description" in test else {})
        case |= {name: metadata.pop(name) for name in ("category", "difficulty", "tags") if name in metadata}
        case |= {name: value for name, value in {"metadata": metadata, "assertions": assertions}.items() if value}
        variables = self._defaults | variables
        expands = not options.get("disablevarexpansion")
        spread = [
            value if expands and isinstance(value, list) and value and isinstance(value[0], str) else [value]
            for value in variables.values()
        ]
        for values in product(*spread):
            chosen = dict(zip(variables, values, strict=True))
            nested = {
                name: fill(text, chosen) for name, text in chosen.items() if isinstance(text, str) and "{{" in text
            }
            self._draft.add({"vars": chosen | nested, **case})

    def _own_options(self, test: Entry, place: str) -> Entry:
        options = self._mapping(test.get("options"), f"{place}, options")
        for name in sorted(test.keys() - _READ):
            self._draft.leave_out(f"a test's `{name}`", place)
        for name in sorted(options.keys() - {"disablevarexpansion"}):
            self._draft.leave_out(f"a test's `options.{name}`", place)
        return options

    def _variables(self, test: Entry, place: str) -> Entry | None:
        """None when one of them is not text that can be read here."""
        written = test.get("vars", {})
        if isinstance(written, str):
            written = self.loaded(FILE + written.removeprefix(FILE))
        if not isinstance(written, dict):
            raise BadInput(f"{self._draft.where}, {place}: vars must be names and values, or a YAML or JSON file.")
        for item in (item for value in written.values() for item in listed(value)):
            if (
                isinstance(item, str)
                and item.startswith(FILE)
                and (is_code(item) or _MEDIA.search(item) or "*" in item)
            ):
                self._draft.leave_out(f"a test whose variable is {item}, which is not one text file", place)
                return None
        return {
            name: [self.loaded(item) for item in value] if isinstance(value, list) else self.loaded(value)
            for name, value in written.items()
        }

    def _assertions(self, written: Any, place: str, depth: int = 0) -> Iterator[Entry]:
        if depth > MAX_DEPTH:
            raise BadInput(f"{self._draft.where}, {place}: assertions nest more than {MAX_DEPTH} deep. Flatten them.")
        for entry in listed(self._followed(self.loaded(written), place)):
            entry = self._mapping(self.loaded(entry), f"{place}, assert")
            kind = key(entry.get("type")).removeprefix("not_")
            if kind == "assert_set" and "threshold" in entry:
                self._draft.leave_out("assert-set with a threshold: each assertion here counts by itself", place)
            elif kind == "assert_set":
                members = list(self._assertions(entry.get("assert"), place, depth + 1))
                weight, total = entry.get("weight", 1), sum(member.get("weight", 1) for member in members)
                if isinstance(weight, int | float) and weight > 0:
                    yield from (member | {"weight": weight * member.get("weight", 1) / total} for member in members)
                else:
                    self._draft.leave_out(f"assert-set: its weight is {weight!r}", place)
            else:
                value = self.loaded(entry.get("value"))
                if kind == "is_json" and isinstance(value, str):
                    value = parse_yaml(value, f"{self._draft.where}, {place}, schema")
                yield from convert(entry | {"value": value}, place, self._draft)

    def _mapping(self, value: Any, place: str) -> Entry:
        value = self._followed(value, place)
        if not isinstance(value, dict | None):
            raise BadInput(f"{self._draft.where}, {place}: expected keys and values, got {value!r:.40}")
        return keyed(value or {})

    def _followed(self, value: Any, place: str) -> Any:
        if not isinstance(value, dict) or "$ref" not in value:
            return value
        found: Any = {"#": self._config}
        for step in str(value["$ref"]).split("/"):
            if not isinstance(found, dict) or step not in found:
                raise BadInput(f"{self._draft.where}, {place}: $ref {value['$ref']} is not in this file. Move it here.")
            found = found[step]
        return found
