"""From a file of evals in any known format to the text of an evals.json."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.importers.documents import DOCUMENTS, read_document
from nightforge.importers.draft import Choices, Draft, keyed
from nightforge.importers.labelled import read_labelled
from nightforge.importers.parquet import read_parquet
from nightforge.importers.promptfoo import read_config, read_tests
from nightforge.importers.promptfoo_tests import has_expected
from nightforge.importers.skill import STATEMENTS, read_skill
from nightforge.importers.tables import TABLES, Table, from_records, read_table
from nightforge.importers.triggers import read_triggers, trigger_cases
from nightforge.suite import Suite


def read_evals(path: Path, choices: Choices) -> Draft:
    """The extension says how to parse the file, and its keys or columns say whose format it is."""
    draft, suffix = Draft(shown(path), origins=[path]), path.suffix.lower()
    if suffix in TABLES:
        _from_table(read_table(path, choices, draft), path, choices, draft)
    elif suffix == ".parquet":
        _from_document(read_parquet(path), path, choices, draft)
    elif suffix in DOCUMENTS:
        _from_document(read_document(path), path, choices, draft)
    else:
        raise BadInput(
            f"{draft.where}: expected a file that ends in {', '.join((*DOCUMENTS, *TABLES, '.parquet'))}. Save it so."
        )
    if choices.task and not draft.task:
        raise BadInput(f"{draft.where} has its own assertions, and --task is for a table of right answers. Drop it.")
    require_cases(draft)
    return draft


def require_cases(draft: Draft) -> None:
    if not draft.cases:
        why = f" Left out: {'; '.join(draft.left_out[:10])}." if draft.left_out else ""
        raise BadInput(f"{draft.where}: no case can be imported.{why} Add one with an input and something to check.")


def suite_text(draft: Draft, folder: Path) -> str:
    """evals.json for the agent in this folder."""

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    text = json.dumps(
        draft.shared | {"imported_from": draft.origins, "evals": draft.cases},
        indent=2,
        ensure_ascii=False,
        default=relative,
    )
    return text.encode(errors="backslashreplace").decode() + "\n"  # half an emoji stays an escape


def as_suite(draft: Draft) -> Suite:
    """The draft as a night would read it, so that a fault shows before anything is written."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        path = folder / "evals" / "evals.json"
        path.parent.mkdir()
        path.write_text(suite_text(draft, folder), "utf-8")
        try:
            return Suite.load(folder)
        except BadInput as error:
            raise BadInput(str(error).replace(shown(path), draft.where)) from None


def _from_table(table: Table, path: Path, choices: Choices, draft: Draft) -> None:
    if has_expected(table) and not choices.label:
        read_tests(table, path, choices, draft)
    else:
        read_labelled(table, choices, draft)


def _from_document(document: Any, path: Path, choices: Choices, draft: Draft) -> None:
    if triggers := trigger_cases(document):
        return read_triggers(triggers, path, draft)
    if isinstance(document, dict):
        top = keyed(document)
        if "evals" in top:
            return read_skill(top, path, draft)
        if top.keys() & {"tests", "prompts", "providers", "targets", "scenarios"}:
            return read_config(document, path, choices, draft)
        lists = [value for value in top.values() if isinstance(value, list)]
        lists = [value for value in lists if any(isinstance(item, dict) for item in value)] or lists
        document = lists[0] if len(lists) == 1 else None
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        raise BadInput(f"{draft.where}: expected `evals`, promptfoo's `tests`, or a list of records with named fields.")
    fields = {name for record in document for name in keyed(record)}
    if fields & set(STATEMENTS):
        read_skill({"evals": document}, path, draft)
    elif fields & {"vars", "assert"}:
        read_tests(document, path, choices, draft)
    elif document:
        _from_table(from_records(document, draft.where), path, choices, draft)
    return None
