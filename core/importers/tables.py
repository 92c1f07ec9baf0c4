"""CSV, TSV and xlsx files as rows under a header, however a spreadsheet saved them."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, read_bytes, shown
from nightforge.importers.documents import MAX_BYTES, read_plain
from nightforge.importers.draft import MAX_CASES, Choices, Draft, Entry, key
from nightforge.text import one_line

WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOKS)
INPUT_NAMES = ("prompt", "input", "text", "question", "query", "message", "utterance", "sentence")
CLASS_NAMES = ("category", "intent", "class", "sentiment")
LABEL_NAMES = ("label", "expected", "expected_output", "expected_answer", "target", "answer", "ideal", "output")
MAX_CELLS = 5_000_000
_SAMPLE = 50
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """The header and rows of a CSV, TSV or xlsx file."""

    where: str
    columns: list[str]
    rows: list[tuple[str, dict[str, str]]]
    """Each row's place, such as "row 7", and its cell in every column."""
    spelling: dict[str, str] = field(default_factory=dict)
    """Each column's name as the header writes it."""


def read_table(path: Path, choices: Choices, draft: Draft) -> Table:
    where = shown(path)
    named = {key(name) for name in (*choices.inputs, choices.label or "label")}
    known = {*INPUT_NAMES, *LABEL_NAMES, *CLASS_NAMES, *named}
    if path.suffix.lower() in WORKBOOKS:
        lines = _workbook(path, choices.sheet, known, draft)
    else:
        lines = _delimited(read_plain(path), where, known)
    if not lines:
        raise BadInput(f"{where} is empty. It needs a header row, and a row for each case.")
    at = _header(lines, known)
    for number, cells in lines[:at]:
        draft.note(f"{where}, row {number} is above the header, and is no case: {one_line(' '.join(cells), 60)}")
    header = [key(cell) for cell in lines[at][1]]
    columns = list(filter(None, header))
    if twice := [name for name, times in Counter(columns).items() if times > 1]:
        raise BadInput(f"{where}, row {lines[at][0]}: two columns are named {twice[0]!r}. Rename one.")
    rows = []
    for number, cells in lines[at + 1 :]:
        if any(cells[len(header) :]):
            raise BadInput(
                f"{where}, row {number}: {len(cells)} cells under a header of {len(header)}. "
                "Put double quotes around text that holds the separator, or name the column."
            )
        if key(cells[0]) == header[0] and [key(cell) for cell in cells] == header:
            continue  # the header again, where two exports were joined
        if any(cell and not name for name, cell in zip(header, cells, strict=False)):
            draft.leave_out("a column without a name", where)
        row = dict(zip(header, cells, strict=False))
        rows.append((f"row {number}", {name: row.get(name, "") for name in columns}))
    return Table(where, columns, rows, dict(zip(header, lines[at][1], strict=True)))


def from_records(records: list[Entry], where: str) -> Table:
    rows = [{key(name): as_cell(value) for name, value in record.items()} for record in records]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if len(columns) * len(rows) > MAX_CELLS:
        raise _too_large(where)
    full = [dict.fromkeys(columns, "") | row for row in rows]
    return Table(where, columns, [(f"record {number}", row) for number, row in enumerate(full, 1)])


def _header(lines: list[Line], known: set[str]) -> int:
    """Titles may stand above it: it is the first row with two known names, or else as wide as the rows below."""
    top = [cells for _, cells in lines[:_SAMPLE]]
    width = Counter(sum(map(bool, cells)) for cells in reversed(top)).most_common(1)[0][0]
    named = (at for at, cells in enumerate(top) if _familiarity(cells, known) > 1)
    return next(named, next(at for at, cells in enumerate(top) if sum(map(bool, cells)) >= width))


def _familiarity(cells: list[str], known: set[str]) -> int:
    names = {key(cell) for cell in cells}
    return len(names & known) + 2 * any(re.fullmatch(r"__expected\d*", name) for name in names) * (len(names) > 1)


def _delimited(text: str, where: str, known: set[str]) -> list[Line]:
    csv.field_size_limit(MAX_BYTES)

    def fit(separator: str) -> tuple[int, int]:
        sample = csv.reader(io.StringIO(text[:MEGABYTE]), delimiter=separator, skipinitialspace=True)
        rows = [cells for cells in islice(sample, _SAMPLE) if len(cells) > 1]
        alike = max(Counter(map(len, rows)).values(), default=0)
        return max((_familiarity(cells, known) for cells in rows), default=0), alike

    stated = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)  # Excel's hint
    separator = stated[1] if stated else max(",;\t|", key=fit)
    body = "\n" + text[stated.end() :] if stated else text
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)

    def rows() -> Iterator[Line]:
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise BadInput(
                f'{where}, row {line}: a quote is out of place ({error}). Quote the cell, and write "" inside it.'
            ) from None

    return _filled(rows(), where)


def _workbook(path: Path, sheet: str | None, known: set[str], draft: Draft) -> list[Line]:
    """The chosen sheet, or else the first whose header looks most like one of cases."""
    import openpyxl

    where, data = shown(path), io.BytesIO(read_bytes(path, MAX_BYTES))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > MAX_BYTES:
            raise BadInput(f"{where} unpacks to more than the limit of {MAX_BYTES // MEGABYTE} MB. Save it as CSV.")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(data, read_only=True, data_only=True)) as book,
        ):
            pages: list[Any] = book.worksheets
            named = [page for page in pages if key(page.title) == key(sheet)]
            chosen = (named or [page for n, page in enumerate(pages, 1) if str(n) == sheet]) if sheet else pages
            if not chosen:
                raise BadInput(f"{where} has no sheet {sheet!r}. Give --sheet one of: {', '.join(book.sheetnames)}")
            sheets = {}
            for page in chosen:
                page.reset_dimensions()  # some writers state a wrong size
                sheets[page.title] = _filled(enumerate(page.iter_rows(values_only=True), 1), where)
    except BadInput:
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged file
        raise BadInput(f"{where} is not a readable workbook ({error}). Save it as .xlsx, with no password.") from None
    filled = {title: lines for title, lines in sheets.items() if lines}
    if not filled:
        return []
    best = max(filled, key=lambda title: max(_familiarity(cells, known) for _, cells in filled[title][:_SAMPLE]))
    for title in filled:
        if title != best:
            draft.leave_out(f"the sheet {title!r}: {best!r} was read, and --sheet picks another", where)
    return filled[best]


def _filled(rows: Iterable[tuple[int, Iterable[Any]]], where: str) -> list[Line]:
    lines, size = [], 0
    for number, values in rows:
        cells = [as_cell(value) for value in values]
        if any(cells):
            lines.append((number, cells))
        if (size := size + max(len(cells), 1)) > MAX_CELLS or len(lines) > MAX_CASES + _SAMPLE:
            raise _too_large(where)
    return lines


def _too_large(where: str) -> BadInput:
    return BadInput(f"{where} passes the limit of {MAX_CASES:,} rows or {MAX_CELLS:,} cells. Import a sample of it.")


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("_x000D_", "").replace("\r\n", "\n").strip()  # a workbook's spelling of a carriage return
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
