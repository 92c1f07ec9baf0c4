"""The records in an export, one at a time, so that a file of any size takes little memory."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.importers.draft import Choices, Draft
from nightforge.importers.tables import read_table

Record = dict[str, Any]
JSON, TABLES = (".json", ".jsonl", ".ndjson", ".log"), (".csv", ".tsv")
SUFFIXES = (*JSON, *TABLES, ".parquet", ".xlsx")
MAX_RECORD = 16 * MEGABYTE
CONTAINERS = frozenset(
    str.split(
        "resourcespans scopespans instrumentationlibraryspans batches spans resourcelogs scopelogs logrecords data "
        "trace traces observations scores runs childruns feedback conversations chats sessions logs events records "
        "results items rows"
    )
)
"""The keys under which an export lists its records."""
_SPACE = re.compile(r"\s*")


@lru_cache(4096)
def plain_name(name: object) -> str:
    """The same for `traceId`, `trace_id` and `Trace ID`."""
    return re.sub(r"[\s_-]+", "", str(name)).lower()


def plainly_named(value: Any) -> Record:
    """An object's fields by their plain names. Anything else has none."""
    return {plain_name(name): item for name, item in value.items()} if isinstance(value, dict) else {}


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def values_in(path: Path) -> Iterator[Any]:
    """The rows of a table, or the values in a JSON file. A value may itself hold many records."""
    where, suffix = shown(path), suffix_of(path)
    if suffix not in SUFFIXES:
        raise BadInput(f"{where}: expected traces in a file that ends in {', '.join(SUFFIXES)}. Export them so.")
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
            return
        if suffix == ".xlsx":
            yield from (row for _, row in read_table(path, Choices(), Draft(where)).rows)
            return
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield from _table_rows(file, where) if suffix in TABLES else _JsonStream(file, where)
    except UnicodeDecodeError:
        raise BadInput(f"{where}: the text is not UTF-8. Save the file with the UTF-8 encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise BadInput(f"{where}: {why}. Check the path, or export the traces again.") from None


def _parquet_rows(path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist(maps_as_pydicts="lossy")
    except pyarrow.ArrowInvalid as error:
        raise BadInput(f"{shown(path)}: not valid Parquet ({error}). Export the traces again.") from None


def _table_rows(file: TextIO, where: str) -> Iterator[Record]:
    """The header is the first row with two names or more. A title may stand above it."""
    csv.field_size_limit(max(MAX_RECORD, csv.field_size_limit()))
    above, first = next(((n, line) for n, line in enumerate(file) if re.search(r"\w\W*[,;\t]\W*\w", line)), (0, ""))
    rows = csv.reader(chain([first], file), delimiter=max(",;\t", key=first.count), skipinitialspace=True, strict=True)
    try:
        header = next(rows)
        for cells in rows:
            if any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells under a header of {len(header)}")
            if any(cells) and cells != header:
                yield {name: cell.strip() or None for name, cell in zip(header, cells, strict=False)}
    except csv.Error as error:
        remedy = "Put double quotes around text that holds the separator."
        raise BadInput(f"{where}, line {above + rows.line_num}: {error}. {remedy}") from None


class _JsonStream:
    """One JSON value after another. A list or container too large to decode at once is taken item by item."""

    def __init__(self, file: TextIO, where: str) -> None:
        self._file, self._where = file, where
        self._text, self._at, self._lines_before, self._ended = "", 0, 0, False
        self._decode = json.JSONDecoder().raw_decode

    def __iter__(self) -> Iterator[Any]:
        try:
            while self._next_character():
                yield from self._value()
        except RecursionError:
            raise self._fault(self._at, "nested too deeply. Flatten it") from None

    def _value(self, may_split: bool = True) -> Iterator[Any]:
        opening = self._next_character()
        try:
            value, self._at = self._decode(self._text, self._at)
        except ValueError as error:
            why, place = getattr(error, "msg", str(error)), getattr(error, "pos", self._at)
            if self._ended or not (why.startswith("Unterminated") or place > len(self._text) - 16):
                raise self._fault(place, f"not valid JSON ({why}). Mend or remove that record") from None
            if not may_split or opening not in "[{":
                raise self._fault(self._at, f"a record is over {MAX_RECORD // MEGABYTE} MB. Remove it") from None
        else:
            yield value
            return
        yield from self._members("]" if opening == "[" else "}")

    def _members(self, closing: str) -> Iterator[Any]:
        self._at += 1
        has_records = closing == "]"
        while True:
            if closing == "]":
                yield from self._value()
            else:
                name = next(self._value(may_split=False))
                self._take(":")
                if plain_name(name) in CONTAINERS:
                    has_records = True
                    yield from self._value()
                else:
                    next(self._value(may_split=False))
            if self._take("," + closing) == closing:
                break
        if not has_records:
            raise self._fault(self._at, f"a record is over {MAX_RECORD // MEGABYTE} MB. Remove it")

    def _take(self, wanted: str) -> str:
        found = self._next_character()
        if not found or found not in wanted:
            raise self._fault(self._at, f"not valid JSON (expected {' or '.join(wanted)}). Export the traces again")
        self._at += 1
        return found

    def _next_character(self) -> str:
        """Skips white space, and leaves room for a whole record in the text that follows."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._text) - self._at > MAX_RECORD:
                return self._text[self._at : self._at + 1]
            more = self._file.read(MAX_RECORD // 2)
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more

    def _fault(self, place: int, what: str) -> BadInput:
        return BadInput(f"{self._where}, line {self._lines_before + self._text.count('\n', 0, place) + 1}: {what}.")
