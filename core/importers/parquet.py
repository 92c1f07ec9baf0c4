"""A Parquet file as records."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_jsonable_python

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, read_bytes, shown
from nightforge.importers.documents import MAX_BYTES
from nightforge.importers.draft import MAX_CASES, Entry

BATCH_ROWS = 64


def read_parquet(path: Path) -> list[Entry]:
    """A class that a Hugging Face data set stores as a number gets its name."""
    import pyarrow
    import pyarrow.parquet

    where, records, size = shown(path), list[Entry](), 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path, MAX_BYTES)))
        for batch in file.iter_batches(BATCH_ROWS):
            if (size := size + batch.nbytes) > MAX_BYTES or file.metadata.num_rows > MAX_CASES:
                limits = f"{MAX_CASES:,} rows or {MAX_BYTES // MEGABYTE} MB unpacked"
                raise BadInput(f"{where} passes the limit of {limits}. Import a sample of it.")
            records += to_jsonable_python(batch.to_pylist(), inf_nan_mode="null")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise BadInput(f"{where} is not a Parquet file of text and numbers ({error}). Export it as JSONL.") from None
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for column, feature in json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"].items():
            names = dict(enumerate(feature.get("names", ()))) if isinstance(feature, dict) else {}
            for record in records if names else ():
                record[column] = names.get(record[column])
    return records
